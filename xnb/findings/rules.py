"""Find the simplest rule over the axes that separates failing cells from the others.

A rule is believed if it is shorter, in bits, than a list of the failing cells. Its length is the
cost of its clauses, and of naming its exceptions. A set of cells is an int with a bit for each.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xnb.model.axes import (
    ENV_PREFIX,
    Config,
    Value,
    is_int,
    is_number,
    is_pow2,
    is_tile_name,
    ordered,
)

_MAX_VALUES = 24  # for a quantity with more, only the promising ones are tried
_MAX_PRODUCTS = 35  # of each length
_EXACT = 2**53  # whole numbers from here on are rounded as floats
_UNLIKELY = 12  # such as n * BLOCK: only a large grid can make it believable
_WARP_AXES = ("num_warps", "threads_per_warp")
_SIGNS: dict[str, Callable[..., np.ndarray]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


class Table:
    """Configurations as columns, so that a clause is worked out for all of them at once."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self.columns = {name: [config[name] for config in configs] for name in configs[0]}
        self.values = {name: list(dict.fromkeys(each)) for name, each in self.columns.items()}
        self.numbers = {
            name: np.array(self.columns[name], dtype=float)
            for name, values in self.values.items()
            if all(is_number(value) and abs(value) < _EXACT for value in values)
        }

    def among(self, name: str, chosen: Collection[Value]) -> np.ndarray:
        if name in self.numbers:  # this is only quicker
            return np.isin(self.numbers[name], list(filter(is_number, chosen)))
        return np.array([value in chosen for value in self.columns[name]])

    def product(self, over: Sequence[str], under: Sequence[str] = ()) -> np.ndarray:
        above, below = (np.prod([self.numbers[n] for n in side], axis=0) for side in (over, under))
        return np.asarray(above / below)

    def counts(self) -> list[str]:
        """Return the axes that hold sizes or counts."""
        whole = [name for name in self.numbers if all(map(is_int, self.values[name]))]
        return [n for n in whole if self.numbers[n].min() > 0 and not n.startswith(ENV_PREFIX)]


Quantity = Callable[[Table], np.ndarray]


@dataclass(frozen=True, eq=False)
class Clause:
    text: str
    subject: str  # what it looks at: clauses with one subject differ only in detail
    axes: frozenset[str]
    cost: float
    holds: Quantity  # not eval(text), since the names in a results file may be anything
    operation: str = ""  # between its first two terms, such as % or <, unless it is a plain limit


def _clauses(table: Table, fails: np.ndarray, at_build: bool) -> Iterator[Clause]:
    """Yield every clause to try. A compiler (`at_build`) does not see how n relates to the tile."""
    varied = [name for name, values in table.values.items() if len(values) > 1]
    for name in varied:
        yield from _choices(table, name, fails)
        if name in table.numbers:
            yield from _limits(table, name, fails)
    for a, b in itertools.combinations(varied, 2):
        if a not in table.numbers and set(table.values[a]) == set(table.values[b]):
            yield from _same_strings(a, b)
    for a, b in itertools.permutations(table.counts(), 2):
        if a in varied or b in varied:
            yield from _relations(table, a, b, fails, at_build)
    counts = [name for name in table.counts() if name in varied]
    for name in counts:
        if not all(map(is_pow2, table.values[name])) and name not in _WARP_AXES:
            yield from _alignments(name)
    for over, under, cost in _mixes(counts):
        for clause in _mixed_limits(table, over, under, cost, fails):
            yield replace(clause, operation="*" if len(over) > 1 else "/")


def _clause(
    subject: str, axes: Collection[str], quantity: Quantity, sign: str, limit: float, cost: float
) -> Clause:
    number = int(limit) if float(limit).is_integer() else float(limit)
    text = f"{subject} {sign} {number}"
    return Clause(text, subject, frozenset(axes), cost, lambda t: _SIGNS[sign](quantity(t), limit))


def _choices(table: Table, name: str, fails: np.ndarray) -> Iterator[Clause]:
    """Yield single values, and sets of the values that fail most often."""
    values = table.values[name]
    outcomes: dict[Value, list[bool]] = {value: [] for value in values}
    for value, failed in zip(table.columns[name], fails.tolist()):
        outcomes[value].append(failed)
    worst_first = sorted(values, key=lambda value: -sum(outcomes[value]) / len(outcomes[value]))
    ends = worst_first[: _MAX_VALUES // 2] + worst_first[-_MAX_VALUES // 2 :]
    # Numbers have an order, so a limit is more likely than a list. For sizes it is much more so.
    base = 6 if name == "n" else 3 if name in table.numbers else 1
    pick = math.log2(len(values))

    def clause(test: str, chosen: Collection[Value], wanted: bool, cost: float) -> Clause:
        def holds(table: Table) -> np.ndarray:
            return np.asarray(table.among(name, chosen) == wanted)

        return Clause(f"{name} {test}", name, frozenset({name}), cost, holds)

    for value in dict.fromkeys(ends):
        yield clause(f"== {value!r}", {value}, True, base + pick)
        yield clause(f"!= {value!r}", {value}, False, base + pick + 0.5)
    for size in range(2, len(values) - 1):
        inside = size <= max(4, len(values) / 2)
        chosen = set(worst_first[:size] if inside else worst_first[size:])
        if len(chosen) <= 8:
            listed = tuple(value for value in ordered(values) if value in chosen)
            ways = math.log2(math.comb(len(values), size))
            cost = base + 0.5 + (len(chosen) * pick if name in table.numbers else ways)
            yield clause(f"{'in' if inside else 'not in'} {listed!r}", chosen, inside, cost)


def _same_strings(a: str, b: str) -> Iterator[Clause]:
    def same(table: Table) -> np.ndarray:
        return np.array([x == y for x, y in zip(table.columns[a], table.columns[b])])

    yield Clause(f"{a} == {b}", f"{a} / {b}", frozenset({a, b}), 3, same)
    yield Clause(f"{a} != {b}", f"{a} / {b}", frozenset({a, b}), 3, lambda table: ~same(table))


def _cuts(quantity: np.ndarray, fails: np.ndarray) -> Iterator[tuple[float, float, float]]:
    """Yield neighbouring values to cut between, and the bits that it takes to pick that cut."""
    values, rank = np.unique(quantity, return_inverse=True)
    cuts = set(range(1, len(values)))
    if len(cuts) > _MAX_VALUES:
        balance = np.cumsum(np.bincount(rank, np.where(fails, 1, -1)))
        ends = [(rank[side].min(), rank[side].max() + 1) for side in (fails, ~fails)]
        cuts &= {balance.argmin() + 1, balance.argmax() + 1, *ends[0], *ends[1]}
    for cut in sorted(cuts):
        yield float(values[cut - 1]), float(values[cut]), math.log2(len(values) - 1)


def _limits(table: Table, name: str, fails: np.ndarray) -> Iterator[Clause]:
    """Yield limits on one axis. Each names the first failing value, or else the sign."""
    # Large tiles fail, and few warps. A small n that fails is nearly always a tail.
    up, down = {"n": (2, 5), "num_warps": (2, 1.5)}.get(name, (1, 2))
    limit = functools.partial(_clause, name, {name}, lambda table: table.numbers[name])
    for below, above, pick in _cuts(table.numbers[name], fails):
        if below < 0 <= above:
            yield limit(">=", 0, up + pick / 2)
            yield limit("<", 0, 1 + pick / 2)
        else:
            yield limit(">=", above, up + pick)
            yield limit("<=", below, down + pick)


def _relations(table: Table, a: str, b: str, fails: np.ndarray, at_build: bool) -> Iterator[Clause]:
    """Yield comparisons of `a` with `b`, and whether it is a multiple of it."""
    axes, first, second = frozenset({a, b}), table.numbers[a], table.numbers[b]
    size_and_tile = is_tile_name(b) and not is_tile_name(a) and a not in _WARP_AXES
    unseen = 4 if at_build and "n" in axes else 0
    # With one of them fixed, a plain limit on the other says the same, and claims less.
    lengths = len(table.values[a]), len(table.values[b])
    fixed = math.log2(max(lengths)) if min(lengths) == 1 else 0

    def remainder(table: Table) -> np.ndarray:
        return np.asarray(table.numbers[a] % table.numbers[b])

    def compared(sign: str) -> Quantity:
        return lambda table: _SIGNS[sign](table.numbers[a], table.numbers[b])

    has_tail = ((first > second) & (first % second != 0)).any()
    cost = unseen + ((1.5 if a == "n" else 2.5) if size_and_tile else 7)
    cost += 0 if has_tail else max(fixed, 1.6)  # it is then only a < b
    for sign, extra in (("!=", 0), ("==", 2.5 + fixed)):
        yield replace(_clause(f"{a} % {b}", axes, remainder, sign, 0, cost + extra), operation="%")
    if _reading_order(table, a) > _reading_order(table, b):
        return
    related = is_tile_name(a) or is_tile_name(b) or "num_warps" not in axes
    cost = unseen + fixed + (2.5 if size_and_tile else 3.5 if related else 4.5)
    cost += 4 if axes == {"n", "num_warps"} or (fixed and not size_and_tile) else 0
    for sign, extra in {">": 0, "<": 0, ">=": 0.5, "<=": 0.5, "==": 2, "!=": 2}.items():
        yield Clause(f"{a} {sign} {b}", f"{a} / {b}", axes, cost + extra, compared(sign), sign)
    if size_and_tile and not fixed:
        yield from _live_lanes(table, a, b, 2.5 + unseen, fails)


def _reading_order(table: Table, name: str) -> tuple[bool, bool, bool, int]:
    """Put a size before a tile, and a tile before the warps."""
    return name != "n", name in _WARP_AXES, is_tile_name(name), list(table.values).index(name)


def _live_lanes(
    table: Table, size: str, tile: str, cost: float, fails: np.ndarray
) -> Iterator[Clause]:
    """Yield limits on the lanes of a tile that hold data, which are min(size, tile)."""

    def live(table: Table) -> np.ndarray:
        return np.asarray(np.minimum(table.numbers[size], table.numbers[tile]))

    for below, _, pick in _cuts(live(table), fails):
        each_matters = all(
            ((table.numbers[name] > below) != (live(table) > below)).any() for name in (size, tile)
        )
        if each_matters and is_pow2(int(below)):
            clause = _clause(f"min({size}, {tile})", {size, tile}, live, ">", below, cost + pick)
            text = f"{tile} > {below:.0f} and {size} > {below:.0f}"
            yield replace(clause, text=text)


def _alignments(name: str) -> Iterator[Clause]:
    def remainder(modulus: int) -> Quantity:
        return lambda table: table.numbers[name] % modulus

    for modulus in (2**k for k in range(1, 18)):
        cost = 3 if modulus == 16 else 4.5  # Triton compiles another kernel for a multiple of 16
        cost += 0 if name == "n" else 1.5
        for sign, bits in (("!=", cost), ("==", cost + 2.5)):
            clause = _clause(f"{name} % {modulus}", {name}, remainder(modulus), sign, 0, bits)
            yield replace(clause, subject=f"{name} %", operation="%")


def _mixes(counts: list[str]) -> Iterator[tuple[Sequence[str], Sequence[str], float]]:
    """Yield products and ratios: the axes above the line, those below it, and the cost."""
    warps = [name for name in _WARP_AXES if name in counts]
    knobs = [name for name in counts if name != "n" and name not in warps]
    tiles = list(filter(is_tile_name, knobs))
    sides: list[tuple[Sequence[str], float]] = [([k], 0.5 if k in tiles else 2.5) for k in knobs]
    sides += [([tile, tile], 3.5) for tile in tiles]
    for size in (2, 3, 4):
        for names in itertools.islice(itertools.combinations(knobs, size), _MAX_PRODUCTS):
            sides.append((names, 1 + size / 2))
            yield names, (), 1 + size / 2
    for side, cost in sides:  # the elements for each warp, and for each thread
        for count in range(1, len(warps) + 1):
            yield side, warps[:count], cost + count
    if len(warps) == 2:
        yield warps, (), 3
    for a, b in itertools.combinations(knobs, 2):
        yield ([b], [a], 5) if a in tiles and b not in tiles else ([a], [b], 6)
    for knob in knobs:
        if "n" in counts:  # the number of tiles, and the number of elements
            yield ["n"], [knob], 5 if knob in tiles else 7
            yield ["n", knob], (), _UNLIKELY if knob in tiles else 5
        if "num_warps" in counts:
            yield [knob, "num_warps"], (), _UNLIKELY if knob in tiles else 7


def _mixed_limits(
    table: Table, over: Sequence[str], under: Sequence[str], cost: float, fails: np.ndarray
) -> Iterator[Clause]:
    """Yield limits on a product or a ratio. Each names the last good value, as a resource's would."""
    subject, axes = " * ".join(over), {*over, *under}
    if under:
        subject += f" / {under[0]}" if len(under) == 1 else f" / ({' * '.join(under)})"
    if table.product(over).max() >= _EXACT:
        return
    values = table.product(over, under)

    def quantity(other: Table) -> np.ndarray:
        return values if other is table else other.product(over, under)

    for below, above, pick in _cuts(values, fails):
        upper = _round_from(below, above) if under else below
        lower = -_round_from(-above, -below) if under else above
        yield _clause(subject, axes, quantity, ">", upper, cost + pick)
        yield _clause(subject, axes, quantity, "<", lower, cost + pick + 2)
        if above.is_integer():
            yield _clause(subject, axes, quantity, "==", above, cost + pick + 4)


def _round_from(low: float, high: float) -> float:
    """Return a power of two, or else a short number, from `low` up to but not including `high`."""
    exponent = math.log2(abs(low))
    power = 2.0 ** math.ceil(exponent) if low > 0 else -(2.0 ** math.floor(exponent))
    if low <= power < high:
        return power
    for digits in range(12):
        rounded = math.ceil(low * 10**digits) / 10**digits
        if low <= rounded < high:
            return float(rounded)
    return low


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
        """The rule as a Python expression over the axes."""
        texts = [clause.text for clause in self.clauses]
        if len(set(self.joints)) > 1:
            inner, outer = self.joints
            return f"({texts[0]} {inner} {texts[1]}) {outer} {texts[2]}"
        return f" {self.joints[0]} ".join(texts) if self.joints else "".join(texts) or _ALL

    @property
    def has_remainder(self) -> bool:
        return any(clause.operation == "%" for clause in self.clauses)

    def moves_with_n(self, tile: str) -> bool:
        """Return whether another n could fail with a small tile: by a remainder, or if too small."""
        return self.has_remainder or any(
            clause.axes == {"n", tile} and clause.operation in ("*", "/", "<", "<=", "==", "!=")
            for clause in self.clauses
        )

    def predicts(self, configs: Sequence[Config]) -> list[bool]:
        """Return for each configuration whether the rule says that it fails."""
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
    """Return the shortest rule that can be believed, with its rivals."""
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
    return replace(rule, rivals=tuple(rivals[:_MAX_RIVALS]))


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
        for clause in sorted(_clauses(table, fails, at_build), key=lambda clause: clause.cost):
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
            mistakes = false_alarms + missed
            length = cost + self._choose(covered, false_alarms) + 2 * np.log2(1 + mistakes)
            length += self._choose(self.total - covered, missed)
            exact = mistakes == 0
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
        """Try each clause in the gap. Return the cost, the cells covered, and how many fail."""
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
        """Yield the shortest few, without near copies that would crowd out the others."""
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
