"""Find where a finding holds: its rule, how that fared on new cells, and what is left open."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from xnb.findings import edges
from xnb.findings.evidence import results_vary
from xnb.findings.faults import is_for_another_fault
from xnb.findings.markdown import code
from xnb.findings.signature import signature_in, signature_of
from xnb.findings.wording import counted, joined, outcome
from xnb.model.axes import Axes, Config, describe, key_of
from xnb.model.faults import FORM_AXES
from xnb.model.records import Record, Run, Trial
from xnb.model.statuses import GOOD

if TYPE_CHECKING:
    from xnb.findings.rules import Rule

_MAX_EXCEPTIONS = 4


@dataclass
class Scope:
    cells: list[Record]  # those that the rule speaks of
    members: set[int]  # the id() of each record of the finding
    rule: Rule | None = None
    varies: bool = False
    held: list[Trial] = field(default_factory=list)  # new cells that the rule predicted
    broken: list[Trial] = field(default_factory=list)  # and those that no simple rule does
    disproved: tuple[Rule, Trial] | None = None  # what the grid alone suggested

    @property
    def failing(self) -> list[bool]:
        return [id(record) in self.members for record in self.cells]

    @property
    def exceptions(self) -> list[Record]:
        says = self.rule.predicts([r.config for r in self.cells]) if self.rule else self.failing
        return [r for r, fails, said in zip(self.cells, self.failing, says) if fails != said]


def scope_of(run: Run, judged: list[Record], group: list[Record]) -> Scope:
    members = set(map(id, group))
    at_build = edges.fails_at_build(group[0])

    def fitted(cells: list[Record]) -> Scope:
        return Scope(cells, members, _rule_for(Scope(cells, members), [], at_build))

    def penalty(scope: Scope) -> tuple[bool, int, bool]:
        rule = scope.rule
        return rule is None, len(scope.exceptions), rule is not None and len(rule.clauses) > 2

    if any(results_vary(r, run.controls.get(key_of(r.config))) for r in group):
        return Scope(judged, members, varies=True)
    # A cell that ran out of time may yet have passed, or have failed in this way.
    scope = fitted([r for r in judged if r.status != "timeout" or id(r) in members])
    # Another failure can hide this one, so those cells are left out if that gives a better rule.
    unhidden = [record for record in judged if record.good or id(record) in members]
    if any(penalty(scope)) and len(group) < len(unhidden) < len(scope.cells):
        scope = min(scope, fitted(unhidden), key=penalty)
    _weigh_trials(scope, _deciding_trials(run, group[0]), at_build)
    return scope


def _rule_for(scope: Scope, trials: list[Trial], at_build: bool) -> Rule | None:
    from xnb.findings.rules import find_rule  # it loads NumPy, which a green sweep does not need

    configs = [record.config for record in scope.cells] + [each["config"] for each in trials]
    return find_rule(configs, [*scope.failing, *map(_fails, trials)], at_build=at_build)


def _deciding_trials(run: Run, example: Record) -> list[Trial]:
    """Return the trials that fail in this way, or that get past the place where it fails."""
    good = GOOD if edges.fails_at_build(example) else ("pass",)
    signature = signature_of(example)
    return [
        trial
        for trial in run.trials_beside()
        if trial["status"] in good
        or (
            signature_in(trial) == signature
            and not is_for_another_fault(run, trial["config"], example)
        )
    ]


def _fails(trial: Trial) -> bool:
    return trial["status"] not in GOOD


def _weigh_trials(scope: Scope, trials: list[Trial], at_build: bool) -> None:
    """Test the rule in the order of measuring, so that it gets no credit for cells that made it."""
    if scope.rule is None:
        return
    for count, trial in enumerate(trials, 1):
        if _predicts(scope.rule, [trial]):
            scope.held.append(trial)
            continue
        seen = trials[:count]
        rule = _rule_for(scope, seen, at_build)
        exceptions = Scope(scope.cells, scope.members, rule).exceptions
        if rule and _predicts(rule, seen) and len(exceptions) <= len(scope.exceptions):
            scope.disproved = scope.disproved or (scope.rule, trial)
            scope.rule, scope.held, scope.broken = rule, [], []
        else:
            scope.broken.append(trial)
    rivals = tuple(rival for rival in scope.rule.rivals if _predicts(rival, trials))
    scope.rule = replace(scope.rule, rivals=rivals)


def _predicts(rule: Rule, trials: list[Trial]) -> bool:
    return rule.predicts([trial["config"] for trial in trials]) == list(map(_fails, trials))


def other_axes(scope: Scope) -> tuple[list[str], list[str]]:
    """Split the axes that the rule leaves out: those that make no difference, and the open ones."""
    if scope.rule is None or scope.exceptions or scope.broken:
        return [], []
    suspects = {axis for rival in scope.rule.rivals for axis in rival.axes}
    failing = [record.config for record in scope.cells if id(record) in scope.members]
    others = [axis for axis in failing[0] if axis not in scope.rule.axes]
    cleared = [axis for axis in others if axis not in suspects and _is_shown(scope, failing, axis)]
    return cleared, [axis for axis in others if axis not in cleared]


def _is_shown(scope: Scope, failing: list[Config], axis: str) -> bool:
    """Return whether each value of the axis fails beside a cell that differs in nothing else."""
    keys = [key_of(config, axis) for config in failing]
    twins = Counter(keys)
    paired = {config[axis] for config, key in zip(failing, keys) if twins[key] > 1}
    return paired == {record.config[axis] for record in scope.cells}


def sentences(scope: Scope, axes: Axes, cleared: list[str], left_open: list[str]) -> list[str]:
    """Say how far the rule can be trusted. To a reader it is "the condition"."""
    if scope.varies:
        return ["The results change from run to run, so which configurations fail may be chance."]
    if scope.rule is None:
        return []
    said, left_open = [], [name for name in left_open if name not in FORM_AXES]
    if scope.exceptions:
        said.append(_exceptions(scope))
    if cleared:
        said.append(f"The tested values of {joined(map(code, cleared))} make no difference.")
    if scope.rule.rivals:
        rivals = joined((code(rival.text) for rival in scope.rule.rivals), " or ")
        said.append(f"The same results also fit the condition {rivals}.")
    if fixed := {name: axes[name][0] for name in left_open if len(axes[name]) == 1}:
        said.append(
            f"The sweep used only {code(describe(fixed))}, so it does not show whether "
            f"{joined(map(code, fixed), ' or ')} matters."
        )
    if varied := [code(name) for name in left_open if name not in fixed]:
        said.append(f"These results do not show whether {joined(varied, ' or ')} matters.")
    return said + _on_trials(scope)


def _exceptions(scope: Scope) -> str:
    exceptions = scope.exceptions
    shown = []
    for record in exceptions[:_MAX_EXCEPTIONS]:
        another_way = " in another way" if record.failed and id(record) not in scope.members else ""
        shown.append(outcome(record.config, record.status) + another_way)
    if len(exceptions) > len(shown):
        shown.append(f"and {len(exceptions) - len(shown):,} more")
    return f"Exceptions to the condition: {'; '.join(shown)}."


def _on_trials(scope: Scope) -> list[str]:
    said = []
    if scope.disproved:
        rule, trial = scope.disproved
        said.append(
            f"The sweep alone suggested {code(rule.text)}, but an extra test showed that "
            f"{outcome(trial['config'], trial['status'])}."
        )
    if scope.broken:
        first = outcome(scope.broken[0]["config"], scope.broken[0]["status"])
        said.append(f"The condition does not hold outside this sweep: {first}.")
    elif scope.held:
        said.append(f"The condition also held for {counted(len(scope.held), 'new configuration')}.")
    elif scope.disproved:
        said.append("The corrected condition was not tested on further configurations.")
    return said
