"""xnb.hunt: open the folder, and drive the hunt until the time is up."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from xnb.api.options import takes_options
from xnb.cluster.machines import reach
from xnb.cluster.on_worker import differences
from xnb.engine.options import Options
from xnb.export.folder import check_folder
from xnb.files import StrPath, user_path
from xnb.hunting import log
from xnb.hunting.driver import Driver
from xnb.hunting.generate import check_operation
from xnb.hunting.machines import Machines
from xnb.hunting.operations import OPERATIONS, Operation
from xnb.hunting.program import render
from xnb.hunting.result import Hunt, tally
from xnb.hunting.screen import HuntPlan
from xnb.isolate.clock import Clock
from xnb.model.errors import XnbError
from xnb.notes import explain_interrupt, notebook_kernel, say
from xnb.stamps import fingerprint
from xnb.targets.target import Target
from xnb.views.progress import Bar

if TYPE_CHECKING:
    from distributed import Client


@takes_options(out="the folder for the log and for each fault")
def hunt(
    target: str = "auto",
    *,
    seconds: float = 600,
    seed: int = 0,
    out: StrPath = "hunt",
    kernels: int | None = None,
    operations: Iterable[Operation] = (),
    timeout: float = 30,
    jobs: int | None = None,
    memory_gb: float | None = None,
    python: StrPath | None = None,
    triton: str | None = None,
    inject: str | None = None,
    scheduler: str | Client | None = None,
    progress: bool = True,
) -> Hunt:
    """Generate kernels, and return the distinct faults that they show. The same call goes on."""
    check_folder(out)
    added = tuple(operations) if isinstance(operations, Iterable) else (operations,)
    for operation in added:
        check_operation(operation)
    folder = user_path(out)
    how = {"python": python, "triton": triton, "inject": inject, "fallback": "intel-cpu"}
    with log.opened(folder) as found, reach(scheduler, target, **how) as (ready, cluster):
        clock = Clock(time.monotonic() + seconds, jobs=1)
        try:
            with Machines(ready, cluster, jobs) as machines:
                options = Options(timeout, machines.jobs, memory_gb=memory_gb)
                plan = HuntPlan(seed, added, options, ready.abilities.main_option)
                _start(found, plan, ready)
                _follow(Driver(plan, found, clock, kernels), machines, found, progress)
        except KeyboardInterrupt as interrupt:
            line = f"Interrupted. {folder} has {tally(found)}, and the same call goes on."
            explain_interrupt(interrupt, line)
            if notebook_kernel() is None:
                say(line)
            raise
    return Hunt(folder)


def _start(found: log.HuntLog, plan: HuntPlan, target: Target) -> None:
    samples = [plan.kernel(number) for number in range(5)]
    texts = [(render(each.statements, "triton"), each.configs) for each in samples]
    start = log.HuntStart(
        seed=plan.seed,
        generator=fingerprint(repr([*OPERATIONS, *plan.added]), texts),
        target=target.name,
        inject=target.inject,
        summary=target.header()["summary"],
        environment=target.facts_that_took_part(),
    )
    if found.start is None:
        found.add(start)
        return
    changed = differences(_facts(start), _facts(found.start))
    if not changed and start.generator != found.start.generator:
        changed = "the table of operations has changed"
    if changed:
        raise XnbError(f"{found.path.parent} holds another hunt: {changed}. Name another folder.")


def _facts(start: log.HuntStart) -> dict[str, str]:
    own = {"seed": str(start.seed), "target": start.target, "inject": start.inject or "none"}
    return own | start.environment


def _follow(driver: Driver, machines: Machines, found: log.HuntLog, progress: bool) -> None:
    told = len(found.faults)
    with Bar("Hunting", None, "kernels", progress, found.kernels) as bar:
        for _ in driver.steps(machines):
            bar.step(tally(found).partition(", ")[2], found.kernels)
            for outcome in found.faults[told:]:
                told += 1
                if progress and outcome.finding:
                    say(f"kernel {outcome.kernel} shows a fault: {outcome.finding.case}")
