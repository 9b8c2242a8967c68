"""xnb.sweep: from a case and its axes to a Sweep."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xnb.api.results import Sweep
from xnb.api.suite import Suite
from xnb.api.testing import source_of, sweep_tests
from xnb.cases.programs import Subject, case_of
from xnb.engine.cluster import reach
from xnb.engine.identity import note_latest
from xnb.engine.options import DEFAULT_TIMEOUT_S, Options
from xnb.engine.session import Session
from xnb.model.axes import Axes, check_size, clean_axes, clean_values, grid, ordered
from xnb.model.errors import XnbError
from xnb.model.files import StrPath
from xnb.model.notes import brief_interrupt, say
from xnb.model.versions import TRITON_AXIS
from xnb.targets import catalog
from xnb.views.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

SEARCHES = ("full", "boundary")


@brief_interrupt()
def sweep(
    case: Subject,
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
    kernel: str | None = None,
    args: Sequence[str] = (),
) -> Any:
    """Run some code at every combination of the axes, and return a Sweep. The same call resumes.

    case: a script, a function, a case, or pytest's files, folders and node ids. Several test
        functions give a Suite.
    axes: names in the code, with their values. For a case they replace or add to its SPACE.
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
    kernel: the kernel whose launches the axes are for, if the code has several.
    args: more arguments for pytest, or the script's own.
    """
    case = case_of(case, kernel, args)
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
        note_latest(source.name, case)

        def measure(session: Session, given: Axes, progress: bool = False) -> Sweep:
            planned = session.plan(given, case.probe, refine, case.grids)
            for doubt in session.source.facts.get("doubts", []):
                say(doubt)
            _measure(session, planned, search, refine, again, progress)
            session.rest()
            return Sweep(session.result(), session.path, trust=True, scheduler=scheduler)

        if not source.program or source.program["kind"] != "test":
            return measure(session, given, progress)
        tests = session.tests()
        if not tests:
            raise XnbError("pytest selected no test. Check the names, and arguments such as -k.")
        if len(tests) > 1:
            return Suite(sweep_tests(session, tests, given, measure, progress))
        if tests[0]["problem"]:
            raise XnbError(f"{tests[0]['name']}: {tests[0]['problem']}")
        return measure(session.beside(source_of(tests[0], source)), given, progress)


def _measure(
    session: Session, planned: list[Axes], search: str, refine: str | None, again: bool, show: bool
) -> None:
    name = session.source.name
    if again:
        session.measure_anew()
    resumed = sum(session.is_done(record.config) for record in session.result().records)
    if search == "full":
        configs = [config for plan in planned for config in grid(plan)]
        records, total = session.measure(configs), len(configs)
    else:
        records, total = session.trace_boundary(planned), None
    with Progress(name, total, session.result, show, resumed=resumed) as bar:
        bar.follow(records)
    if refine:
        with Progress(name, None, session.result, show) as bar:
            bar.follow(session.refine(refine))
