"""Choose the new cells that test a rule best: they tell it from a rival, or lie at its edge."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xnb.findings import edges, toolchain_notes
from xnb.findings.groups import group_failures
from xnb.findings.scope import Scope, scope_of
from xnb.findings.signature import signature_of
from xnb.model.axes import ENV_PREFIX, Config, Key, is_int, is_pow2, is_tile_name, key_of
from xnb.model.records import Record, Run

if TYPE_CHECKING:
    from xnb.findings.rules import Rule

TIMEOUT_S = 60.0  # for a trial, however long the sweep's own cells may take
_MAX_EXPECTED_S = 20.0
_MAX_FINDINGS = 4
_MAX_TRIALS = 8  # for each finding
_ENOUGH = 3  # right predictions
_MAX_STARTS = 100  # measured cells that new ones are made from
_MAX_VALUES = 12  # of one axis, that new ones are made from
_MAX_WARPS = 32


@dataclass
class _Candidate:
    """A measured cell, with another value on one axis."""

    config: Config
    change: tuple[str, int]
    fails: bool  # by the rule
    is_usual: bool
    seconds: float = math.inf  # a guess
    from_edge: float = math.inf  # doublings to a measured cell on the rule's other side


def next_trials(run: Run) -> list[Config]:
    """Return the cells to measure next. There are none once the rules are tested, or cannot be."""
    groups, done = group_failures(run)[:_MAX_FINDINGS], run.trials_beside()
    room = _MAX_TRIALS * len(groups) - len(done)
    if room <= 0 or any(trial["status"] == "timeout" for trial in done):
        return []
    if "probe" not in run.header and len({signature_of(g[0]) for g in groups}) < len(groups):
        return []  # the findings differ in their launch, which a trial does not show
    judged = [record for record in run.records if record.status != "invalid"]
    scopes = [(group[0].status, scope_of(run, judged, group)) for group in groups]
    hangs = [scope.rule for status, scope in scopes if status == "timeout" and scope.rule]
    taken = {*run.cells, *(key_of(trial["config"]) for trial in run.trials)}
    chosen: list[Config] = []
    idle = toolchain_notes.idle_options(run)
    for status, scope in scopes:
        if scope.rule and status != "timeout" and not scope.broken:
            candidates = [
                e for e in _candidates(scope, scope.rule, taken) if e.change[0] not in idle
            ]
            for rule in hangs:  # each would take the whole time limit
                says = rule.predicts([each.config for each in candidates])
                candidates = [each for each, hang in zip(candidates, says) if not hang]
            chosen += _pick(scope, scope.rule, candidates)
            taken.update(map(key_of, chosen))
    return chosen[:room]


def _pick(scope: Scope, rule: Rule, candidates: list[_Candidate]) -> list[Config]:
    picked: list[_Candidate] = []

    def penalty(each: _Candidate) -> tuple[bool, int, int, float, float]:
        same_side = sum(other.fails == each.fails for other in picked)
        same_change = sum(other.change == each.change for other in picked)
        size = edges.size_of(Record(each.config, "pass"))
        return not each.is_usual, same_side, same_change, each.from_edge, size

    for rival in rule.rivals:
        says = rival.predicts([each.config for each in candidates])
        disagreeing = [each for each, fails in zip(candidates, says) if fails != each.fails]
        if disagreeing and not any(each in picked for each in disagreeing):
            picked.append(min(disagreeing, key=penalty))
    usual = [each for each in candidates if each.is_usual and each not in picked]
    while usual and len(picked) + len(scope.held) < _ENOUGH:
        picked.append(min(usual, key=penalty))
        usual.remove(picked[-1])
    return [each.config for each in picked]


def _candidates(scope: Scope, rule: Rule, taken: set[Key]) -> list[_Candidate]:
    configs = [record.config for record in scope.cells]
    whole = {
        name: sorted({int(config[name]) for config in configs})
        for name in configs[0]
        if all(is_int(config[name]) for config in configs) and not name.startswith(ENV_PREFIX)
    }
    involved = rule.axes.union(*(rival.axes for rival in rule.rivals))
    invariants = list(_invariants(configs, whole))
    found: dict[Key, _Candidate] = {}
    starts = _starts(scope, involved)
    for name in (name for name in whole if name in involved):
        for value in _values_to_try(name, whole):
            moved = [record.config | {name: value} for record, _ in starts]
            for config, fails, (start, start_fails) in zip(moved, rule.predicts(moved), starts):
                key = key_of(config)
                if key in taken:
                    continue
                if key not in found:
                    is_usual = all(holds(config) for holds in invariants)
                    found[key] = _Candidate(config, (name, value), fails, is_usual)
                each, old = found[key], start.number(name)
                growth = value / old if min(value, old) > 0 else 1.0
                slower = max(1, 1 / growth if name == "num_warps" else growth) ** 2
                each.seconds = min(each.seconds, start.metrics.get("cell_s", 0) * slower)
                if fails != start_fails:
                    each.from_edge = min(each.from_edge, round(abs(math.log2(growth))))
    return [each for each in found.values() if each.seconds <= _MAX_EXPECTED_S]


def _starts(scope: Scope, involved: frozenset[str]) -> list[tuple[Record, bool]]:
    """Return the smallest cell for each mix of the axes in question, and whether it fails."""
    cells = [(r, fails) for r, fails in zip(scope.cells, scope.failing) if fails or r.good]
    smallest: dict[Key, tuple[Record, bool]] = {}
    for record, fails in sorted(cells, key=lambda cell: edges.size_of(cell[0])):
        key = key_of({name: record.config[name] for name in involved})
        smallest.setdefault(key, (record, fails))
    return list(smallest.values())[:: math.ceil(len(smallest) / _MAX_STARTS)]


def _values_to_try(name: str, whole: dict[str, list[int]]) -> list[int]:
    """Return the swept values, some between them, and for sizes one step beyond them."""
    swept = whole[name][:: math.ceil(len(whole[name]) / _MAX_VALUES)]
    low, high = whole[name][0], whole[name][-1]
    neighbours = list(itertools.pairwise(swept))
    powers = {1 << (a.bit_length() + b.bit_length() - 2) // 2 for a, b in neighbours if a > 0}
    middles = {(a + b) // 2 for a, b in neighbours}
    if name == "n":
        tiles = [size for axis in whole if is_tile_name(axis) for size in whole[axis] if size > 0]
        values = {low // 2, high * 2, *tiles, *powers}
        for step in {1, 16, *tiles[:1], *tiles[-1:]}:  # the next multiple of each
            values |= {(size // step + 1) * step for size in (*swept, *middles)}
        values = {value for value in values if 0 < value <= high * 2}
    elif not all(map(is_pow2, whole[name])):
        values = middles
    elif is_tile_name(name) or name == "num_warps" or high >= 16:
        values = powers | {max(1, low // 2), high * 2}
    else:  # small numbers may be codes, and the case may know no others
        values = powers
    return sorted(v for v in values.union(swept) if name != "num_warps" or v <= _MAX_WARPS)


def _invariants(
    configs: list[Config], whole: dict[str, list[int]]
) -> Iterator[Callable[[Config], bool]]:
    """Yield what holds in every measured cell. The case may rely on it, and fail without it."""

    def divides(a: str, b: str) -> Callable[[Config], bool]:
        return lambda config: config[a] != 0 and int(config[b]) % int(config[a]) == 0

    def fits_in(a: str, b: str) -> Callable[[Config], bool]:
        return lambda config: int(config[a]) <= int(config[b])

    def like_the_others(name: str) -> Callable[[Config], bool]:
        if all(map(is_pow2, whole[name])):
            return lambda config: is_pow2(config[name])
        step = math.gcd(16, *whole[name])
        return lambda config: int(config[name]) % step == 0

    yield from map(like_the_others, whole)
    for a, b in itertools.permutations(whole, 2):
        if "num_warps" not in (a, b):
            for holds in (divides(a, b), fits_in(a, b)):
                if all(holds(config) for config in configs):
                    yield holds
