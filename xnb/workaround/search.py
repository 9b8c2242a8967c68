"""Search for a workaround: try the plainest patches first, and prove each that cures the failure."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence

from xnb.engine.controls import REPEATS
from xnb.engine.evaluate import Evaluator
from xnb.engine.identity import is_out_of_date, require_same_reads, target_as_swept
from xnb.engine.parallel import OutOfTime
from xnb.engine.pool.machine import default_jobs
from xnb.engine.session import Session
from xnb.findings import groups, strays
from xnb.findings.evidence import results_vary
from xnb.findings.groups import Finding
from xnb.findings.markdown import code
from xnb.findings.wording import FAILURES
from xnb.isolate.clock import Clock
from xnb.isolate.passes import compiler_settings
from xnb.isolate.steps import diagnose_group, impatient
from xnb.model.axes import key_of
from xnb.model.errors import XnbError
from xnb.model.faults import KNOWN_FAULTS
from xnb.model.jobs import Setting
from xnb.model.records import Record, Run
from xnb.model.workaround import Change, Proven, Workaround
from xnb.notes import explain_interrupt
from xnb.store import lines
from xnb.views.progress import Bar
from xnb.workaround import known
from xnb.workaround.candidates import Candidates, Focus
from xnb.workaround.code import Patch
from xnb.workaround.proof import Bench, Prover, Rejected
from xnb.workaround.rewrites import GENERAL, SPECIFIC

_Trial = tuple[Patch, Record]  # a patch, and the failure that it is to cure
_MAX_CHANGES = 3  # in one patch
_PAIRED = 5  # so many of the first patches are also tried in pairs, if none works alone
_ALTERNATIVES = 3  # that are proven, where the target can tell their costs apart
_PATIENCE = 16  # patches that are tried after the first that counts, in search of those
_SLOWER = 1.1  # times, from which a patch loses to a less plain one


def find_workaround(session: Session, seconds: float, progress: bool) -> None:
    """Search for a patch that cures all the sweep's failures, and store what is found."""
    clock = Clock(time.monotonic() + seconds, session.options.jobs or default_jobs())
    run = session.result()
    require_same_reads(run)
    if is_out_of_date(run):
        raise XnbError(f"{run.name} has changed since this sweep. Sweep it again first.")
    with Bar(f"Diagnosing {run.name}", None, "configurations", progress) as bar:
        for finding in groups.find(run):
            if finding.blame != "resources":  # there the error says it all, and builds are slow
                diagnose_group(session, finding.basis.group, clock.share(0.5), bar)
        if not groups.find(run):  # a stray read may be all that is wrong
            bar.follow(session.diagnose(run, strays.to_search(run)))
    findings = groups.find(session.result())
    result = Workaround(found=[], tried={}, note=_why_not(session.result(), findings))
    try:
        if not result["note"]:
            with (
                Bar(f"Trying changes to {run.name}", None, "tried", progress) as bar,
                bench_for(session, findings[0].basis.group) as bench,
            ):
                for finding in findings:
                    _recognise_finding(session, bench, finding, clock)
                bar.follow(_Search(session, bench, result, clock).steps())
            if not (result["found"] or result["tried"]):
                result["note"] = "No launch was found whose kernel has a source to change."
    except OutOfTime:
        result["note"] = "The time ran out. Allow more with `--seconds`."
    except KeyboardInterrupt as interrupt:
        result["note"] = "The search was interrupted."
        explain_interrupt(interrupt, "Interrupted. The best workaround so far is kept.")
        raise
    finally:
        result["found"].sort(key=_rank)
        earlier = session.result().workaround
        if result["found"] or (any(result.values()) and not (earlier and earlier["found"])):
            session.keep(lines.workaround_line(run, result))


def _why_not(run: Run, findings: groups.Findings) -> str:
    """Say why nothing may be tried. A patch must never hide a bug of the kernel."""
    if not findings:
        return "No configuration fails, so no workaround is needed."
    if "compile_only" in run.header["case"]:
        return "This case holds IR, so it has no source to patch."
    for finding in findings:
        is_crash = finding.blame == "unknown" and finding.basis.group[0].phase == "compile"
        if finding.blame in ("compiler", "resources") or is_crash:
            continue
        if finding.blame == "unknown":
            return "The cause is not known, so a patch could hide a bug of the kernel."
        whose = "rounding" if finding.blame == "precision" else "the kernel itself"
        where = f" Look at line {finding.line} of {code(finding.file)}." if finding.line else ""
        return f"The cause is {whose}, and not the compiler.{where}"
    return ""


def _rank(found: Proven) -> tuple[float, float]:
    """Rank by time and then by spills, in steps. Among equals the plainest stays first."""
    cost = found["cost"]
    slowness = math.log(cost.get("run_ms", 1) / found["baseline"].get("run_ms", 1), _SLOWER)
    return math.floor(max(slowness, 0)), int(cost.get("spill_bytes", 0)).bit_length()


@contextlib.contextmanager
def bench_for(session: Session, group: list[Record]) -> Iterator[Bench]:
    run, failure = session.result(), group[0]
    target = target_as_swept(run, failure.config, install=True)
    varies = any(results_vary(each, run.controls.get(key_of(each.config))) for each in group)
    judged = (record for record in run.records if record.status != "invalid")
    options = impatient(session.options, max(judged, key=lambda r: r.metrics.get("cell_s", 0)))
    with (
        Evaluator(target, options, many_sources=True) as evaluator,
        evaluator.temporary_folder() as folder,
    ):
        yield Bench(evaluator, run.source, folder, REPEATS if varies else 1)


def recognise_findings(session: Session) -> Iterator[None]:
    """Store which known fault each fault of the compiler is like, and yield after each."""
    clock = Clock(math.inf, jobs=1)
    for finding in known.unrecognised(session.result()):
        with bench_for(session, finding.basis.group) as bench:
            _recognise_finding(session, bench, finding, clock)
        yield


def _recognise_finding(session: Session, bench: Bench, finding: Finding, clock: Clock) -> None:
    failure = finding.basis.group[0]
    focus = Focus(failure.config, finding.kernel, finding.line)
    name = known.recognise(bench, failure, focus, clock)
    found = session.result().controls.get(key_of(failure.config))
    if found is not None:
        session.keep_controls(failure.config, found | {"known": name or ""})


class _Search:
    def __init__(self, session: Session, bench: Bench, result: Workaround, clock: Clock) -> None:
        self._bench, self._result, self._clock = bench, result, clock
        run = session.result()
        self._findings = groups.find(run)
        self._run = run = run.on_triton(run.triton_of(self._findings[0].smallest))
        self._prover = Prover(bench, run, clock)
        self._seen: set[tuple[object, ...]] = set()
        self._settings: list[Setting] | None = None

    def steps(self) -> Iterator[None]:
        """Try patches in turn from each line of search, and yield after each."""
        failure, found = self._findings[0].basis.group[0], self._result["found"]
        has_costs = self._run.abilities.on_device or "spill_bytes" in failure.metrics
        lines_of_search = deque([self._first_line(failure)])
        patience = _PATIENCE if has_costs or failure.status == "out_of_resources" else 0
        while lines_of_search and len(found) < _ALTERNATIVES and (patience > 0 or not found):
            line = lines_of_search.popleft()
            if batch := list(itertools.islice(line, self._clock.jobs)):
                lines_of_search.append(line)
            list(self._clock.each(batch, lambda each: self._try(*each)))
            for patch, record in batch:
                if patience > 0 or not found:
                    lines_of_search.extendleft(self._judge(patch, record))
                patience -= bool(found)
                yield

    def _judge(self, patch: Patch, failure: Record) -> list[Iterator[_Trial]]:
        """Note what comes of a patch. One that leaves another failure opens a line of search."""
        record = self._try(patch, failure)
        if not record.good:
            self._result["tried"][patch.name] = FAILURES.get(record.status, "It cannot run").lower()
            return []
        if self._has_one_like(patch):
            return []
        try:
            self._result["found"].append(self._prover.prove(self._commented(patch), failure))
        except Rejected as why:
            self._result["tried"][patch.name] = str(why)
            if (left := why.record) and left.failed and len(patch.changes) < _MAX_CHANGES:
                self._clock.call(lambda: self._bench.find_launches(left))
                return [self._offers(patch, left)]
        return []

    def _has_one_like(self, patch: Patch) -> bool:
        return any(_kind(each["changes"]) == _kind(patch.changes) for each in self._result["found"])

    def _try(self, patch: Patch, failure: Record) -> Record:
        return self._bench.run(self._commented(patch), failure.config)

    def _commented(self, patch: Patch) -> Patch:
        return self._bench.code.with_comment(patch, self._comment())

    def _comment(self) -> str:
        finding, triton = self._findings[0], self._run.environment.get("triton")
        if finding.blame == "resources":
            return "Works around a limit of the GPU: without this, the kernel does not fit."
        fault = KNOWN_FAULTS.get(finding.known or "")
        fault = fault or f"without this, {FAILURES[finding.status].lower()}"
        is_injected = self._run.header["target"]["inject"]
        whose = "that xnb simulated" if is_injected else f"of Triton {triton}"
        return f"Works around a fault {whose}: {fault}."

    def _first_line(self, failure: Record) -> Iterator[_Trial]:
        """Offer single changes, and then pairs of the first few."""
        first = []
        for trial in self._offers(Patch(), failure):
            first.append(trial[0])
            yield trial
        for patch in first[:_PAIRED]:
            yield from itertools.islice(self._offers(patch, failure), _PAIRED)

    def _offers(self, patch: Patch, failure: Record) -> Iterator[_Trial]:
        for each in self._patches(patch, failure):
            key = (*each.texts.items(), key_of(failure.config))
            if key not in self._seen and not self._has_one_like(each):
                self._seen.add(key)
                yield each, failure

    def _patches(self, patch: Patch, failure: Record) -> Iterator[Patch]:
        alike = (f for f in self._findings if failure.config in [r.config for r in f.basis.group])
        finding = next(alike, self._findings[0])
        focus = Focus(failure.config, failure.kernel or finding.kernel, finding.line)
        offer, main = Candidates(self._bench.code, patch, focus), self._run.abilities.main_option
        if failure.status == "out_of_resources":  # a rewrite seldom makes a kernel fit
            in_turn = itertools.zip_longest(offer.limits(), offer.options(main, []))
            yield from filter(None, itertools.chain.from_iterable(in_turn))
            if self._result["found"]:
                return
        yield from (cure for name, cure in known.cures(offer, failure) if name == finding.known)
        yield from offer.rewrites(SPECIFIC)
        yield from offer.rewrites(GENERAL)
        if self._settings is None:
            work = functools.partial(compiler_settings, self._bench.evaluator, self._run.source)
            self._settings = self._clock.call(lambda: work(failure.config))
        yield from offer.options(main, self._settings)
        yield from offer.limits()
        yield from offer.switches(self._settings)


def _kind(changes: Sequence[Change]) -> list[str]:
    """Return what patches share that differ only in their numbers and places."""
    return [re.sub(r", in \d+ places|[\d,]+", "", change["what"]) for change in changes]
