"""Turn the Triton launches of existing code into cases, with no edit to that code."""

from __future__ import annotations

import ast
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xnb.case import Case
from xnb.errors import XnbError
from xnb.files import StrPath, cache_dir
from xnb.targets import catalog

Grid = str | Callable[[dict[str, Any]], Any] | None
_NOTHING = (
    "launched no Triton kernel that could be captured. Check that it reaches the launch: "
    "code that tests torch.cuda.is_available() may skip it where there is no GPU."
)


def capture(fn: Callable[[], Any], *, out: StrPath | None = None, grid: Grid = None) -> list[Case]:
    """Call `fn()`, and return a case for each distinct Triton launch that it makes.

    `grid` is for launches whose grid xnb cannot recompute: an expression in the kernel's
    parameters, such as "(cdiv(n, BLOCK),)", or a function like those that Triton takes.
    """
    if not callable(fn):
        raise XnbError("capture takes a function to call, as in xnb.capture(lambda: model(x)).")
    _check(grid)
    try:
        from xnb.importers.capture.run import Collector, say
    except ImportError as error:
        raise XnbError(
            f"capture needs torch and Triton in this Python ({error}). Install your vendor's "
            "builds, or with no GPU: pip install torch triton"
        ) from None
    collector = Collector(_folder(cache_dir() / "captured" if out is None else out), grid)
    try:
        collector.watch(fn)
    except Exception as error:
        if not collector.paths:
            raise XnbError(
                f"The code raised {error!r} before any launch. Fix that first."
            ) from error
        say(f"The code then raised {type(error).__name__}: {error}")
    if not collector.paths:
        raise XnbError(f"The function {_NOTHING}")
    return [Case.from_file(path) for path in collector.paths]


def capture_script(
    script: StrPath,
    out: StrPath,
    *,
    args: Sequence[str] = (),
    python: StrPath | None = None,
    grid: str | None = None,
) -> list[Path]:
    """The same for a script, in a child process. A case outlives a launch that kills it."""
    file = Path(script).expanduser()
    if not file.is_file():
        raise XnbError(f"There is no script at {script}. Check the path.")
    _check(grid)
    target, folder = catalog.resolve("interpreter", python=python), _folder(out)
    with tempfile.TemporaryDirectory() as scratch:
        (listing := Path(scratch) / "cases.json").write_text("[]")
        boot = catalog.boot_command(target.python, "capture", target.overlay)
        code = subprocess.call([*boot, *map(str, [folder, listing, grid or "", file, *args])])
        paths = [Path(path) for path in json.loads(listing.read_text())]
    ended = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    if not paths:
        problem = f"{ended} before any launch. Fix that first." if code else _NOTHING
        raise XnbError(f"{script} {problem}")
    if code:
        print(
            f"xnb: {script} {ended}. The last case is the last launch that was new.",
            file=sys.stderr,
        )
    return paths


def _check(grid: Grid) -> None:
    try:
        if not (grid is None or callable(grid)):
            ast.parse(grid.strip(), mode="eval")
    except (SyntaxError, ValueError, AttributeError):
        raise XnbError(
            f"Cannot read the grid {grid!r}. Write an expression in the kernel's parameters, "
            'such as "(cdiv(n, BLOCK),)".'
        ) from None


def _folder(out: StrPath) -> Path:
    folder = Path(out).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise XnbError(f"Cannot write in {out}: {error.strerror}. Choose another folder.") from None
    return folder
