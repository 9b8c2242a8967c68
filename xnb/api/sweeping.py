"""xnb.sweep: from a case and its axes to a Sweep."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from xnb.api.options import takes_options
from xnb.api.results import Sweep
from xnb.api.suite import Suite
from xnb.capturing.capture import check_grid
from xnb.cases.case import MAX_BYTES
from xnb.cases.programs import Subject, case_of, with_program
from xnb.cluster.machines import reach
from xnb.engine.identity import note_latest
from xnb.engine.options import DEFAULT_TIMEOUT_S, Options
from xnb.engine.parallel import as_finished
from xnb.engine.session import Session
from xnb.files import StrPath, read_text
from xnb.model.axes import Axes, check_size, clean_axes, clean_values, ordered
from xnb.model.axes import grid as configs_of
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
EVERY_INTEL_GPU = "intel-gpus"
_MAX_TESTS_AT_ONCE = 8


@brief_interrupt()
@takes_options(
    axes="names in the code, each with the values to try. They replace or add to a case's SPACE",
    out="the results file, which gets each configuration as it finishes",
    triton="the Triton to use: a version, latest or a wheel's path. Several are compared",
)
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
    diagnose: bool = False,
    triton: StrPath | Iterable[StrPath] | None = None,
    scheduler: str | Client | None = None,
    kernel: str | None = None,
    grid: str | None = None,
    args: Sequence[str] = (),
) -> Any:
    """Run some code at every combination of the axes, and return a Sweep. The same call resumes.

    case: a script, a function, a case, or pytest's files, folders and node ids. Several test
        functions give a Suite.
    args: more arguments for pytest, or the script's own.
    """
    if target == EVERY_INTEL_GPU:
        return build_everywhere(**{k: v for k, v in locals().items() if k != "target"})
    case = case_of(case, kernel, args)
    if grid:
        check_grid(grid)
        if not case.read().program:
            raise XnbError("grid= is for a script or tests. A case's launch decides that itself.")
        case = with_program(case, {"grid": grid})
    source = case.read()
    given = clean_axes({} if axes is None else axes)
    wanted = [] if triton is None else clean_values(TRITON_AXIS, triton)
    if wanted and TRITON_AXIS in given:
        raise XnbError("triton is given both as an option and as an axis. Keep one of them.")
    if len(wanted) > 1:
        given[TRITON_AXIS] = wanted
    check_size(given)
    fallback = (case.probe or {}).get("fallback", catalog.DEFAULT_FALLBACK)
    versions = [str(version) for version in given.get(TRITON_AXIS, wanted)]
    first = versions[0] if versions else None

    def measure(session: Session, given: Axes, progress: bool) -> Sweep:
        planned = session.plan(given, case.probe, refine, case.grids)
        for doubt in session.source.facts.get("doubts", []):
            say(doubt)
        if again:
            session.measure_anew()
        name = session.source.name
        resumed = sum(session.is_done(record.config) for record in session.result().records)
        if search == "full":
            configs = [config for plan in planned for config in configs_of(plan)]
            records, total = session.measure(configs), len(configs)
        else:
            records, total = session.trace_boundary(planned), None
        with Progress(name, total, session.result, progress, resumed=resumed) as bar:
            bar.follow(records)
        if refine:
            with Progress(name, None, session.result, progress) as bar:
                bar.follow(session.refine(refine))
        return Sweep(session.result(), session.path, trust=True, scheduler=scheduler)

    with reach(
        scheduler, target, python=python, inject=inject, fallback=fallback, triton=first
    ) as (ready, cluster):
        tritons = []
        if TRITON_AXIS in given:
            # All are installed first, so that a bad one stops nothing half way.
            here = functools.partial(catalog.with_triton, ready)
            others = map(cluster.with_triton if cluster else here, versions[1:])
            tritons = [str(each.triton) for each in [ready, *others]]
            given[TRITON_AXIS] = ordered(tritons)
        options = Options(timeout, jobs, repeats, memory_gb)
        with Session(source, ready, options, out, tritons, cluster) as session:
            note_latest(source.name, case)
            if source.facts["kind"] == "test":
                result = _sweep_tests(session, given, measure, progress)
            else:
                result = measure(session, given, progress)
    return result.diagnose(progress=progress) if diagnose else result


def _sweep_tests(
    whole: Session, given: Axes, measure: Callable[[Session, Axes, bool], Sweep], progress: bool
) -> Sweep | Suite:
    """Sweep each test that pytest collects.

    An axis that a test lacks is left out there. One that all tests lack is an error.
    """
    tests = whole.tests()
    if not tests:
        raise XnbError("pytest selected no test. Check the names, and arguments such as -k.")
    if len(tests) == 1 and tests[0]["problem"]:
        raise XnbError(f"{tests[0]['name']}: {tests[0]['problem']}")
    sessions = {whole.beside(_source_of(test, whole.source)): test for test in tests}
    if len(tests) == 1:
        return measure(next(iter(sessions)), given, progress)

    def for_each(
        title: str, chosen: list[Session], work: Callable[[Session], Result]
    ) -> dict[Session, Result]:
        done = {}
        at_once = min(whole.jobs_at_once, _MAX_TESTS_AT_ONCE)
        with Bar(title, len(chosen), "tests", progress) as bar:
            for session, result in as_finished(chosen, work, at_once):
                done[session] = result
                bar.step()
        return {session: done[session] for session in chosen}

    def unknown_names(session: Session) -> dict[str, str]:
        """Return the names that the test lacks, each with the message that says so."""
        try:
            if problem := sessions[session]["problem"]:
                raise XnbError(problem)
            return session.learn(given)["case"].get("unknown", {})
        except ClusterError:
            raise
        except XnbError as error:  # it costs one row
            session.give_up(given, str(error))
            return {}

    def measure_test(session: Session) -> Sweep:
        known = {name: values for name, values in given.items() if name not in unknown[session]}
        return measure(session, known, False)

    unknown = for_each("Reading tests", list(sessions), unknown_names)
    working = [each for session, each in unknown.items() if not session.has_given_up]
    for name in ("kernel", *given):
        if working and all(name in each for each in working):
            raise XnbError(max((each[name] for each in working), key=len))
    chosen = [session for session in sessions if "kernel" not in unknown[session]]
    return Suite(list(for_each("Sweeping tests", chosen, measure_test).values()))


def _source_of(test: Test, whole: Source) -> Source:
    kept: Any = {name: value for name, value in whole.facts.items() if name != "nodes"}
    path = whole.folder() / test["path"]
    program = kept | Program(kind="test", file=path.name, test=test["test"])
    program["selected"] = fingerprint(test["parameters"], test["problem"])
    text = read_text(path, what="test file", limit=MAX_BYTES) if path.is_file() else ""
    return Source(test["name"], text, str(path), program)


def build_everywhere(
    case: Subject,
    *,
    diagnose: bool = False,
    progress: bool = True,
    out: StrPath | None = None,
    **how: Any,
) -> Sweep:
    """Build for each Intel GPU, and return one sweep with the axis `target`. `how` is for xnb.sweep.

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
