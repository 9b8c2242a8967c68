"""The simplest rule over the axes that separates failing cells from the others.

A rule is believed if it is shorter, in bits, than a list of the failing cells. Its length is the
cost of its clauses, and of naming its exceptions. A set of cells is an int with a bit for each.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xnb.findings.clauses import Clause, Table, clauses
from xnb.model.axes import Config

_ALL = "every configuration"
_BEAM = 20  # rules of each kind that get a further clause
_JOINT_BITS = {"and": 1.0, "or": 2.5}
_MIXED_BITS = 3  # for `and` and `or` in one rule
_REUSE_BITS = 2  # for an axis in two clauses: that is how a rule bends around a few cells
_INEXACT_BITS = 6  # by which an inexact rule must beat an exact one
_SLACK_BITS = (6, 4, 3)  # by clauses: an exact rule may be longer than the list, for a small grid
_SURPRISE_BITS = 8  # by which an inexact rule must be shorter
_SURPRISE_BITS_AT_BUILD = 2  # a compiler's failures are not noise
_RIVAL_BITS = 3.2  # a rule that fits the same cells, and is at most this much longer, is a rival
_MAX_RIVALS = 3


@dataclass(frozen=True)
class Rule:
    """Clauses, joined from left to right. With none, it is "every configuration"."""

    clauses: tuple[Clause, ...] = ()
    joints: tuple[str, ...] = ()
    rivals: tuple[Rule, ...] = ()  # they say the same of every cell, for another reason

    @property
    def axes(self) -> frozenset[str]:
        return frozenset(axis for clause in self.clauses for axis in clause.axes)

    @property
    def subjects(self) -> frozenset[str]:
        return frozenset(clause.subject for clause in self.clauses)

    @property
    def text(self) -> str:
        """A Python expression over the axes."""
        texts = [clause.text for clause in self.clauses]
        if len(set(self.joints)) > 1:
            inner, outer = self.joints
            return f"({texts[0]} {inner} {texts[1]}) {outer} {texts[2]}"
        return f" {self.joints[0]} ".join(texts) if self.joints else "".join(texts) or _ALL

    @property
    def has_remainder(self) -> bool:
        return any(clause.operation == "%" for clause in self.clauses)

    def moves_with_n(self, tile: str) -> bool:
        """Whether another n could fail with a small tile: by a remainder, or by being too small."""
        return self.has_remainder or any(
            clause.axes == {"n", tile} and clause.operation in ("*", "/", "<", "<=", "==", "!=")
            for clause in self.clauses
        )

    def predicts(self, configs: Sequence[Config]) -> list[bool]:
        """For each configuration, whether the rule says that it fails."""
        if not (configs and self.clauses):
            return [True] * len(configs)
        table = Table(configs)
        says = self.clauses[0].holds(table)
        for joint, clause in zip(self.joints, self.clauses[1:]):
            says = says & clause.holds(table) if joint == "and" else says | clause.holds(table)
        return list(says.tolist())


@dataclass(frozen=True)
class _Fit:
    rule: Rule
    cells: int
    cost: float  # of the clauses
    length: float  # with the exceptions


def find_rule(
    configs: Sequence[Config], failing: Sequence[bool], *, at_build: bool = False
) -> Rule | None:
    """The shortest rule that can be believed, with its rivals."""
    if all(failing):
        return Rule()
    table = Table(configs)
    search = _RuleSearch(table, np.array(failing, dtype=bool), at_build)
    fits = sorted(search.believable(), key=lambda fit: (fit.length, len(fit.rule.clauses)))
    if not fits:
        return None
    best, chosen = fits[0], [fits[0].rule]
    for fit in fits:
        is_new = not any(rule.subjects <= fit.rule.subjects for rule in chosen)
        # An axis that is named twice can hide the same rule in other words.
        mentions = sum(len(clause.axes) for clause in fit.rule.clauses)
        is_new &= fit.rule.axes != best.rule.axes or mentions == len(fit.rule.axes)
        if is_new and fit.cells == best.cells and fit.length <= best.length + _RIVAL_BITS:
            chosen.append(fit.rule)
    rule, *rivals = (_in_reading_order(rule, list(table.values)) for rule in chosen)
    return dataclasses.replace(rule, rivals=tuple(rivals[:_MAX_RIVALS]))


def _in_reading_order(rule: Rule, axes: list[str]) -> Rule:
    def place(clause: Clause) -> tuple[int, bool, int, bool]:
        is_limit = "<" in clause.text or ">" in clause.text
        return len(clause.axes), is_limit, min(map(axes.index, clause.axes)), "<" in clause.text

    free = 2 if len(set(rule.joints)) > 1 else len(rule.clauses)
    return Rule((*sorted(rule.clauses[:free], key=place), *rule.clauses[free:]), rule.joints)


def _bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


@dataclass(frozen=True)
class _Step:
    """A rule with a gap for one more clause. It covers `base`, and that clause's cells `within`."""

    before: tuple[Clause, ...]
    after: tuple[Clause, ...]
    joints: tuple[str, ...]
    cost: float
    base: int
    within: int


class _RuleSearch:
    """A beam search: the most promising rules of one length are each tried with every clause."""

    def __init__(self, table: Table, fails: np.ndarray, at_build: bool) -> None:
        self.total, self.failures, self.wanted = len(fails), int(fails.sum()), _bits(fails)
        self.everything = (1 << self.total) - 1
        self.surprise = _SURPRISE_BITS_AT_BUILD if at_build else _SURPRISE_BITS
        self.log_factorial = np.cumsum(np.log2(np.arange(self.total + 1).clip(1)))
        self.list_bits = float(self._choose(self.total, self.failures))
        cheapest: dict[tuple[int, str], Clause] = {}
        for clause in sorted(clauses(table, fails, at_build), key=lambda clause: clause.cost):
            cells = _bits(clause.holds(table))
            if 0 < cells < self.everything:
                cheapest.setdefault((cells, clause.subject), clause)
        self.clauses = list(cheapest.values())
        self.cells = {clause: cells for (cells, _), clause in cheapest.items()}
        self.costs = np.array([clause.cost for clause in self.clauses])

    def _count(self, within: int) -> np.ndarray:
        return np.array([(cells & within).bit_count() for cells in self.cells.values()])

    def _choose(self, total: np.ndarray | int, chosen: np.ndarray | int) -> np.ndarray:
        table = self.log_factorial
        return np.asarray(table[total] - table[chosen] - table[total - chosen])

    def believable(self) -> Iterator[_Fit]:
        steps = [_Step((), (), (), 0, 0, self.everything)]
        limit = self.list_bits + _SLACK_BITS[0]
        for slack in _SLACK_BITS:
            if not (steps and self.clauses):
                return
            # Each of these has a row for each step, and a column for each clause.
            cost, covered, hit = np.stack([self._filled(step) for step in steps], axis=1)
            covered, hit = covered.astype(int), hit.astype(int)
            false_alarms, missed = covered - hit, self.failures - hit
            length = (
                cost + self._choose(covered, false_alarms) + 2 * np.log2(1 + false_alarms + missed)
            )
            length += self._choose(self.total - covered, missed)
            exact = false_alarms + missed == 0
            nearly = (4 * missed <= self.failures) & (3 * false_alarms <= covered)
            believed = nearly & (length <= self.list_bits + np.where(exact, slack, -self.surprise))
            length += np.where(exact, 0, _INEXACT_BITS)
            for fit in self._best(steps, cost, length, believed):
                limit = min(limit, fit.length + _RIVAL_BITS)
                yield fit
            # A part of an `and` misses no failure, and a part of an `or` takes in nothing else.
            useful = ~exact & (cost + 2 <= limit) & (hit * self.total > covered * self.failures)
            kinds = (useful, useful & (missed == 0), useful & (false_alarms == 0))
            beam = {
                fit.rule: fit for kind in kinds for fit in self._best(steps, cost, length, kind)
            }
            steps = [step for fit in beam.values() for step in self._steps(fit)]

    def _steps(self, fit: _Fit) -> Iterator[_Step]:
        used, joints = fit.rule.clauses, fit.rule.joints
        ends = {"and": (0, fit.cells), "or": (fit.cells, self.everything & ~fit.cells)}
        for joint in joints[:1] or ends:
            yield _Step(used, (), (*joints, joint), fit.cost + _JOINT_BITS[joint], *ends[joint])
        if len(used) != 2:
            return
        for inner, outer in (used, used[::-1]):  # the new clause shares brackets with `inner`
            near, far = self.cells[inner], self.cells[outer]
            if joints == ("or",):
                joint, base, within = "and", far, near & ~far
            else:
                joint, base, within = "or", far & near, far & ~near
            cost = fit.cost + _JOINT_BITS[joint] + _MIXED_BITS
            yield _Step((inner,), (outer,), (joint, *joints), cost, base, within)

    def _filled(self, step: _Step) -> np.ndarray:
        """With each clause in the gap: the cost, the cells covered, and the failing ones of them."""
        used = Rule(step.before + step.after).axes
        reused = np.array([not used.isdisjoint(clause.axes) for clause in self.clauses])
        cost = step.cost + self.costs + _REUSE_BITS * reused
        added = self._count(step.within)
        cost[(added == 0) | (added == step.within.bit_count())] = math.inf  # a clause is idle
        hit = (step.base & self.wanted).bit_count() + self._count(step.within & self.wanted)
        return np.stack([cost, step.base.bit_count() + added, hit])

    def _best(
        self, steps: list[_Step], cost: np.ndarray, length: np.ndarray, among: np.ndarray
    ) -> Iterator[_Fit]:
        """The shortest few. Near copies of one rule would crowd out the others."""
        places = np.argwhere(among)[np.argsort(length[among], kind="stable")]
        copies: Counter[object] = Counter()
        seen: set[object] = set()
        for row, column in places[: 50 * _BEAM].tolist():
            step, clause = steps[row], self.clauses[column]
            rule = Rule((*step.before, clause, *step.after), step.joints)
            cells = step.base | (step.within & self.cells[clause])
            shape = frozenset((c.subject, ">" in c.text, "<" in c.text) for c in rule.clauses)
            if (shape, cells) in seen or copies[shape] == 2:
                continue
            seen.add((shape, cells))
            copies[shape] += 1
            yield _Fit(rule, cells, cost[row, column], length[row, column])
            if len(seen) == _BEAM:
                return
