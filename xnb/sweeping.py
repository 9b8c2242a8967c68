"""xnb.sweep: from a case and its axes to a Sweep."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from xnb.axes import Config, check_size, clean_axes, grid, key_of
from xnb.case import Case
from xnb.errors import XnbError
from xnb.files import StrPath
from xnb.records import Json, Run
from xnb.results import Sweep
from xnb.search import refine_edges, trace_boundary
from xnb.session import DEFAULT_TIMEOUT_S, Options, Session
from xnb.targets import catalog
from xnb.views.progress import Progress

SEARCHES = ("full", "boundary")


def as_case(case: Case | StrPath) -> Case:
    if isinstance(case, str | os.PathLike):
        return Case.from_file(case)
    if not isinstance(case, Case):
        raise XnbError(f"A case is a file's path or an xnb.Case, not a {type(case).__name__}.")
    return case


def sweep(
    case: Case | StrPath,
    axes: Mapping[str, Any] | None = None,
    *,
    target: str = "auto",
    out: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    jobs: int | None = None,
    python: StrPath | None = None,
    inject: str | None = None,
    search: str = "full",
    refine: str | None = None,
    repeats: int = 1,
    memory_gb: float | None = None,
    progress: bool = True,
    _probe: Json | None = None,
) -> Sweep:
    """Measure a case at every combination of its axes. The same call resumes.

    axes: replace or add to the case's SPACE; `n` replaces its SIZES.
    out: the results file, which is appended to as cells finish.
    timeout: seconds for one cell, compiling included.
    jobs: workers; by default one for each core.
    python: the interpreter of another environment, which need not have xnb.
    inject: simulate a known fault in the target.
    search: "boundary" measures only the cells that trace the edge.
    refine: then bisect the edges along this axis, as Sweep.refine does.
    repeats: launches of each cell; they give the best time, and `flaky` if they disagree.
    memory_gb: what one cell may take; by default 80% of the free memory.
    """
    source = as_case(case).read()
    given = clean_axes({} if axes is None else axes)
    check_size(given)
    options = Options(timeout, jobs, repeats, memory_gb)
    if search not in SEARCHES:
        raise XnbError(f"search is {' or '.join(SEARCHES)}, not {search!r}.")
    fallback = (_probe or {}).get("fallback", "intel-cpu")
    ready = catalog.resolve(target, source, python=python, inject=inject, fallback=fallback)
    with Session(source, ready, options, out) as session:
        planned = session.plan(given, {"probe": _probe} if _probe else {}, refine)
        configs = list(grid(planned))

        def so_far() -> Run:
            return session.run.narrowed([planned], map(key_of, configs))

        batches: Iterable[list[Config]]
        if search == "full":
            batches, total = [configs], sum(not session.is_done(config) for config in configs)
        else:
            batches, total = trace_boundary(planned, session.record), None
        with Progress(source.name, total, so_far, progress) as bar:
            for batch in batches:
                bar.follow(session.measure(batch))
        if refine:
            with Progress(source.name, None, so_far, progress) as bar:
                for batch in refine_edges(so_far(), refine, session.record):
                    configs += batch
                    bar.follow(session.measure(batch))
        return Sweep(so_far(), session.path)
