"""Recognise a known fault: a failure is like it if it fails as that does, and its workaround cures it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xnb.findings import groups
from xnb.findings.signature import WRONG_VALUES, signature_of
from xnb.isolate.clock import Clock
from xnb.model.axes import is_tile_name, key_of
from xnb.model.records import Record, Run
from xnb.model.workaround import LaunchSite
from xnb.workaround import rewrites
from xnb.workaround.candidates import Candidates, Focus
from xnb.workaround.code import Patch
from xnb.workaround.proof import Bench


@dataclass(frozen=True)
class _Known:
    cure: rewrites.Rewrite
    crashes_in: str = ""  # the start of its pass's or file's name, if it can crash the compiler
    cause: str = ""  # if it gives no wrong values
    needs: Callable[[LaunchSite], bool] = lambda _: True

    def fails_like(self, record: Record) -> bool:
        if record.status in WRONG_VALUES:
            return not self.cause and not record.stray
        signature = signature_of(record)
        where = f"{signature.compiler_pass} {signature.place}"
        return record.cause == self.cause or bool(self.crashes_in and self.crashes_in in where)


def _tile_above(lanes: int) -> Callable[[LaunchSite], bool]:
    return lambda site: any(is_tile_name(k) and v > lanes for k, v in site["numbers"].items())


# A cure can hide several faults, so those with the narrower conditions come first.
_KNOWN = {
    "K1": _Known(rewrites.LOAD_ONCE),
    "R1": _Known(rewrites.CONSTANT_OTHER, needs=lambda s: bool({"int8", "int16"} & {*s["dtypes"]})),
    "R2": _Known(rewrites.OTHER_BY_LANE),
    "K2": _Known(rewrites.MASK_AGAIN, needs=_tile_above(1024)),
    "K3": _Known(rewrites.SUM_IN_PARTS, needs=_tile_above(8192)),
    "R3": _Known(rewrites.RESHAPED),
    "R4": _Known(rewrites.SUM_IN_LOOP, crashes_in="ThreadLocality"),
    "R5": _Known(rewrites.SCANNED, crashes_in="ScanOp"),
    "R6": _Known(rewrites.REMAINDER, cause="misaligned_address"),
    "R7": _Known(rewrites.QUOTIENT),
    "R8": _Known(rewrites.REMAINDER),
}


def unrecognised(run: Run) -> list[groups.Finding]:
    """Return the faults of the compiler that have not been compared with the known ones."""
    found = (each for each in groups.find(run) if each.blame == "compiler")
    examples = ((each, run.controls.get(key_of(each.basis.group[0].config))) for each in found)
    return [each for each, controls in examples if controls and "known" not in controls]


def cures(candidates: Candidates, record: Record) -> Iterator[tuple[str, Patch]]:
    """Offer each known fault that fails as the record does, with its workaround for this kernel."""
    for name, known in _KNOWN.items():
        if known.fails_like(record) and any(known.needs(e.site) for e in candidates.launches):
            yield from ((name, patch) for patch in candidates.everywhere(known.cure))


def recognise(bench: Bench, failure: Record, focus: Focus, clock: Clock) -> str | None:
    """Return the id of the known fault that a failure is like."""
    if not clock.call(lambda: bench.find_launches(failure)):
        return None
    offered = cures(Candidates(bench.code, Patch(), focus), failure)
    for name, patch in offered:
        if clock.call(functools.partial(bench.run, patch, failure.config)).good:
            return name
    return None
