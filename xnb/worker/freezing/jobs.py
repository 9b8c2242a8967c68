"""Do the jobs on frozen launches. Except in a replay, the runner's case is such a launch."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from xnb.model.jobs import Answer, FrozenJob, Job, ReplayJob
from xnb.model.launches import frozen_source
from xnb.worker import tensors
from xnb.worker.freezing import watching
from xnb.worker.freezing.frozen import Frozen, outputs_of
from xnb.worker.freezing.sketches import sketches
from xnb.worker.hook.recorder import compilable, layers
from xnb.worker.loaded_case import LoadedCase
from xnb.worker.tiles.flow import KernelFlow

if TYPE_CHECKING:
    from xnb.worker.runner import Runner


def do(runner: Runner, job: Job) -> Answer:
    if isinstance(job, ReplayJob):
        return _replay(runner, job)
    assert isinstance(job, FrozenJob)
    frozen, namespace = runner.case.module.FROZEN, vars(runner.case.module)
    if job.step == "sketches":
        given = {k: namespace[v] for k, v in frozen.arguments.items() if layers(namespace.get(v))}
        flow = KernelFlow(compilable(namespace[frozen.alias]), given)
        return Answer("pass", found=list(sketches(frozen, flow)))
    return (_expect if job.step == "expect" else _watch)(runner, frozen, job)


def _replay(runner: Runner, job: ReplayJob) -> Answer:
    """Compare each recorded launch with this interpreter. `found` numbers the first that differs."""
    folder = Path(job.folder)
    numbers = sorted(int(file.stem) for file in folder.glob("*.before"))
    left_out = [file.read_text("utf-8") for file in sorted(folder.glob("*.skipped"))]
    for number in (each for each in numbers if each > job.after):
        file = folder / f"{number}.before"
        if not file.with_suffix(".after").exists():  # the code caught its error
            continue
        runner.case = LoadedCase(frozen_source(file))
        frozen = runner.case.module.FROZEN
        try:
            want, _ = runner.launch(runner.make_inputs({"n": 0}), {"n": 0})
        except Exception as error:
            if runner.watch.stray:
                return Answer("wrong", found=number)
            left_out.append(f"{frozen.name}: the interpreter raised {str(error)[:200]}")
            continue
        got = outputs_of(torch.load(file.with_suffix(".after"), weights_only=False))
        answer = runner.judge(got, want, frozen.numbers, {}) if want else Answer("pass")
        if answer.status == "wrong":
            answer.kernel, answer.found = frozen.name, number
            return answer
    if left_out or not numbers:
        return Answer("invalid", message=next(iter(left_out), "no launch could be frozen"))
    return Answer("pass")


def _expect(runner: Runner, frozen: Frozen, job: FrozenJob) -> Answer:
    from xnb.worker.backends.interpreter.values import expect  # only the interpreter imports it

    def launch() -> Any:
        return runner.launch(runner.make_inputs(job.config), job.config)[0]

    sizes = torch.load(Path(job.kept, "wrong"), weights_only=False)
    wrong = {name: lanes for name, (lanes, _) in sizes.items()}
    expected = expect(runner.backend, frozen, vars(runner.case.module), launch, wrong)
    torch.save(expected, Path(job.kept, "expected"))
    sites = list(dict.fromkeys(visit.site for visit in expected.visits))
    places = [watching.place_at(frozen, line) for line, _ in sites]
    found = {"sites": sites, "places": places, "store": expected.store}
    return Answer("pass", found=found | {"is_whole": expected.is_whole})


def _watch(runner: Runner, frozen: Frozen, job: FrozenJob) -> Answer:
    """Launch with a log. If the kernel still fails, `found` is its first wrong value."""
    expected = torch.load(Path(job.kept, "expected"), weights_only=False)
    log = watching.ValueLog(expected, job.sites, runner.backend.device)
    namespace = dict(vars(runner.case.module))
    log.define(frozen, namespace)
    options = {name: value for name, value in job.config.items() if name in frozen.options}
    runner.watch.begin_launch()
    inputs = frozen.inputs(runner.backend.device)
    outputs = frozen.launch(namespace, inputs, xnb_log=log.tensor, **options)
    if not log.still_fails(tensors.named_outputs(outputs), frozen.tol):
        return Answer("pass")
    return Answer("wrong", found=log.first_wrong(frozen))
