"""xnb.sweep: from a case and its axes to a Sweep."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any, TypeVar

from xnb.api.results import Sweep
from xnb.api.suite import Suite
from xnb.cases.case import MAX_BYTES
from xnb.cases.programs import Subject, case_of
from xnb.cluster.machines import reach
from xnb.engine.identity import note_latest
from xnb.engine.options import DEFAULT_TIMEOUT_S, Options
from xnb.engine.session import Session
from xnb.files import StrPath, read_text
from xnb.model.axes import Axes, check_size, clean_axes, clean_values, grid, ordered
from xnb.model.errors import ClusterError, XnbError
from xnb.model.program import Program, Test
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS
from xnb.notes import brief_interrupt, say
from xnb.stamps import fingerprint
from xnb.store.join import join
from xnb.targets import catalog
from xnb.targets.catalog import INTEL_GPUS
from xnb.views.progress import Bar, Progress

if TYPE_CHECKING:
    from distributed import Client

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


def build_everywhere(
    case: Subject,
    *,
    diagnose: bool = False,
    progress: bool = True,
    out: StrPath | None = None,
    **how: Any,
) -> Sweep:
    """One sweep with the axis `target`. `how` is for xnb.sweep.

    A joined sweep cannot be diagnosed, so `diagnose` does that for each GPU first.
    """
    runs, problems = [], {}
    for target in (f"intel-{gpu}" for gpu in INTEL_GPUS):
        try:
            result = sweep(case, target=target, progress=progress, out=out, **how)
        except ClusterError:
            raise
        except XnbError as error:  # an older ocloc does not know every GPU
            problems[target] = error
            continue
        if not isinstance(result, Sweep):
            raise XnbError("Building for every GPU takes one test function. Name it, or one GPU.")
        runs.append((result.diagnose(progress=progress) if diagnose else result).run)
    if not runs:
        raise next(iter(problems.values()))
    for target, problem in problems.items():
        say(f"{target} was left out. {problem}")
    joined = Sweep(join(runs), trust=True)
    if out is not None:  # after its parts, so that the file opens on it
        from xnb.export.scrub import save_scrubbed

        save_scrubbed(joined.run, out, again=True)
    return joined
