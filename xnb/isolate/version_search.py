"""Which releases of Triton to try, so that few downloads find where a failure comes and goes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping

from xnb.findings.version_edges import is_release, line_of, verdict_of
from xnb.model.isolation import VersionResult
from xnb.model.versions import version_key

MAX_DOWNLOADS = 6


def versions_to_try(
    own: str, known: Collection[str], at_hand: Collection[str], results: Mapping[str, VersionResult]
) -> Iterator[str]:
    """The caller adds each one to `results` before it takes the next."""
    ordered = sorted(known, key=version_key)
    # The last release of each line stands for it, since a patch may hold the fix.
    lines = list({line_of(version): version for version in ordered}.values())
    free = [version for version in ordered if version in at_hand]
    free.sort(key=lambda version: abs(line_of(version)[1] - line_of(own)[1]))
    first = [v for v in dict.fromkeys([*ordered[-1:], *free]) if v not in results]
    yield from first
    for _ in range(MAX_DOWNLOADS - len(set(first) - set(at_hand))):
        gap = _most_telling_gap([v for v in lines if v not in results], results)
        if not gap:
            return
        yield gap[(len(gap) - 1) // 2]


def _most_telling_gap(untried: list[str], results: Mapping[str, VersionResult]) -> list[str]:
    """Untried releases in a row. A fix comes first, and then the failure's start."""
    tried = {v: verdict_of(results[v]) for v in results if is_release(v) or results[v]["same"]}
    rows = itertools.groupby(sorted([*tried, *untried], key=version_key), key=tried.get)
    groups = [(verdict, list(versions)) for verdict, versions in rows]
    ends = [None, *(verdict for verdict, _ in groups), None]
    gaps = {(ends[i], ends[i + 2]): row for i, (verdict, row) in enumerate(groups) if not verdict}
    wanted = (
        ("same", "good"),
        ("good", "same"),
        (None, "same"),
        ("same", "neither"),
        ("neither", "same"),
        ("neither", "good"),
        ("same", "same"),  # it may have gone and come back
    )
    return next((gaps[sides] for sides in wanted if sides in gaps), [])
