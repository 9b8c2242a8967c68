"""A Dask worker's side of a Cluster: what it says of its machine, and how it takes a call."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from xnb.engine.pool.pool import HALT
from xnb.files import PACKAGE
from xnb.model.errors import XnbError
from xnb.stamps import fingerprint
from xnb.targets import catalog
from xnb.targets.target import Target
from xnb.version import __version__

Result = TypeVar("Result")
Facts = dict[str, str]
_ONE_AT_A_TIME = threading.Lock()  # a call uses all cores, whichever client it is from


class Unlike(XnbError):
    """This machine cannot take part, though another may."""


@dataclass(frozen=True)
class Request:
    """The arguments of `catalog.resolve`."""

    name: str
    python: str | None
    inject: str | None
    fallback: str
    triton: str | None

    def resolve(self) -> Target:
        return catalog.resolve(**dataclasses.asdict(self))


@functools.cache
def xnb_build() -> str:
    """The version, and a mark of the code, since an install from git keeps its number."""
    texts = sorted(file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))
    return f"{__version__} (code {fingerprint(texts)[:8]})"


def facts_of(target: Target) -> Facts:
    """Equal on like machines. So they hold no path and no file's time, as a survey's stamp does."""
    facts = {"target": target.name, **target.facts_that_took_part()}
    if target.survey.triton_folder:  # a rebuilt or edited Triton keeps its version
        folder = Path(target.survey.triton_folder)
        sizes = sorted(file.stat().st_size for file in folder.glob("_C/libtriton*"))
        texts = sorted(file.read_bytes().hex() for file in folder.glob("backends/*/*.py"))
        facts["triton_build"] = fingerprint(sizes, texts)[:8]
    return facts


def differences(facts: Facts, others: Facts) -> str:
    names = [name for name in facts | others if facts.get(name) != others.get(name)]
    return "; ".join(f"{n} is {facts.get(n, 'none')}, not {others.get(n, 'none')}" for n in names)


def _portable(target: Target, request: Request) -> Target:
    """Less all that differs between like machines, so that each gives a run the same identity."""
    environment: dict[str, str | None] = {**target.facts_that_took_part()}
    stamp = fingerprint(facts_of(target))
    survey = dataclasses.replace(
        target.survey, environment=environment, stamp=stamp, visible={}, watched={}
    )
    settings = target.settings.copy()
    settings.pop("program", None)
    settings.pop("library", None)
    settings.pop("version", None)
    return dataclasses.replace(
        target, python=request.python or "", overlay=None, survey=survey, settings=settings
    )


def _require_build(build: str) -> None:
    if build != xnb_build():
        raise Unlike(
            f"Its xnb is {xnb_build()}, not {build}. Install the same one on both machines, "
            "and restart the worker."
        )


def introduce(build: str, request: Request) -> tuple[Target, Facts]:
    _require_build(build)
    with _ONE_AT_A_TIME:
        target = request.resolve()
    return _portable(target, request), facts_of(target)


def with_triton(request: Request, version: str, target: Target) -> Target:
    return _portable(catalog.with_triton(target, version), request)


def take_call(
    build: str, request: Request, facts: Facts, work: Callable[[Target], Result]
) -> Result:
    _require_build(build)  # another worker may have been started at the same address
    with _ONE_AT_A_TIME, _halted_if_cancelled():
        try:
            target = request.resolve()
        except XnbError as error:
            raise Unlike(str(error)) from None
        if changed := differences(facts_of(target), facts):
            raise Unlike(f"It has changed: {changed}.")
        return work(target)


@contextlib.contextmanager
def _halted_if_cancelled() -> Iterator[None]:
    """Dask cannot stop a thread. It only marks the task, also when the client has died."""
    from distributed import get_worker

    worker, over = get_worker(), threading.Event()
    task = worker.state.tasks[worker.get_current_task()]

    def watch() -> None:
        while task.state != "cancelled":
            if over.wait(0.2):
                return
        HALT.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        HALT.clear()
