"""Diagnose one configuration: its controls, its first wrong launch, and its first wrong line."""

from __future__ import annotations

import itertools
from dataclasses import replace

from xnb.engine import controls
from xnb.engine.evaluate import Evaluator
from xnb.engine.launches import Recorded, Suspect
from xnb.findings import blame
from xnb.findings.groups import group_failures
from xnb.findings.signature import WRONG_VALUES, corrupts_values
from xnb.model.axes import Config, key_of
from xnb.model.controls import Blame, Controls
from xnb.model.launches import FIRST_WRONG_LAUNCH, WrongLaunch
from xnb.model.records import Record, Run
from xnb.store.lines import lines_of

_MAX_LOCATED = 48
_LARGE = 1 << 19  # elements of a tensor
_MAX_SUSPECTS = 4  # launches that differ. Rounding can make the first few do so


def to_locate(run: Run) -> list[Config]:
    """Return the wrong results that any of several kernels may have caused."""
    if "probe" in run.header or not (run.abilities.compiles or run.header["target"]["inject"]):
        return []
    wrong = [r for group in group_failures(run) for r in group if r.status in WRONG_VALUES]
    unknown = [record for record in wrong if record.has_several_kernels and not record.kernel]
    done = sum(FIRST_WRONG_LAUNCH in record.metrics for record in run.cells.values())
    missing = [record.config for record in unknown if FIRST_WRONG_LAUNCH not in record.metrics]
    return missing[: max(0, _MAX_LOCATED - done)]


def locate(evaluator: Evaluator, run: Run, config: Config) -> Record:
    """Return the record of a wrong result, with its first wrong launch added."""
    record = run.cells[key_of(config)]
    with evaluator.temporary_folder() as folder:
        suspect = next(Recorded(evaluator, run.source, record.config, folder).suspects(), None)
    metrics = record.metrics | {FIRST_WRONG_LAUNCH: suspect.facts["number"] if suspect else 0}
    if suspect is None:
        return replace(record, metrics=metrics)
    lanes = record.lanes or (suspect.replayed.lanes if suspect.replayed else [])
    return replace(record, kernel=suspect.facts["kernel"], lanes=lanes, metrics=metrics)


def diagnose(evaluator: Evaluator, run: Run, config: Config) -> Controls:
    """Run the controls. For a program or a compiler's fault, find the first wrong launch too."""
    record = run.cells[key_of(config)]
    if run.program and record.failed and record.status != "timeout":
        with evaluator.temporary_folder() as folder:
            return _of_program(evaluator, run, record, folder)
    found = controls.run_controls(evaluator, run, config)
    is_wrong = record.status in WRONG_VALUES and not record.stray
    is_example = is_wrong and any(group[0] is record for group in group_failures(run))
    if is_example and controls.points_to_compiler(run, record, found):
        with evaluator.temporary_folder() as folder:
            if suspect := next(Recorded(evaluator, run.source, config, folder).suspects(), None):
                launch: WrongLaunch = {**suspect.facts, "record": suspect.alone().record.to_json()}
                found["launch"] = _with_line(launch, suspect)
    return found


def _with_line(launch: WrongLaunch, suspect: Suspect) -> WrongLaunch:
    line = suspect.first_wrong_line()
    return launch | {"line": line} if line else launch


def _of_program(evaluator: Evaluator, run: Run, record: Record, folder: str) -> Controls:
    recorded = Recorded(evaluator, run.source, record.config, folder)
    whole = controls.ControlRunner(evaluator, run, record, folder)
    launch, culprit = None, None
    for suspect in itertools.islice(recorded.suspects(), _MAX_SUSPECTS):
        examined, its_own = _examined(suspect)
        if launch is None or its_own != "precision":
            launch, culprit = examined, its_own
        if its_own != "precision":
            break
    # What the source means decides nothing where the compiler's error is all that is wrong.
    needs_meaning = corrupts_values(record.status, record.cause) or launch is None
    traced = controls.NOT_RUN
    if needs_meaning or record.stray:
        traced = whole.traced("plain" if culprit == "compiler" else "traced")
    found: Controls = {"interpreter": traced, "repeats": controls.control_of(recorded.record)}
    if launch:
        found["launch"] = launch
    if recorded.compared:
        found["compared"] = recorded.compared
    if culprit in (None, "precision") and controls.ran_in_bounds(traced):
        found |= whole.of_source(traced)
    place = blame.judge(run, record, found).place
    kernels = {facts["kernel"]: facts for facts in recorded.launches()}
    if not launch and place and (facts := kernels.get(place.get("kernel", ""))):
        found["kernel"] = facts
    elif not launch and len(kernels) == 1:
        (found["kernel"],) = kernels.values()
    return found


def _examined(suspect: Suspect) -> tuple[WrongLaunch, Blame | None]:
    """Diagnose a launch by itself. Return what was found, and the blame if it still fails."""
    done = suspect.alone()
    launch: WrongLaunch = {**suspect.facts, "record": done.record.to_json()}
    if not done.record.failed:
        return launch, None
    name, portable = suspect.facts["kernel"].strip("_"), None
    culprit: Blame
    if suspect.facts["size"] > _LARGE:  # the controls take minutes on it, and a second on a cut
        portable = suspect.portable(done.record, "compiler", name, only_cut=True)
    if portable:
        run, culprit = portable.run, "compiler"
    else:
        run, culprit = controls.diagnosed(suspect.evaluator, suspect.source, [done])
    if found := next(iter(run.controls.values()), None):
        launch["controls"] = dict(found)
    if culprit == "compiler":
        launch = _with_line(launch, suspect)
    if culprit != "precision" and not portable:
        portable = suspect.portable(done.record, culprit, name)
    if portable:
        launch |= {"case": list(map(dict, lines_of(portable.run))), "lines": portable.lines}
        launch |= {"failing": portable.failing, "passing": portable.passing}
    return launch, culprit
