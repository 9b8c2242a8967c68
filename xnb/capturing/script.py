"""Run a user's file in a child process as its author would: as a script, or as tests."""

from __future__ import annotations

import ast
import importlib.util
import json
import runpy
import sys
from pathlib import Path
from typing import Any

from xnb.capturing.run import Collector
from xnb.model.jobs import Captured, Script
from xnb.worker.no_gpu.device import ShownDevice
from xnb.worker.program.launching import new_main
from xnb.worker.program.testing import run_pytest


def run_script(request: str) -> None:
    """Capture a `Script`. Its listing is made once it starts, and gets a line for each thing found."""
    script = Script(**json.loads(request))
    path, code = Path(script.path).absolute(), Path(script.code)

    def report(found: Captured) -> None:
        with open(script.listing, "a", encoding="utf-8") as lines:
            print(json.dumps(found), file=lines)

    class CapturePlugin:
        def pytest_exception_interact(self, call: Any) -> None:
            error = call.excinfo.value
            is_import = type(error).__name__ == "CollectError"
            collector.failed((is_import and error.__cause__) or error)

    def run() -> None:
        Path(script.listing).touch()
        if not script.is_tests:  # `__file__` is the user's file, even if the code is a mended copy
            main = new_main(str(path), script.args)
            exec(compile(code.read_bytes(), code, "exec", dont_inherit=True), main)
        elif importlib.util.find_spec("pytest"):
            node = "::".join([script.code, *script.node])
            sys.exit(run_pytest([node, *script.args], CapturePlugin()))
        elif any(
            isinstance(n, ast.ClassDef) and n.bases for n in ast.parse(code.read_bytes()).body
        ):
            sys.path.insert(0, str(code.parent))
            sys.argv = ["unittest", ".".join([code.stem, *script.node]), *script.args]
            runpy.run_module("unittest", run_name="__main__")
        else:
            install = f"{sys.executable} -m pip install pytest"
            sys.exit(f"xnb: These tests need pytest. Install it: {install}")

    sys.path.insert(0, str(path.parent))
    stand_in = ShownDevice(script.vendor, is_lenient=False)
    collector = Collector(Path(script.folder), script.grid, report, stand_in)
    collector.watch(run)
