"""A Dask worker's side of a Cluster: what it says of its machine, and how it takes a call."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from xnb.engine.evaluate import Result
from xnb.engine.pool.pool import HALT
from xnb.files import PACKAGE
from xnb.model.errors import XnbError
from xnb.model.jobs import Settings
from xnb.stamps import fingerprint
from xnb.targets import catalog
from xnb.targets.target import Target
from xnb.version import __version__

Facts = dict[str, str]
_ONE_AT_A_TIME = threading.Lock()  # a call uses all cores, whichever client it is from


class Unlike(Exception):
    """This machine cannot take part, though another may."""


@dataclass(frozen=True)
class Request:
    """The arguments of `catalog.resolve`."""

    name: str
    python: str | None = None
    inject: str | None = None
    fallback: str = catalog.DEFAULT_FALLBACK
    triton: str | None = None


@functools.cache
def xnb_build() -> str:
    """Return the version and a mark of the code, since an install from git keeps its number."""
    texts = sorted(file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))
    return f"{__version__} (code {fingerprint(texts)[:8]})"


def _facts_of(target: Target) -> Facts:
    """Return what is equal on like machines. Unlike a survey's stamp, it has no path or time."""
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


def introduce(request: Request, target: Target) -> tuple[Target, Facts]:
    """Return the target without what differs between like machines, and the facts that they share.

    So each of them gives a run the same identity.
    """
    environment: dict[str, str | None] = {**target.facts_that_took_part()}
    facts = _facts_of(target)
    survey = replace(target.survey, environment=environment, visible={}, watched={})
    local = ("program", "library", "version")
    settings = cast(Settings, {k: v for k, v in target.settings.items() if k not in local})
    target = replace(target, python=request.python or "", overlay=None, settings=settings)
    return replace(target, survey=replace(survey, stamp=fingerprint(facts))), facts


def with_triton(request: Request, version: str, target: Target) -> Target:
    return introduce(request, catalog.with_triton(target, version))[0]


def take_call(
    build: str, request: Request, facts: Facts | None, work: Callable[[Target], Result]
) -> Result:
    """Do `work` on this machine's target, if that still has these facts."""
    if build != xnb_build():  # checked each time: another worker may have taken this one's address
        raise Unlike(
            f"Its xnb is {xnb_build()}, not {build}. Install the same one on both machines, "
            "and restart the worker."
        )
    with _ONE_AT_A_TIME, _halted_if_cancelled():
        try:
            target = catalog.resolve(**vars(request))
        except XnbError as error:
            raise Unlike(str(error)) from None
        if facts and (changed := differences(_facts_of(target), facts)):
            raise Unlike(f"It has changed: {changed}.")
        return work(target)


@contextlib.contextmanager
def _halted_if_cancelled() -> Iterator[None]:
    """Close the pools once Dask marks the task as cancelled, since it cannot stop a thread."""
    from distributed import get_worker

    worker, over = get_worker(), threading.Event()
    task = worker.state.tasks[worker.get_current_task()]

    def watch() -> None:
        while task.state != "cancelled":  # also when the client has died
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
