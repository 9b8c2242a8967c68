"""Turn the Triton launches of existing code into cases, with no edit to that code."""

from __future__ import annotations

import ast
import contextlib
import importlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xnb.cases.case import Case
from xnb.cases.programs import holds_tests, runnable, split_node_id, vendor_for
from xnb.engine.pool import reaper
from xnb.engine.pool.warm import Guard
from xnb.files import StrPath, cache_dir, decode, user_path, writing_to
from xnb.findings import known_errors
from xnb.importers.compile_only import write_texts
from xnb.importers.inductor import cases_in
from xnb.importers.ir import write_cases
from xnb.model.errors import XnbError, require
from xnb.model.jobs import Captured, Script
from xnb.model.vendors import VENDORS
from xnb.notes import say
from xnb.targets import catalog
from xnb.targets.python import boot_command

Grid = str | Callable[[dict[str, Any]], Any] | None
_NOTHING = "launched no Triton kernel that could be captured. Check that it reaches the launch."
_PYTEST_CODES = {
    4: "pytest does not know that test or those arguments. Its message is above.",
    5: "pytest selected none. Check the arguments, such as -k.",
}


def capture(fn: Callable[[], Any], *, out: StrPath | None = None, grid: Grid = None) -> list[Case]:
    """Call `fn()`, and return a case for each distinct Triton launch that it makes.

    `grid` is for launches whose grid xnb cannot recompute: an expression in the kernel's
    parameters, such as "(cdiv(n, BLOCK),)", or a function like those that Triton takes.
    """
    if not callable(fn):
        raise XnbError("capture takes a function to call, as in xnb.capture(lambda: model(x)).")
    check_grid(grid)
    require_triton("capture")
    from xnb.capturing.run import Collector

    found = _Found(cache_dir() / "captured" if out is None else out)
    try:
        Collector(found.folder, grid, found.add).watch(fn)
    except Exception as error:
        if not found.paths:
            raise found.stopped_early("The code", f"raised {error!r}") from error
        say(found.blame() or f"The code then raised {type(error).__name__}: {error}")
    if not found.paths:
        raise XnbError(f"The function {_NOTHING}")
    return [Case.from_file(path) for path in found.paths]


def require_triton(what: str) -> None:
    try:
        importlib.import_module("xnb.capturing.run")
    except ImportError as error:
        raise XnbError(
            f"{what} needs torch and Triton in this Python ({error}). Install your vendor's "
            "builds, or with no GPU: pip install torch triton"
        ) from None


def capture_script(
    script: StrPath,
    out: StrPath,
    *,
    args: Sequence[str] = (),
    python: StrPath | None = None,
    grid: str | None = None,
    triton: StrPath | None = None,
    vendor: str | None = None,
) -> list[Path]:
    """Capture a script or tests in a child process, so that a case outlives a launch that kills it.

    `script` may be a node id of pytest. With tests, `args` are pytest's. `triton` is another
    version to run it on. With no GPU it sees one of `vendor`, unless it asks for another kind.
    """
    file, node = split_node_id(script)
    check_grid(grid)
    if vendor is not None:
        require("vendor", vendor, VENDORS)
    version = None if triton is None else str(triton)
    # Only Intel's releases are named like 3.3.0b1.
    name = "intel-cpu" if re.fullmatch(r"[\d.]+b\d+", version or "") else "interpreter"
    target = catalog.resolve(name, python=python, triton=version)
    found = _Found(out)
    with tempfile.TemporaryDirectory() as scratch:
        listing, source = Path(scratch, "found.jsonl"), runnable(file, Path(scratch))
        text = "" if source.is_dir() else decode(source.read_bytes())
        request = Script(
            path=str(file),
            code=str(source),
            args=[*map(str, args)],
            is_tests=bool(node) or source.is_dir() or holds_tests(text),
            node=node,
            grid=grid or None,
            vendor=vendor_for(text, given=vendor),
            folder=str(found.folder),
            listing=str(listing),
        )
        boot = boot_command(target.python, "capture", target.overlay)
        try:
            with contextlib.closing(Guard()) as guard:  # it ends the script if xnb is killed
                env = os.environ | {reaper.TAG: guard.tag}
                code = subprocess.call([*boot, json.dumps(vars(request))], env=env)
        finally:  # people end a long script with Ctrl-C once it has launched
            for line in listing.read_text("utf-8").splitlines() if listing.exists() else ():
                found.add(Captured(*json.loads(line)))
        if not listing.exists():
            raise XnbError(
                f"xnb could not start its capture in {target.python}, so {script} was not run. "
                "The error is above. Check that torch, Triton and NumPy import there."
            )
    ended = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    if request.is_tests and not (found.paths or found.errors) and code in _PYTEST_CODES:
        raise XnbError(f"No test of {script} ran: {_PYTEST_CODES[code]}")
    if not found.paths:
        raise found.stopped_early(str(script), ended) if code else XnbError(f"{script} {_NOTHING}")
    if blame := found.blame():
        say(f"{blame} The launches before that are captured.")
    elif request.is_tests and code == 1:
        say("Some tests failed. Their launches are captured all the same.")
    elif code:
        say(f"{script} {ended}. The last case is the last launch that was new.")
    return found.paths


class _Found:
    """The cases and the errors of one capture."""

    def __init__(self, out: StrPath) -> None:
        self.folder = user_path(out).absolute()
        self.paths: list[Path] = []
        self.errors: list[Captured] = []
        with writing_to(self.folder):
            tempfile.TemporaryFile(dir=self.folder).close()

    def add(self, found: Captured) -> None:
        cases = []
        try:
            if found.kind == "case":
                cases = [Path(found.value)]
            elif found.kind == "graph":
                cases = write_texts(cases_in(found.value, "the graph"), self.folder)
            elif found.kind == "ir":
                cases = write_cases(found.value, self.folder, found.options)
            else:
                self.errors.append(found)
        except Exception as error:  # the other cases still stand
            is_ir = found.kind == "ir"
            what = "The IR given to triton.compile" if is_ir else "A graph of torch.compile"
            say(f"{what} was not captured: {error}")
        self.paths += [case for case in cases if case not in self.paths]

    def blame(self) -> str | None:
        """Say why the code failed, if that is no fault of its own."""
        for error in self.errors:
            if error.kind == "stand_in":
                return f"xnb's stand-in for a GPU is what failed: {error.value.rstrip('.')}."
            if mismatch := known_errors.explain(error.value):
                return mismatch
        return None

    def stopped_early(self, what: str, ended: str) -> XnbError:
        blame = self.blame()
        if blame is None:
            return XnbError(f"{what} {ended} before any launch. Fix that first.")
        if any(error.kind == "stand_in" for error in self.errors):
            blame += " Capture it on a GPU, or leave that call out."
        return XnbError(f"{what} stopped before any launch. {blame}")


def check_grid(grid: Grid) -> None:
    try:
        if not (grid is None or callable(grid)):
            ast.parse(grid.strip(), mode="eval")
    except (SyntaxError, ValueError, AttributeError):
        raise XnbError(
            f"Cannot read the grid {grid!r}. Write an expression in the kernel's parameters, "
            'such as "(cdiv(n, BLOCK),)".'
        ) from None
