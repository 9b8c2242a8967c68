"""The simplest rule over the axes that separates failing cells from the others.

A set of cells is an int with one bit for each, so that all pairs of tests can be tried.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xnb.model.axes import Config, is_int, is_number, is_tile_name

_MAX_THRESHOLDS = 24  # for a quantity with more values, only the promising ones are tried
_MAX_TESTS = 700  # that are paired
_MAX_EXCEPTIONS = 0.25  # of the failing cells
_SURPRISE_BITS = 8  # by which an inexact rule must beat the best that chance would give


@dataclass(frozen=True)
class Rule:
    text: str  # a Python expression over the axes, or "every configuration"
    axes: frozenset[str]
    cells: int
    cost: float

    def covers(self, count: int) -> list[bool]:
        """For each of the cells, whether the rule says that it fails."""
        lowest_bit_first = f"{self.cells:0{count}b}"[::-1]
        return [bit == "1" for bit in lowest_bit_first]


def _bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def find_rule(configs: Sequence[Config], failing: Sequence[bool]) -> Rule | None:
    """An exact rule if there is one, else one with few exceptions, else None."""
    fails = np.array(failing, dtype=bool)
    wanted = _bits(fails)
    if fails.all():
        return Rule("every configuration", frozenset(), wanted, 0)
    cheapest: dict[int, Rule] = {}
    for test in sorted(_tests(configs, fails), key=lambda test: test.cost):
        cheapest.setdefault(test.cells, test)
    if wanted in cheapest and cheapest[wanted].cost <= 2.5:  # no pair is simpler
        return cheapest[wanted]
    everything = (1 << len(fails)) - 1
    tests = [test for test in cheapest.values() if test.cells not in (0, everything)]

    # A part of an `and` must miss few failures, and a part of an `or` take in few passes.
    allowed = int(_MAX_EXCEPTIONS * fails.sum())
    wide = [t for t in tests if (wanted & ~t.cells).bit_count() <= allowed][:_MAX_TESTS]
    narrow = [t for t in tests if (t.cells & ~wanted).bit_count() <= allowed][:_MAX_TESTS]
    candidates: Iterator[tuple[int, tuple[Rule, ...], str]] = itertools.chain(
        ((test.cells, (test,), "") for test in tests),
        ((a.cells & b.cells, (a, b), " and ") for a, b in itertools.combinations(wide, 2)),
        ((a.cells | b.cells, (a, b), " or ") for a, b in itertools.combinations(narrow, 2)),
    )
    best, best_rank = None, (True, math.inf)
    test_bits = math.log2(len(tests) + 1)
    for cells, parts, joint in candidates:
        errors = (cells ^ wanted).bit_count()
        if errors > allowed:
            continue
        cost = sum(part.cost for part in parts) + len(parts) - 1
        # The bits needed to name the rule and its exceptions, as against every failure.
        length = len(parts) * test_bits + _choose_bits(len(fails), errors) if errors else 0
        if errors and length + _SURPRISE_BITS > _choose_bits(len(fails), int(fails.sum())):
            continue
        rank = (errors > 0, length + cost)
        if rank < best_rank:
            axes = frozenset().union(*(part.axes for part in parts))
            best, best_rank = Rule(joint.join(p.text for p in parts), axes, cells, cost), rank
    return best


def _choose_bits(total: int, chosen: int) -> float:
    ways = math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
    return ways / math.log(2)


def _tests(configs: Sequence[Config], fails: np.ndarray) -> Iterator[Rule]:
    numbers: dict[str, np.ndarray] = {}
    whole, fixed = [], set()
    for name in configs[0]:
        column = [config[name] for config in configs]
        codes = {value: code for code, value in enumerate(dict.fromkeys(column))}
        numeric = all(map(is_number, codes))
        if numeric:
            numbers[name] = np.array(column, dtype=float)
        if all(is_int(value) and 0 < value < 2**53 for value in codes):
            whole.append(name)
        if len(codes) == 1:
            fixed.add(name)
        elif numeric:
            yield from _thresholds(name, {name}, numbers[name], fails, 1)
        coded = np.array([codes[value] for value in column])
        for value, code in codes.items() if len(codes) <= 200 else ():
            equal, cost = coded == code, 1.6 if numeric else 1
            yield Rule(f"{name} == {value!r}", frozenset({name}), _bits(equal), cost)
            yield Rule(f"{name} != {value!r}", frozenset({name}), _bits(~equal), cost + 0.3)

    varying = [name for name in whole if name not in fixed]
    for a, b in itertools.permutations(whole, 2):
        if (numbers[a] >= numbers[b]).any():
            remainder = numbers[a] % numbers[b] != 0
            yield from _both_ways(f"{a} % {b}", {a, b}, remainder, 2 if a == "n" else 2.4)
    for name in varying:
        for modulus in (2**k for k in range(1, 18)):
            remainder = numbers[name] % modulus != 0
            yield from _both_ways(f"{name} % {modulus}", {name}, remainder, 2.3)
    for pair in itertools.combinations(varying, 2):
        a, b = sorted(pair, key=lambda name: -np.median(numbers[name]))
        yield from _thresholds(f"{a} / {b}", {a, b}, numbers[a] / numbers[b], fails, 2.1)
        yield from _thresholds(f"{a} * {b}", {a, b}, numbers[a] * numbers[b], fails, 2.1)
    for size in (3, 4):
        for names in itertools.islice(itertools.combinations(varying, size), 35):
            product = np.prod([numbers[name] for name in names], axis=0)
            yield from _thresholds(" * ".join(names), set(names), product, fails, size - 0.1)
            if "num_warps" in names:  # a tile's elements for each warp
                text = " * ".join(name for name in names if name != "num_warps") + " / num_warps"
                per_warp = product / numbers["num_warps"] ** 2
                yield from _thresholds(text, set(names), per_warp, fails, size - 0.1)


def _both_ways(text: str, axes: set[str], nonzero: np.ndarray, cost: float) -> Iterator[Rule]:
    yield Rule(f"{text} != 0", frozenset(axes), _bits(nonzero), cost)
    yield Rule(f"{text} == 0", frozenset(axes), _bits(~nonzero), cost + 0.2)


def _thresholds(
    text: str, axes: set[str], quantity: np.ndarray, fails: np.ndarray, cost: float
) -> Iterator[Rule]:
    """A cut between each two values. One axis names the first failing value, a mix its limit."""
    values, rank = np.unique(quantity, return_inverse=True)
    cuts = set(range(1, len(values)))
    if len(cuts) > _MAX_THRESHOLDS:
        balance = np.cumsum(np.bincount(rank, np.where(fails, 1, -1)))
        ends = [(rank[side].min(), rank[side].max() + 1) for side in (fails, ~fails)]
        cuts &= {balance.argmin() + 1, balance.argmax() + 1, *ends[0], *ends[1]}
    oddity = 0.15 if is_tile_name(text) else 0.1  # small tiles fail more rarely than few warps do
    for cut in sorted(cuts):
        below, above = (_number(value) for value in values[cut - 1 : cut + 1])
        upper, lower = (f">= {above}", f"<= {below}") if cost == 1 else (f"> {below}", f"< {above}")
        yield Rule(f"{text} {upper}", frozenset(axes), _bits(rank >= cut), cost)
        yield Rule(f"{text} {lower}", frozenset(axes), _bits(rank < cut), cost + oddity)


def _number(value: float) -> str:
    return str(int(value)) if float(value).is_integer() else repr(float(value))
