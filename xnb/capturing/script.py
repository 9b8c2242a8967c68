"""Runs a user's file as its author would: as a script, or as tests."""

from __future__ import annotations

import ast
import importlib.util
import json
import runpy
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from xnb.capturing.run import Collector
from xnb.model.jobs import Captured, Script
from xnb.worker.no_gpu.device import ShownDevice


def run_script(request: str) -> None:
    """The file `listing` is made once the script starts, and gets a line for each thing found."""
    script = Script(**json.loads(request))
    listing = Path(script.listing)

    def report(found: Captured) -> None:
        with open(listing, "a", encoding="utf-8") as lines:
            print(json.dumps(found), file=lines)

    def run() -> None:
        listing.touch()
        if script.is_tests:
            _run_tests(script, collector)
        else:
            _run_main(script)

    sys.argv = [script.path, *script.args]
    sys.path.insert(0, str(Path(script.path).absolute().parent))
    stand_in = ShownDevice(script.vendor, is_lenient=False)
    collector = Collector(Path(script.folder), script.grid, report, stand_in=stand_in)
    collector.watch(run)


def _run_main(script: Script) -> None:
    """`__file__` is the user's file, even where the code comes from a mended copy."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(Path(script.path).absolute())
    exec(
        compile(Path(script.code).read_bytes(), script.code, "exec", dont_inherit=True), vars(main)
    )


def _run_tests(script: Script, collector: Collector) -> None:
    class CapturePlugin:
        def pytest_exception_interact(self, call: Any) -> None:
            error = call.excinfo.value
            is_import = type(error).__name__ == "CollectError"
            collector.failed((is_import and error.__cause__) or error)

    if importlib.util.find_spec("pytest"):
        # Notes must get through, and launches must happen in this process.
        ours = ["--capture=no", *["-n0"] * bool(importlib.util.find_spec("xdist"))]
        sys.argv = ["pytest", "::".join([script.code, *script.node]), *script.args, *ours]
        sys.path.insert(0, "")  # as python -m does
        sys.exit(int(importlib.import_module("pytest").main(plugins=[CapturePlugin()])))
    elif any(isinstance(n, ast.ClassDef) and n.bases for n in _tree(script).body):
        sys.path.insert(0, str(Path(script.code).parent))
        sys.argv = ["unittest", ".".join([Path(script.code).stem, *script.node]), *script.args]
        runpy.run_module("unittest", run_name="__main__")
    else:
        sys.exit(
            f"xnb: These tests need pytest. Install it: {sys.executable} -m pip install pytest"
        )


def _tree(script: Script) -> ast.Module:
    return ast.parse(Path(script.code).read_bytes())
