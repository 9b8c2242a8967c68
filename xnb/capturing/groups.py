"""Launches that differ only in their tiles or num_warps, which make one case."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path
from typing import Any

import triton

from xnb.capturing.draft import CaseParts, draft
from xnb.model.axes import is_int
from xnb.worker.hook.recorder import Launch, tensors_in
from xnb.worker.tiles.formula import Function


def layout_of(launch: Launch) -> str:
    """The forms of its tensors, and which of them share memory."""
    tensors = tensors_in([*launch.arguments.values()])
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    forms = [(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in tensors]
    blocks = [getattr(value, "block_shape", None) for value in launch.arguments.values()]
    return repr((forms, [storages.index(each) for each in storages], [*filter(None, blocks)]))


def settings_of(launch: Launch) -> dict[str, Any]:
    """Its constants and whole numbers, without what autotune chose."""
    whole = {k: v for k, v in launch.arguments.items() if isinstance(v, int | None)}
    given = {"num_warps": 4} | whole | launch.constants
    return {name: value for name, value in given.items() if name not in launch.tuned}


class Member:
    """One launch, without its tensors."""

    def __init__(self, launch: Launch, grid: Function | None) -> None:
        self.parts, space = draft(launch, grid)
        self.layout, self.settings = layout_of(launch), settings_of(launch)
        self.captured = dict(space.captured)
        self.grid, self.guessed = space.sizes, space.guessed
        self.tiles = [n for n in (*space.tiles, "num_warps") if is_int(self.settings.get(n))]

    def changes(self, other: Member) -> dict[str, Any]:
        return {n: other.settings[n] for n in self.tiles if other.settings[n] != self.settings[n]}

    def allows(self, other: Member) -> bool:
        limits = self.parts.limits
        changed = [(limits[n], value) for n, value in self.changes(other).items() if n in limits]
        return all(low <= value <= high for (low, high), value in changed)

    def can_make(self, other: Member) -> bool:
        """Whether this case, given the other's tiles, makes the other's launch."""
        if self.layout != other.layout or self.settings.keys() != other.settings.keys():
            return False
        changes = self.changes(other)
        if not changes or not all(map(is_int, changes.values())):
            return False
        derived, formulas = self.parts.derived, self.parts.grid
        meta = self.captured | changes
        scope = {"meta": meta, "triton": triton, "math": math, "n": self.parts.n}
        try:
            for name, text in derived.items():
                meta[name] = eval(text, scope)
            grid = [eval(text, scope) for text in formulas]
        except (ArithmeticError, NameError):
            return False
        if any(repr(meta.get(n, v)) != repr(other.settings[n]) for n, v in self.settings.items()):
            return False
        # A grid that was guessed from numbers may have programs to spare, which the masks stop.
        spare = self.guessed if self.allows(other) else []
        return all(
            ours == theirs or (axis in spare and ours > theirs)
            for axis, (ours, theirs) in enumerate(zip(grid, other.grid))
        )


@dataclasses.dataclass
class LaunchGroup:
    path: Path
    members: list[Member]

    def takes(self, member: Member) -> bool:
        return self.members[0].can_make(member) and all(e.changes(member) for e in self.members)

    def parts(self) -> CaseParts:
        lead = self.members[0]
        axes, limits, notes = dict(lead.parts.axes), dict(lead.parts.limits), list(lead.parts.notes)
        for member in self.members:
            for name, value in lead.changes(member).items():
                axes[name] = sorted({*axes.get(name, ()), lead.settings[name], value})
                low, high = limits.get(name, (value, value))
                if not low <= value <= high:
                    limits[name] = min(low, value), max(high, value)
                    notes.append(f"{name} may also be {value}, since the code launched it so.")
        return dataclasses.replace(lead.parts, axes=axes, limits=limits, notes=notes)
