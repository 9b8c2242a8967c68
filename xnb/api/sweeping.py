"""xnb.sweep: from a case and its axes to a Sweep."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from xnb.api.results import Sweep
from xnb.cases.case import Case, as_case
from xnb.engine.cluster import reach
from xnb.engine.identity import note_latest
from xnb.engine.options import DEFAULT_TIMEOUT_S, Options
from xnb.engine.session import Session
from xnb.model.axes import check_size, clean_axes, clean_values, grid, ordered
from xnb.model.errors import XnbError
from xnb.model.files import StrPath
from xnb.model.notes import brief_interrupt
from xnb.model.versions import TRITON_AXIS
from xnb.targets import catalog
from xnb.views.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

SEARCHES = ("full", "boundary")


@brief_interrupt()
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
    again: bool = False,
    triton: StrPath | Iterable[StrPath] | None = None,
    scheduler: str | Client | None = None,
) -> Sweep:
    """Measure a case at every combination of its axes. The same call resumes.

    axes: replace or add to the case's SPACE; `n` replaces its SIZES.
    out: the results file, which is appended to as configurations finish.
    timeout: seconds for one configuration, compiling included.
    jobs: workers; by default one for each core.
    python: the interpreter of another environment, which need not have xnb.
    inject: simulate a known fault in the target.
    search: "boundary" measures only the configurations that trace the edge.
    refine: then bisect the edges along this axis, as Sweep.refine does.
    repeats: launches of each configuration; they give the best time, and `flaky` if they disagree.
    memory_gb: what one configuration may take; by default 80% of the free memory.
    again: measure anew the configurations that `out` already holds.
    triton: a version, "latest" or a wheel's path, to install in xnb's cache. Several are an axis.
    scheduler: a Dask scheduler's address, or a Client. Its workers then measure, and need the target.
    """
    case = as_case(case)
    source = case.read()
    given = clean_axes({} if axes is None else axes)
    wanted = [] if triton is None else clean_values(TRITON_AXIS, triton)
    if wanted and TRITON_AXIS in given:
        raise XnbError("triton is given both as an option and as an axis. Keep one of them.")
    if len(wanted) > 1:
        given[TRITON_AXIS] = wanted
    check_size(given)
    options = Options(timeout, jobs, repeats, memory_gb)
    if search not in SEARCHES:
        raise XnbError(f"search is {' or '.join(SEARCHES)}, not {search!r}.")
    fallback = (case.probe or {}).get("fallback", catalog.DEFAULT_FALLBACK)
    versions = [str(version) for version in given.get(TRITON_AXIS, wanted)]
    first = versions[0] if versions else None
    with contextlib.ExitStack() as stack:
        ready, cluster = stack.enter_context(
            reach(scheduler, target, python=python, inject=inject, fallback=fallback, triton=first)
        )
        tritons = []
        if TRITON_AXIS in given:
            # All are installed first, so that a bad one stops nothing half way.
            here = functools.partial(catalog.with_triton, ready)
            others = map(cluster.with_triton if cluster else here, versions[1:])
            tritons = [str(each.triton) for each in [ready, *others]]
            given[TRITON_AXIS] = ordered(tritons)
        session = stack.enter_context(Session(source, ready, options, out, tritons, cluster))
        planned = session.plan(given, case.probe, refine, case.grids)
        note_latest(source.name, case)
        if again:
            session.measure_anew()
        resumed = sum(session.is_done(record.config) for record in session.result().records)
        if search == "full":
            configs = [config for plan in planned for config in grid(plan)]
            records, total = session.measure(configs), len(configs)
        else:
            records, total = session.trace_boundary(planned), None
        with Progress(source.name, total, session.result, progress, resumed=resumed) as bar:
            bar.follow(records)
        if refine:
            with Progress(source.name, None, session.result, progress) as bar:
                bar.follow(session.refine(refine))
        return Sweep(session.result(), session.path, trust=True, scheduler=scheduler)
