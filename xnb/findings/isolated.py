"""Match isolations to their findings, and say in words what they show."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from xnb.findings import blame, cures, groups
from xnb.findings.evidence import OPENINGS
from xnb.findings.groups import Finding
from xnb.findings.markdown import code, plain
from xnb.findings.wording import FAILURES, counted, joined, note_sentences
from xnb.model.axes import describe, key_of
from xnb.model.controls import Blame
from xnb.model.header import what_ran_where
from xnb.model.isolation import Isolation, VersionResult, Versions
from xnb.model.records import Json, Record, Run
from xnb.model.statuses import GOOD
from xnb.model.versions import version_key
from xnb.store.journal import small_run

Verdict = Literal["same", "good", "neither"]


def verdict_of(result: VersionResult) -> Verdict:
    return "same" if result["same"] else "good" if result["status"] in GOOD else "neither"


def line_of(version: str) -> tuple[int, ...]:
    """Return the line of a release, such as (3, 7) for 3.7.1."""
    return version_key(version)[0][:2] or (0, 0)


def is_release(version: str) -> bool:
    """Return whether it is a release. Another build may have changes of its own, and no known order."""
    return "+" not in version


def sentences(versions: Versions) -> list[str]:
    """Say in Markdown which versions fail. The first sentence says most."""
    results = versions["results"]
    verdicts = {v: verdict_of(results[v]) for v in sorted(results, key=version_key)}
    decided = {v: each for v, each in verdicts.items() if each != "neither" and is_release(v)}
    others = [v for v in (*versions["untried"], *results) if is_release(v) and v not in decided]
    builds = [v for v, verdict in verdicts.items() if verdict == "same" and not is_release(v)]
    edges = [] if versions.get("no_edges") else _edges(decided, others, builds)
    return [
        *edges,
        *_where(versions, verdicts),
        *_undecided({v: results[v] for v, verdict in verdicts.items() if verdict == "neither"}),
        *_untried(versions),
        *note_sentences(versions["note"]),
    ]


def _edges(decided: Mapping[str, Verdict], others: list[str], builds: list[str]) -> list[str]:
    """Say when it broke and was fixed. `others` have no verdict. `builds` fail, and are no releases."""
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
            claims.append(
                f"broken{' again' if claims else ''} since {_edge(before, after, between)}"
            )
    if decided[tried[-1]] == "same":
        is_newest = all(version_key(v) < version_key(tried[-1]) for v in others)
        which = "the newest known" if is_newest else "the newest tested"
        claims.append(f"not fixed in {plain(tried[-1])} ({which})")
    last_broken = [version for version in tried if decided[version] == "same"][-1]
    if later := [build for build in builds if line_of(build) > line_of(last_broken)]:
        claims.append(f"broken in the build {_listed(later)}")
    start = "As far as it was tested, it" if has_holes else "It"
    return [f"{start} is {joined(claims, ', and ')}."]


def _skips_a_line(before: str, after: str, between: list[str]) -> bool:
    """Return whether a line of releases lies between, also where no index could list it."""
    (major, minor), last = line_of(before), line_of(after)
    inside = {line_of(version) for version in between} - {(major, minor), last}
    return bool(inside) or (last[0] == major and last[1] > minor + 1)


def _edge(before: str, after: str, between: list[str]) -> str:
    """Name the version at which the verdict changes, no more exactly than the tests allow."""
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
    yield f"It {joined(claims, ', and ')}."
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
    return joined(map(plain, versions))


_POINTS_TO: dict[Blame, str] = {
    "kernel": "point to its own code",
    "compiler": "find no cause in its code",
    "race": "point to a data race",
    "precision": "point to floating-point rounding",
    "resources": "point to a resource limit",
    "unknown": "do not find the cause",
}
_STOPS = {
    "time": "The time ran out before everything was tried.",
    "interrupt": "The search was interrupted before everything was tried.",
}


def isolation_of(run: Run, finding: Finding) -> Isolation | None:
    """Return the latest isolation of one of its configurations that still fails as it did."""
    members = {key_of(record.config): record for record in finding.basis.group}
    for key, isolation in reversed(run.isolations.items()):
        record = members.get(key)
        if record and (record.status, record.cause) == (isolation["status"], isolation["cause"]):
            return isolation
    return None


@dataclass(frozen=True)
class Isolated:
    """A finding with its isolation. Its sentences are in Markdown."""

    number: int  # of the finding, from 1
    finding: Finding
    start: Record  # in the sweep
    stored: Isolation
    small: Run

    @property
    def failing(self) -> Record:
        return self.small.cells[key_of(self.stored["failing"])]

    @property
    def passing(self) -> Record | None:
        config = self.stored["passing"]
        record = self.small.cells[key_of(config)] if config else None
        return record if record and record.good else None

    @property
    def is_shrunk(self) -> bool:
        shrinking = self.stored["shrinking"]
        return shrinking["statements_after"] < shrinking["statements_before"]

    @property
    def name(self) -> str:
        """What the sentences call the case."""
        return "the small kernel" if self.is_shrunk else "the isolated test"

    def headline(self) -> str:
        unit = "operation" if "compile_only" in self.small.header["case"] else "statement"
        size = counted(self.stored["shrinking"]["statements_after"], unit)
        subject = f"a kernel of {size}" if self.is_shrunk else "this kernel"
        what = FAILURES.get(self.failing.status, "The last test showed no failure")
        mark = "SIMULATED: " if self._inject else ""
        return f"{mark}{what} for {subject}, with {code(describe(self.failing.config))}."

    @property
    def _inject(self) -> str | None:
        return self.small.header["target"]["inject"] or self.start.inject

    def setting(self) -> list[str]:
        """Say what ran where, and how the case came about."""
        shrinking, header = self.stored["shrinking"], self.small.header
        said = [groups.injected(self._inject)] if self._inject else []
        if self.passing:
            verb = cures.verb(self.passing.status)
            said.append(f"It {verb} with {code(describe(self.passing.config))}.")
        if self.is_shrunk:
            said.append(
                f"xnb shrank it from a kernel of {shrinking['statements_before']:,}, which fails "
                f"with {code(describe(self.start.config))}."
            )
        elif not shrinking["note"]:
            start = code(describe(self.start.config))
            said.append(f"xnb started from {start}, and did not make the kernel shorter.")
        said += note_sentences(shrinking["note"])
        triton = self.small.triton_of(self.failing.config) or self.small.environment.get("triton")
        version = f", with Triton {plain(triton)}" if triton else ""
        target, summary = code(header["target"]["name"]), plain(what_ran_where(header))
        return [*said, f"The target is {target}{version}: {summary}."]

    def cause(self) -> list[str]:
        said = [OPENINGS[self.finding.blame]]
        if line := self.stored["shrinking"]["offending_line"]:
            source = self.stored["shrinking"]["original"].split("\n")[line - 1]
            said.append(f"The checks point to line {line} of the original: {code(source)}.")
        return said + self.doubt()

    def doubt(self) -> list[str]:
        own = blame.of_group(self.small, [self.failing]) if self.failing.failed else None
        if own is None or own.blame == self.finding.blame:
            return []
        said = (
            f"That cause is the original kernel's. For {self.name}, the checks "
            f"{_POINTS_TO[own.blame]}, so it may not show the same fault."
        )
        return [said] if own.blame == "compiler" else [said, own.reason]

    def passes(self) -> list[str]:
        if "passes" not in self.stored:
            return ["The compiler's passes were not tested."]
        return cures.sentences(self.stored["passes"], self.name, self.finding.blame)

    def versions(self) -> list[str]:
        if "versions" not in self.stored or not self.stored["versions"]["results"]:
            return ["Other versions of Triton were not tested."]
        return sentences(self.stored["versions"])

    def answers(self) -> dict[str, list[str]]:
        """Return the sentences under each heading."""
        found = self.stored["passes"]["cures"] if "passes" in self.stored else []
        answers = {
            "Passes": self.passes(),
            "Workaround": cures.workarounds(found, self.finding.blame),
            "Versions": self.versions(),
            "Incomplete": [_STOPS[self.stored["stopped"]]] if "stopped" in self.stored else [],
        }
        return {heading: said for heading, said in answers.items() if said}

    def to_json(self) -> Json:
        stored, shrinking = self.stored, self.stored["shrinking"]
        found = stored["passes"]["cures"] if "passes" in stored else []
        results = stored["versions"]["results"] if "versions" in stored else {}
        answers = [sentence for said in self.answers().values() for sentence in said]
        return {
            "status": self.finding.status,
            "blame": self.finding.blame,
            "config": stored["config"],
            "small_config": stored["failing"],
            "passing_config": self.passing.config if self.passing else None,
            "statements": shrinking["statements_after"],
            "passes": [cure["name"] for cure in found if cure["kind"] == "pass"],
            "switches": [cure["name"] for cure in found if cure["kind"] != "pass"],
            "versions": {version: result["status"] for version, result in results.items()},
            "kept_lines": shrinking["kept_lines"],
            "stopped": stored.get("stopped"),
            "text": " ".join([self.headline(), *self.setting(), *self.cause(), *answers]),
        }


def isolated_findings(run: Run, findings: groups.Findings | None = None) -> list[Isolated]:
    """Return the findings that have an isolation, in their order."""
    if not run.isolations:
        return []
    found = []
    for number, finding in enumerate(groups.find(run) if findings is None else findings, 1):
        if stored := isolation_of(run, finding):
            start = run.cells[key_of(stored["config"])]
            found.append(Isolated(number, finding, start, stored, small_run(stored)))
    return found
