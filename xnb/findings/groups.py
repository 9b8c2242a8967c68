"""Findings: the failing cells of one signature, with their rule, pattern and blame."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from xnb.findings import blame, edges, known_errors, lanes, toolchain_notes
from xnb.findings.markdown import code, plain, printable
from xnb.findings.scope import other_axes, scope_of, sentences
from xnb.findings.signature import Signature, signature_of
from xnb.model import guesses
from xnb.model.axes import Axes, Config, describe, tile_axis
from xnb.model.controls import Blame
from xnb.model.errors import XnbError
from xnb.model.records import Json, Record, Run
from xnb.model.statuses import Status

MAX_RULES = 20  # causes are few; this bounds the work on a file that says otherwise


class ExactEdge(TypedDict):
    passing: Config
    failing: Config


@dataclass(frozen=True)
class Finding:
    """docs/findings.md describes the fields. `str()` gives the sentences."""

    status: Status
    cause: str | None
    count: int
    rule: str | None
    exceptions: list[Config]
    irrelevant: list[str]
    smallest: Config
    neighbour: Config | None
    edges: list[ExactEdge]
    patterns: list[str]
    stage: str | None
    compiler_pass: str | None
    blame: Blame
    headline: str
    evidence: list[str]
    rivals: list[str] = dataclasses.field(default_factory=list)
    varies: bool = False

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.evidence])

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> Json:
        return dataclasses.asdict(self) | {"text": self.text}


class Findings(list[Finding]):
    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "No configuration fails."

    def _repr_markdown_(self) -> str:
        items = (f"- **{f.headline}**" + "".join(f"\n  - {e}" for e in f.evidence) for f in self)
        return "\n".join(items) or "No configuration fails."


def group_failures(run: Run) -> list[list[Record]]:
    """The largest group first, and in each the smallest configuration first."""
    groups: dict[Signature, list[Record]] = {}
    for record in sorted((r for r in run.records if r.failed), key=edges.size_of):
        groups.setdefault(signature_of(record), []).append(record)
    return sorted(groups.values(), key=len, reverse=True)


def find(run: Run) -> Findings:
    groups = group_failures(run)[:MAX_RULES]
    if not groups:
        return Findings()
    axes = run.axes
    judged = [record for record in run.records if record.status != "invalid"]
    along_n = edges.edges_along(run, "n") if "n" in axes else []
    return Findings(_finding(run, axes, judged, group, along_n) for group in groups)


def _finding(
    run: Run, axes: Axes, judged: list[Record], group: list[Record], along_n: list[edges.Edge]
) -> Finding:
    first = group[0]
    members = set(map(id, group))
    scope = scope_of(run, judged, group)
    rule, odd = scope.rule, scope.exceptions
    what = code(first.status) + (f" ({code(first.cause)})" if first.cause else "")
    where = "with no simple rule"
    if rule:
        where = f"where {code(rule.text)}" if rule.axes else "in every configuration"
    share = f"{len(group):,} of {len(judged):,} configurations"
    share += ", other failures aside" if rule and len(scope.cells) < len(judged) else ""
    share += f", with {len(odd):,} exception{'s' if len(odd) > 1 else ''}" if odd else ""
    share += ", in this grid only" if scope.broken else ""
    headline = f"{what} {where}: {share}."

    irrelevant, left_open = other_axes(scope)
    evidence = sentences(scope, irrelevant, left_open)
    own_edges = [edge for edge in along_n if id(edge.failing) in members]
    sharp = [edge for edge in own_edges if abs(edge.values[0] - edge.values[1]) == 1]
    if rule and "%" not in rule.text:
        if "n" in rule.subjects or sharp:
            evidence += _edge_in_n(sharp or own_edges)
        evidence += _recovery(judged, members, tile_axis(axes))
    evidence += toolchain_notes.versions_affected(run, judged, group)
    evidence += _symptoms(first)
    culprit, reason = blame.of_group(run, group)
    evidence.append(f"Blame: {culprit}. {reason}")
    neighbour = edges.nearest_passing(run, first, axes)
    return Finding(
        status=first.status,
        cause=first.cause,
        count=len(group),
        rule=rule.text if rule else None,
        exceptions=[record.config for record in odd],
        irrelevant=irrelevant,
        smallest=first.config,
        neighbour=neighbour.config if neighbour else None,
        edges=[{"passing": e.passing.config, "failing": e.failing.config} for e in sharp],
        patterns=list(dict.fromkeys(name for d in first.lanes for name in d["patterns"])),
        stage=first.stage,
        compiler_pass=signature_of(first).compiler_pass,
        blame=culprit,
        headline=headline,
        evidence=evidence,
        rivals=[rival.text for rival in rule.rivals] if rule else [],
        varies=scope.varies,
    )


def _edge_in_n(found: list[edges.Edge]) -> list[str]:
    if len({edge.values for edge in found}) != 1:
        return []
    passing, failing = found[0].values
    if abs(passing - failing) == 1:
        return [f"The edge in `n` is exact: {passing:,} is good and {failing:,} fails."]
    return [f"The exact edge in `n` is not known: {passing:,} is good and {failing:,} fails."]


def _recovery(judged: list[Record], members: set[int], tile: str | None) -> list[str]:
    """A warning, if a tile is good although a smaller one fails."""
    if tile is None:
        return []
    for line in edges.lines_along(judged, tile):
        for before, after in zip(line[1:], line[2:]):
            if line[0].good and id(before) in members and after.good:
                larger = f"{tile}={after.config[tile]}"
                return [
                    f"The edge is not monotone: {code(describe(before.config))} fails, and "
                    f"{code(larger)} there is good. Do not trust the rule outside this grid."
                ]
    return []


def _symptoms(record: Record) -> list[str]:
    at = f"At {code(describe(record.config))}"
    if record.lanes:
        return [f"{at}, " + " ".join(map(lanes.describe, record.lanes))]
    symptoms = [f"{at}: {code(known_errors.gist(record.message))}"]
    if meaning := known_errors.meaning(record.cause):
        symptoms.insert(0, meaning)
    if record.phase == "compile" and record.stage and record.status != "out_of_resources":
        name = signature_of(record).compiler_pass
        inside = f", in {code(name)}" if name else ""
        symptoms.append(f"It stops in the stage {code(record.stage)}{inside}.")
    return symptoms


def verdict(run: Run, findings: Findings) -> str:
    """How many configurations fail, and how many were left out."""
    counts = Counter(record.status for record in run.cells.values())
    judged = len(run.cells) - counts["invalid"]
    failed = judged - counts["pass"] - counts["built"]
    if not judged:
        text = "No configuration could be tested."
    elif judged == 1:
        outcome = "compiles. It was not run" if counts["built"] else "passes"
        text = f"The only configuration {'fails' if failed else outcome}."
    elif failed:
        rule = findings[0].rule if len(findings) == 1 and not findings[0].exceptions else None
        where = f", where {code(rule)}" if rule and failed < judged else ""
        text = f"{failed:,} of {judged:,} configurations fail{where}."
    elif counts["built"]:
        not_run = "Some were not run." if counts["pass"] else "None was run."
        text = f"All {judged:,} configurations compile. {not_run}"
    else:
        text = f"All {judged:,} configurations pass."
    more = " more" if judged else ""
    for count, fate in ((counts["invalid"], "skipped"), (run.unmeasured, "not measured")):
        if count:
            text += f" {count:,}{more} {'was' if count == 1 else 'were'} {fate}."
    return text


def check(runs: Iterable[Run], verdict: str) -> None:
    """Raise, unless some cell was judged and none failed."""
    records = [record for run in runs for record in run.cells.values()]
    if any(record.failed for record in records):
        raise XnbError(f"The check failed. {verdict}")
    if not any(record.good for record in records):
        why = f" The first says: {known_errors.gist(records[0].message)}" if records else ""
        raise XnbError(
            f"The check failed, because no configuration could be tested.{printable(why)}"
        )


def provenance(run: Run) -> str:
    target = run.header["target"]
    return f"{code(run.name)} on {code(target['name'])}: {plain(target['summary'])}."


def caveats(run: Run) -> list[str]:
    """What a reader must know before trusting the cells."""
    notes, records = [], run.cells.values()
    if inject := run.header["target"]["inject"]:
        notes.append(
            f"SIMULATED: xnb injected the fault {code(inject)}. This is no measurement of a "
            "real compiler's fault."
        )
    if not run.header["case"].get("has_reference") and any(
        r.status in ("pass", "wrong") for r in records
    ):
        notes.append(
            "The case has no reference, so a pass means that the interpreter agrees, and the "
            "interpreter can be wrong too."
        )
    notes += guesses.caveats(run.header["environment"])
    if not run.abilities.on_device and any(r.metrics.get("rebuilt") for r in records):
        notes.append(
            "Where a kernel spills, the driver silently builds it again with large GRF. "
            "`spill_bytes` is the first build's, and `rebuilt_spill_bytes` the second's."
        )
    elif any(r.metrics.get("rebuilt") for r in records):
        notes.append("The driver silently rebuilt some kernels with large GRF, and reports those.")
    for cause in dict.fromkeys(r.cause for r in records if not r.failed and r.cause):
        example = next(r for r in records if r.cause == cause and not r.failed)
        notes.append(
            f"Some cells are {example.status} ({code(cause)}): {code(known_errors.gist(example.message))}"
        )
    return notes[:8] + toolchain_notes.caveats(run)
