"""Keep one pytest session open, and run its tests on request, as often as need be."""

from __future__ import annotations

import importlib
import importlib.util
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from xnb.model.axes import Config, Value
from xnb.model.errors import XnbError
from xnb.model.program import Program, Test
from xnb.worker.program.variables import like
from xnb.worker.refusal import Refusal

_MAX_VALUE = 60  # characters


def _as_value(name: str, value: Any, index: int) -> Value:
    """Return a test's parameter as an axis's value."""
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    text = repr(value)
    is_readable = len(text) <= _MAX_VALUE and "<" not in text and not torch.is_tensor(value)
    return text if is_readable else f"{name}{index}"


def parameters_of(item: Any) -> Config:
    spec: Any = getattr(item, "callspec", None)
    pairs = spec.params.items() if spec else ()
    return {name: _as_value(name, value, spec.indices[name]) for name, value in pairs}


def run_pytest(words: list[str], plugin: object) -> int:
    """Run pytest as `python -m` would, with each test in this process and xnb's notes shown."""
    in_this_process = ["-n0"] if importlib.util.find_spec("xdist") else []
    sys.path.insert(0, "")
    sys.argv = ["pytest", *words, "--capture=no", *in_this_process]
    return int(importlib.import_module("pytest").main(sys.argv[1:], plugins=[plugin]))


class Tests:
    def __init__(self, path: str, program: Program, device: Callable[[], str]) -> None:
        self._nodes = program.get("nodes") or ["::".join(filter(None, [path, program.get("test")]))]
        self._args, self._device = program.get("args", []), device
        self._items: dict[tuple[str, str], list[Any]] = {}
        self._broken: list[Test] = []
        self._error: BaseException | None = None

    def host(self, serve: Callable[[], None]) -> None:
        """Collect the tests, and call `serve` in place of pytest's loop."""
        if not importlib.util.find_spec("pytest"):
            raise XnbError(f"these tests need pytest: {sys.executable} -m pip install pytest")
        pytest, tests = importlib.import_module("pytest"), self

        class SessionPlugin:
            @pytest.fixture
            def device(self) -> str:
                """Name the device for Triton's own tests, unless a conftest.py does."""
                return tests._device()

            def pytest_collectreport(self, report: Any) -> None:
                tests._collected(report)

            @pytest.hookimpl(tryfirst=True)
            def pytest_runtestloop(self, session: Any) -> None:
                tests._take(session)
                serve()

            @pytest.hookimpl(tryfirst=True)
            def pytest_runtest_makereport(self, call: Any) -> None:
                tests._error = tests._error or (call.excinfo and call.excinfo.value)

        ours = ["-qq", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
        code = run_pytest([*self._nodes, *self._args, *ours], SessionPlugin())
        if not self._broken:
            raise XnbError(f"pytest stopped with code {code} before it ran a test")
        serve()  # pytest does not go on after a node id in a file that does not import

    def _collected(self, report: Any) -> None:
        if report.failed or report.skipped:
            lines = [line for line in report.longreprtext.splitlines() if line.strip()]
            said = report.longrepr[2] if report.skipped else lines[-1].removeprefix("E").strip()
            name, problem = report.nodeid, f"pytest could not collect it: {said}"
            self._broken.append(Test(path="", name=name, test="", parameters=[], problem=problem))

    def _take(self, session: Any) -> None:
        for each in self._broken:
            each["path"] = str(session.config.rootpath / each["name"])
        for item in session.items:
            test = item.nodeid.partition("::")[2].partition("[")[0]
            self._items.setdefault((str(item.path), test), []).append(item)

    def listed(self) -> list[Test]:
        return self._broken + [
            Test(
                path=path,
                name=f"{items[0].nodeid.partition('::')[0] or Path(path).name}::{test}",
                test=test,
                parameters=list(map(parameters_of, items)),
                problem="",
            )
            for (path, test), items in self._items.items()
        ]

    def items(self, path: str, test: str) -> list[Any]:
        found = self._items.get((path, test))
        if not found:
            why = self._broken[0]["problem"] if self._broken else "pytest does not find that test"
            raise XnbError(why)
        return found

    def run(self, path: str, test: str, config: Config) -> None:
        """Run a test, and raise what it raises. A parameter may get a value that is not listed."""
        from _pytest.runner import runtestprotocol  # as plugins that repeat a test do

        def changes(item: Any) -> Config:
            own = parameters_of(item)
            return {k: config[k] for k in own if k in config and config[k] != own[k]}

        item = min(self.items(path, test), key=lambda each: len(changes(each)))
        given = item.callspec.params if hasattr(item, "callspec") else {}
        self._error = None
        with patch.dict(given, {k: like(given[k], v) for k, v in changes(item).items()}):
            reports: Any = runtestprotocol(item, log=False, nextitem=None)
        error, self._error = self._error, None
        for report in reports:
            if report.skipped:
                why = getattr(report, "wasxfail", None)
                said = report.longrepr[2] if why is None else f"It is expected to fail. {why}"
                raise Refusal("skipped", said.strip())
            if report.failed:
                raise error or AssertionError(report.longreprtext)
