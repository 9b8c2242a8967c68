"""Run a batch of generated kernels once, and say which of them raise an alarm."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.engine.parallel import OutOfTime
from xnb.engine.pool.machine import default_jobs
from xnb.findings.known_errors import gist
from xnb.hunting import case_text
from xnb.hunting.causes import ingredients
from xnb.hunting.generate import generate
from xnb.hunting.log import Alarm, Tried, Verdict
from xnb.hunting.operations import Operation
from xnb.hunting.program import INPUT_LENGTH, GeneratedKernel, render
from xnb.isolate.clock import Clock
from xnb.model.axes import Config
from xnb.model.records import Record
from xnb.model.source import Source
from xnb.model.vendors import Vendor
from xnb.stamps import fingerprint
from xnb.targets.target import Target

_STILL_TRIED = 8  # one in so many, since a kernel like one that failed may fail in another way


@dataclass(frozen=True)
class HuntPlan:
    """What every machine of a hunt is told."""

    seed: int
    added: tuple[Operation, ...]
    options: Options
    main_option: tuple[str, tuple[int, ...]] = Vendor.main_option

    def kernel(self, number: int) -> GeneratedKernel:
        program, (option, values) = generate(self.seed, number, self.added), self.main_option
        if option == program.option:
            return program
        configs = tuple(
            {"M": each["M"], "N": each["N"], option: values[(number + at) % len(values)]}
            for at, each in enumerate(program.configs)
        )
        return replace(program, configs=configs, option=option)

    def clock(self, seconds: float) -> Clock:
        return Clock(time.monotonic() + seconds, self.options.jobs or default_jobs())

    def evaluator(self, target: Target) -> Evaluator:
        """Open the emulator if there is one: Intel's CPU runtime fails on many scans."""
        return Evaluator(target.emulated, self.options, many_sources=True)


def screen(
    plan: HuntPlan, numbers: Sequence[int], avoided: list[set[str]], seconds: float, target: Target
) -> list[Tried]:
    """Return the kernels that ran before the deadline.

    Most kernels that have all the ingredients of one of `avoided` are skipped.
    """
    clock = plan.clock(seconds)
    found, programs = [], {}
    for number in numbers:
        program = plan.kernel(number)
        if number % _STILL_TRIED and any(each <= ingredients(program) for each in avoided):
            found.append(_tried(number, program, []))
        else:
            programs[number] = program
    records: dict[int, list[Record]] = {number: [] for number in programs}
    with plan.evaluator(target) as evaluator, contextlib.suppress(OutOfTime):
        for number, record in run_all(evaluator, programs, clock):
            records[number].append(record)
    done = [n for n, program in programs.items() if len(records[n]) == len(program.configs)]
    return found + [_tried(number, programs[number], records[number]) for number in done]


def run_all(
    evaluator: Evaluator, programs: Mapping[int, GeneratedKernel], clock: Clock, repeats: int = 1
) -> Iterator[tuple[int, Record]]:
    """Run each kernel in each of its configurations, and yield the records as they finish."""
    if not programs:
        return
    source = Source("generated", case_text.batch(programs))
    cells = [(number, config) for number, each in programs.items() for config in each.configs]
    clock.call(lambda: evaluator.describe(source, len(cells)))

    def run(cell: tuple[int, Config]) -> Record:
        number, config = cell
        whole = config | {"kernel": number, "n": INPUT_LENGTH}
        record = evaluator.evaluate(source, whole, repeats=repeats).record
        record.config = config
        return record

    # On a device a configuration waits for its turn, while its core could compile another.
    busy = Clock(clock.deadline, clock.jobs * (2 if evaluator.target.abilities.on_device else 1))
    for (number, _), record in busy.each(cells, run):
        yield number, record


def _tried(number: int, program: GeneratedKernel, records: list[Record]) -> Tried:
    records = sorted(records, key=lambda record: program.configs.index(record.config))
    # A limit that the error itself names is no fault.
    odd = [r for r in records if not r.good and r.status != "out_of_resources"]
    alarms = [Alarm(r.config, r.status, reason_of(r), _set_apart(r)) for r in odd]
    alarms.sort(key=lambda alarm: alarm.verdict is not None)
    return Tried(
        kernel=number,
        checksum=fingerprint(render(program.statements, "triton"), program.configs),
        families=sorted({each.operation.family for each in program.parts}),
        statuses=[record.status for record in records],
        alarm=next(iter(alarms), None),
    )


def reason_of(record: Record) -> str:
    """Word a failure with no line and no folder, so that equal reasons merge and can be shared."""
    is_runtimes = record.cause == "cpu_runtime"  # its last line says so, whatever the error
    line = record.message.rpartition("\n")[2] if is_runtimes else gist(record.message)
    return re.sub(r'^In \w+, line \d+, ".*?": |\S*[/\\](?=[\w-]+\.\w)', "", line)[:200]


def _set_apart(record: Record) -> Verdict | None:
    """Give a verdict where the record shows that no examination could accuse the compiler."""
    if record.status == "timeout" or record.cause == "host_memory":
        return "slow"
    if record.cause in ("not_emulated", "cpu_runtime"):
        return "stand-in"
    is_rejected = record.stage == "frontend" and record.status == "compile_error"
    return "refused" if record.status == "invalid" or is_rejected else None
