"""Ready-made sweeps for known faults. Each is a plain case file in `cases`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xnb.api.checkup import Checkup
from xnb.cluster.machines import reach
from xnb.files import StrPath
from xnb.findings.faults import can_show, needs_another_target
from xnb.model.axes import clean_values
from xnb.model.errors import XnbError, suggest
from xnb.probes.probe import Probe

_CASES = Path(__file__).parent / "cases"

register_spill = Probe(
    _CASES / "bsr_softmax.py", fallback="intel-bmg", family_name="register_spill", timeout=600
)
masked_load = Probe(_CASES / "masked_load.py")
sum_lanes = Probe(_CASES / "sum_lanes.py")
tile_size = Probe(_CASES / "tile_size.py", repeats=3)
folded_store = Probe(_CASES / "folded_store.py")
while_loop = Probe(_CASES / "while_loop.py")
bit_tricks = Probe(_CASES / "bit_tricks.py")
float64 = Probe(_CASES / "float64.py")
variance = Probe(_CASES / "variance.py")
strided_copy = Probe(_CASES / "strided_copy.py")
masks = Probe(_CASES / "masks.py")
tail_sums = Probe(_CASES / "tail_sums.py")
descriptors = Probe(_CASES / "descriptors.py")
offsets = Probe(_CASES / "offsets.py")

ALL = {
    "register-spill": register_spill,
    "masked-load": masked_load,
    "sum-lanes": sum_lanes,
    "tile-size": tile_size,
    "folded-store": folded_store,
    "while-loop": while_loop,
    "bit-tricks": bit_tricks,
    "float64": float64,
    "variance": variance,
    "strided-copy": strided_copy,
    "tail-sums": tail_sums,
    "descriptors": descriptors,
    "masks": masks,  # the last two have forms that may fault a device
    "offsets": offsets,
}


def find(name: StrPath) -> Probe:
    """Return a probe by its name on the command line, or a user's own by its path."""
    word = str(name).replace("_", "-")
    if word in ALL:
        return ALL[word]
    if str(name).endswith(".py"):
        return Probe(name)
    names = [*ALL, "checkup"]
    raise XnbError(
        f"Unknown probe {str(name)!r}.{suggest(word, names)} The probes: {', '.join(names)}, "
        "or the path of your own."
    )


def checkup(target: str = "auto", *, extra: Iterable[StrPath] = (), **options: Any) -> Checkup:
    """Run every probe at small sizes, and those in `extra`. `options` are xnb.sweep's."""
    probes = [*ALL.values(), *map(find, extra)]
    if unknown := options.keys() - Probe.OPTIONS:
        raise XnbError(
            f"A checkup sets its own axes, and takes no {min(unknown)}. To set it, run a single probe."
        )
    diagnose = options.pop("diagnose", False)
    wanted = [] if options.get("triton") is None else clean_values("triton", options["triton"])
    if len(wanted) > 1:
        raise XnbError("A checkup takes one version of Triton. Run it for each, or run one probe.")
    triton = str(wanted[0]) if wanted else None
    how = {"python": options.get("python"), "inject": options.get("inject"), "triton": triton}
    with reach(options.get("scheduler"), target, **how) as (ready, _):
        options["triton"] = ready.triton  # exact, so that no probe asks an index again
    useful = [
        p for p in probes if not p.faults or any(can_show(f, ready.header()) for f in p.faults)
    ]
    skipped = [
        needs_another_target(fault).row()
        for probe in probes
        if probe not in useful
        for fault in probe.faults
    ]
    result = Checkup([probe.small(ready.name, skipped, options) for probe in useful])
    return result.diagnose(progress=options.get("progress", True)) if diagnose else result
