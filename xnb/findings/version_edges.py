"""In words: since which version of Triton a failure is there, and in which it is fixed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from xnb.findings.markdown import code, plain
from xnb.model.isolation import VersionResult, Versions
from xnb.model.statuses import GOOD
from xnb.model.versions import version_key

Verdict = Literal["same", "good", "neither"]


def verdict_of(result: VersionResult) -> Verdict:
    return "same" if result["same"] else "good" if result["status"] in GOOD else "neither"


def line_of(version: str) -> tuple[int, ...]:
    """(3, 7) for 3.7.1."""
    return version_key(version)[0][:2] or (0, 0)


def is_release(version: str) -> bool:
    """Any other build has no known place among the releases, and may have changes of its own."""
    return "+" not in version


def sentences(versions: Versions) -> list[str]:
    """In Markdown, with the note. The first says most."""
    results = versions["results"]
    verdicts = {v: verdict_of(results[v]) for v in sorted(results, key=version_key)}
    decided = {v: each for v, each in verdicts.items() if each != "neither" and is_release(v)}
    others = [v for v in (*versions["untried"], *results) if is_release(v) and v not in decided]
    builds = [v for v, verdict in verdicts.items() if verdict == "same" and not is_release(v)]
    edges = [] if versions.get("no_edges") else _edges(decided, others, builds)
    notes = re.split(r"(?<=\.) (?=[A-Z$x])", versions["note"]) if versions["note"] else []
    return [
        *edges,
        *_where(versions, verdicts),
        *_undecided({v: results[v] for v, verdict in verdicts.items() if verdict == "neither"}),
        *_untried(versions),
        *map(plain, notes),
    ]


def _edges(decided: Mapping[str, Verdict], others: list[str], builds: list[str]) -> list[str]:
    """`others` are the releases with no verdict. `builds` are no releases, and fail."""
    tried = list(decided)
    if len(tried) < 2 or "same" not in decided.values():
        return []
    claims = []
    if decided[tried[0]] == "same":
        claims.append(f"already broken in {plain(tried[0])} (the oldest tested)")
    has_holes = False
    for before, after in itertools.pairwise(tried):
        between = [v for v in others if version_key(before) < version_key(v) < version_key(after)]
        if decided[before] == decided[after]:
            has_holes |= decided[after] == "same" and _skips_a_line(before, after, between)
        elif decided[after] == "good":
            claims.append(f"fixed in {_edge(before, after, between)}")
        else:
            claims.append(f"broken{' again' * bool(claims)} since {_edge(before, after, between)}")
    if decided[tried[-1]] == "same":
        is_newest = all(version_key(v) < version_key(tried[-1]) for v in others)
        which = "the newest known" if is_newest else "the newest tested"
        claims.append(f"not fixed in {plain(tried[-1])} ({which})")
    last_broken = [version for version in tried if decided[version] == "same"][-1]
    if later := [build for build in builds if line_of(build) > line_of(last_broken)]:
        claims.append(f"broken in the build {_listed(later)}")
    start = "As far as it was tested, it" if has_holes else "It"
    return [f"{start} is {_joined(claims, ', and ')}."]


def _skips_a_line(before: str, after: str, between: list[str]) -> bool:
    """By the numbers too, since an index that is out of reach lists nothing."""
    (major, minor), last = line_of(before), line_of(after)
    inside = {line_of(version) for version in between} - {(major, minor), last}
    return bool(inside) or (last[0] == major and last[1] > minor + 1)


def _edge(before: str, after: str, between: list[str]) -> str:
    """No more exact than the tests allow."""
    if _skips_a_line(before, after, between) or line_of(before) in map(line_of, between):
        return f"{plain(after)} or earlier (but after {plain(before)})"
    is_patch = version_key(after)[0][2:] > (0,)
    if line_of(before) != line_of(after) and (between or is_patch):
        return "{}.{}".format(*line_of(after))
    return plain(after)


def _where(versions: Versions, verdicts: dict[str, Verdict]) -> Iterator[str]:
    failing = [version for version, verdict in verdicts.items() if verdict == "same"]
    claims = [f"fails on Triton {_listed(failing)}"]
    for status, verb in (("pass", "passes"), ("built", "builds")):
        if good := [v for v in verdicts if versions["results"][v]["status"] == status]:
            claims.append(f"{verb} on {_listed(good)}")
    yield f"It {_joined(claims, ', and ')}."
    if "good" in verdicts.values() and not any(map(is_release, failing)):
        yield "No release that was tested has this failure."


def _undecided(results: dict[str, VersionResult]) -> Iterator[str]:
    alike: dict[tuple[bool, str], list[str]] = {}
    for version, result in results.items():
        why = result["message"] or result["status"]
        alike.setdefault((result["status"] == "invalid", why), []).append(version)
    for (is_invalid, why), group in alike.items():
        claim = "It cannot be tested on" if is_invalid else "It fails in another way on"
        yield f"{claim} {_listed(group)}: {code(why, 160)}."


def _untried(versions: Versions) -> Iterator[str]:
    untried = sorted(filter(is_release, versions["untried"]), key=version_key)
    newest_tried = max(map(version_key, versions["results"]), default=version_key(""))
    if untried and version_key(untried[-1]) > newest_tried:
        yield f"The newest known release, {plain(untried.pop())}, was not tried."
    if len(versions["results"]) == 1:
        yield "No other version was tried."
    elif untried:
        yield f"Not tried: {_listed(untried)}."


def _listed(versions: Iterable[str]) -> str:
    return _joined([plain(version) for version in versions], " and ")


def _joined(parts: list[str], last: str) -> str:
    return last.join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
