"""From a notebook cell that launches a kernel to the case that `%%xnb` sweeps."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xnb.cases.case import Case
from xnb.importers.capture import blame_for, check_grid, collect, require_triton
from xnb.model.axes import Axes, is_int
from xnb.model.captured import Captured
from xnb.model.errors import XnbError, require
from xnb.model.notes import say

if TYPE_CHECKING:
    from xnb.worker.capture.parts import Parts

# A cell may have variables of these names, but as axes they are something else.
_NO_VARIABLES = ("triton", "num_stages", "num_ctas", "grf_mode")
_NOT_USED = (
    "The cell's check is not the reference. So the sweep only compares with Triton's interpreter, "
    "and cannot show a fault in the kernel's own logic."
)


def capture_cell(
    script: Callable[[], None],
    variables: dict[str, Any],
    axes: Axes,
    kernel: str | None,
    grid: str | None,
) -> tuple[Case, Axes]:
    """The case, and the axes by the names that it has for them."""
    check_grid(grid)
    require_triton("%%xnb")
    import torch

    from xnb.worker.capture.run import Collector

    paths: list[Path] = []
    errors: list[Captured] = []
    with tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # so that the same cell resumes
        folder = Path(scratch)
        collector = Collector(
            folder, grid, lambda found: collect(found, folder, paths, errors), asked=list(axes)
        )
        fails = False
        try:
            collector.watch(script)
        except AssertionError as error:
            if not paths:
                raise
            fails, reason = True, str(error).strip().partition("\n")[0][:200]
            say(f"The cell's own check fails, with its launches in Triton's interpreter. {reason}")
        finally:
            if blame := blame_for(errors):
                say(blame)
        if not paths:
            raise XnbError(
                "The cell launched no Triton kernel. End it with kernel[grid](...), or with a call that does that."
            )
        found = collector.parts
        names = {path: found[path].kernel if path in found else path.stem for path in paths}
        path = _choose(names, found, axes, kernel)
        case = Case.from_text(path.read_text("utf-8"), names[path])
    if path not in found:  # a kernel of torch.compile
        return case, axes
    for note in dict.fromkeys(found[path].notes):
        say(note)
    if (fails or collector.has_compared) and not found[path].expected:
        say(_NOT_USED)
    return case, _checked(axes, found[path], variables)


def _choose(
    names: dict[Path, str], found: dict[Path, Parts], axes: Axes, kernel: str | None
) -> Path:
    if kernel:
        require("launched kernel", kernel, dict.fromkeys(names.values()))
    paths = [path for path in names if kernel in (None, names[path])]

    def fit(path: Path) -> tuple[int, bool, bool, int]:
        parts = found.get(path)
        if parts is None:
            return 0, False, False, paths.index(path)
        taken = len(axes.keys() & parts.constants.keys())
        return taken, parts.check_fails, bool(parts.expected), paths.index(path)

    chosen = max(paths, key=fit)
    if len(paths) > 1:
        listed = ", ".join(names[path] for path in paths)
        say(
            f"The cell makes {len(paths)} different launches: {listed}. Only number "
            f"{paths.index(chosen) + 1} is swept. To choose a kernel, add --kernel NAME."
        )
    return chosen


def _checked(axes: Axes, parts: Parts, variables: dict[str, Any]) -> Axes:
    """An argument or a variable may name the size. No other of them can be an axis."""
    advice = "To sweep any value, write make_inputs and launch: see xnb.Case."
    checked = {}
    for name, values in axes.items():
        is_option = name in parts.constants and name not in parts.shapes
        is_own = name in {"n", *parts.arguments, *parts.constants, *parts.derived, *variables}
        if is_option or name in _NO_VARIABLES or not is_own:
            checked[name] = values
            continue
        value = variables.get(name)
        text = (parts.arguments | parts.derived).get(name, str(value) if is_int(value) else "")
        is_size = name == "n" or text in ("n", str(parts.n))
        if (
            parts.fixed_because
            and values != [parts.n]
            and (is_size or text.isdigit() or name in parts.shapes)
        ):
            raise XnbError(
                f"{name} cannot be an axis of this cell: {parts.fixed_because}. {advice}"
            )
        if not is_size or "n" in checked:
            options = ", ".join(name for name in parts.constants if name not in parts.shapes)
            raise XnbError(
                f"{name} cannot be an axis of this cell. These can: {options}, launch options, "
                f"and one size. {advice}"
            )
        checked["n"] = values
    return checked
