"""Sweep each test function that pytest collects. They share their workers and one results file."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

from xnb.cases.case import MAX_BYTES
from xnb.engine.session import Session
from xnb.model.axes import Axes
from xnb.model.errors import ClusterError, XnbError
from xnb.model.files import read_text
from xnb.model.program import Program, Test
from xnb.model.source import Source
from xnb.model.stamps import fingerprint
from xnb.views.progress import Bar

Result = TypeVar("Result")
_MAX_AT_ONCE = 8


def source_of(test: Test, whole: Source) -> Source:
    assert whole.program
    kept: Any = {name: value for name, value in whole.program.items() if name != "nodes"}
    path = whole.folder() / test["path"]
    program = kept | Program(kind="test", file=path.name, test=test["test"])
    program["selected"] = fingerprint(test["parameters"], test["problem"])
    text = read_text(path, what="test file", limit=MAX_BYTES) if path.is_file() else ""
    return Source(test["name"], text, str(path), program)


def sweep_tests(
    whole: Session,
    tests: list[Test],
    given: Axes,
    measure: Callable[[Session, Axes], Result],
    progress: bool,
) -> list[Result]:
    """An axis that a test lacks is left out there. One that all tests lack is an error."""
    sessions = [whole.beside(source_of(test, whole.source)) for test in tests]
    at_once = min(whole.jobs_at_once, _MAX_AT_ONCE)

    def learn(number: int) -> dict[str, str]:
        try:
            if problem := tests[number]["problem"]:
                raise XnbError(problem)
            return sessions[number].learn(given)["case"].get("unknown", {})
        except ClusterError:
            raise
        except XnbError as error:  # it costs one row
            sessions[number].give_up(given, str(error))
            return {}

    unknown = _each(learn, range(len(tests)), at_once, "Reading tests", progress)
    working = [each for each, session in zip(unknown, sessions) if not session.has_given_up]
    for name in ("kernel", *given) if working else ():
        if all(name in each for each in working):
            raise XnbError(max((each[name] for each in working), key=len))

    def run(number: int) -> Result:
        return measure(
            sessions[number], {k: v for k, v in given.items() if k not in unknown[number]}
        )

    chosen = [number for number in range(len(tests)) if "kernel" not in unknown[number]]
    return _each(run, chosen, at_once, "Sweeping tests", progress)


def _each(
    work: Callable[[int], Result], numbers: Any, at_once: int, title: str, progress: bool
) -> list[Result]:
    with _threads(at_once) as threads, Bar(title, len(numbers), "tests", progress) as bar:
        futures = [threads.submit(work, number) for number in numbers]
        bar.follow(each.result() for each in as_completed(futures))
        return [each.result() for each in futures]


@contextlib.contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(count)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # closing the session ends what runs
