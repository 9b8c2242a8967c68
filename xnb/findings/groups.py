"""Group failing cells into findings, and word the verdict and the caveats of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TypedDict

from xnb.findings import blame, edges, faults, known_errors, lanes, strays, toolchain_notes
from xnb.findings.evidence import Diagnosis, results_vary
from xnb.findings.markdown import code, plain, printable
from xnb.findings.scope import Scope, other_axes, scope_of, sentences
from xnb.findings.signature import WRONG_VALUES, corrupts_values, signature_of
from xnb.findings.wording import FAILURES, counted, outcome
from xnb.model import vendors
from xnb.model.axes import Axes, Config, describe, key_of, tile_axis
from xnb.model.controls import Blame
from xnb.model.errors import XnbError
from xnb.model.faults import KNOWN_FAULTS, Fault
from xnb.model.header import what_ran_where
from xnb.model.launches import FIRST_WRONG_LAUNCH
from xnb.model.program import FAILED_CHECK
from xnb.model.records import Json, Record, Run
from xnb.model.statuses import Status
from xnb.model.strays import OUT_OF_BOUNDS, Place, Stray
from xnb.store.join import split

MAX_RULES = 20  # causes are few; this bounds the work on a file that says otherwise
_MAX_CAVEATS = 8
_NO_REFERENCE = (
    "The test case has no reference, so the expected values come from Triton's interpreter. The "
    "interpreter can be wrong too."
)
_NO_CHECK = (
    "The code has no check of its results, so each launch was compared with Triton's interpreter. "
    "That cannot show a fault in the kernel's own logic."
)
_REBUILT_OFF_DEVICE = (
    "When a kernel spills registers, the driver builds it again in large GRF mode, and does not say "
    "so. `spill_bytes` is from the first build, and `rebuilt_spill_bytes` is from the second."
)
_REBUILT_ON_DEVICE = (
    "The driver built some kernels again in large GRF mode, and did not say so. "
    "Their figures are from the second build."
)


class ExactEdge(TypedDict):
    passing: Config
    failing: Config


@dataclass(frozen=True)
class Basis:
    """What a finding was made from, for code that words it anew."""

    group: list[Record]  # its example first
    diagnosis: Diagnosis
    condition: str  # the rule with its limits, in Markdown; empty if there is none
    doubts: list[str]  # how far that can be trusted


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause of failure. docs/reference.md describes the fields, and `str()` gives sentences."""

    status: Status
    cause: str | None
    count: int
    rule: str | None = None
    exceptions: list[Config] = field(default_factory=list)
    irrelevant: list[str] = field(default_factory=list)
    smallest: Config
    neighbour: Config | None = None
    edges: list[ExactEdge] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    stage: str | None = None
    compiler_pass: str | None = None
    blame: Blame
    headline: str
    evidence: list[str]
    rivals: list[str] = field(default_factory=list)
    varies: bool = False
    size_dependent_rule: str | None = None
    axes: list[str] = field(default_factory=list)
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    known: str | None = None
    basis: Basis = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.evidence])

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> Json:
        names = [each.name for each in fields(self) if each.name != "basis"]
        return {name: getattr(self, name) for name in names} | {"text": self.text}


class Findings(list[Finding]):
    def __call__(self) -> Findings:
        """Return this list, so that `sweep.findings()` works as `sweep.findings` does."""
        return self

    @property
    def axes(self) -> list[str]:
        """The axes that the rules are about. A picture opens on them."""
        return list(dict.fromkeys(name for finding in self for name in finding.axes))

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "No configuration fails."

    def _repr_markdown_(self) -> str:
        items = (f"- **{f.headline}**" + "".join(f"\n  - {e}" for e in f.evidence) for f in self)
        return "\n".join(items) or "No configuration fails."


def group_failures(run: Run) -> list[list[Record]]:
    """Group the failures by signature. The largest group comes first, and in it the smallest cell."""
    groups: dict[object, list[Record]] = {}
    failing = sorted((r for r in run.records if r.failed), key=edges.size_of)
    known = {_launch_of(run, r) for r in failing if r.status in WRONG_VALUES} - {None}
    corrupt = [r for r in failing if corrupts_values(r.status, r.cause)]
    varies = any(results_vary(r, run.controls.get(key_of(r.config))) for r in corrupt)
    is_one_fault = varies and any(r.status == "runtime_error" for r in corrupt)
    for record in failing:
        # Two faults of one family can both be a wrong result.
        fault, launch = _fault_of_family(run, record), _launch_of(run, record)
        signature: object = signature_of(record)
        if corrupts_values(record.status, record.cause):
            signature = "values or address" if is_one_fault else signature
            if launch is None and len(known) == 1 and FIRST_WRONG_LAUNCH not in record.metrics:
                (launch,) = known  # it was not looked for
        groups.setdefault((signature, fault and fault["id"], launch), []).append(record)
    return sorted(groups.values(), key=len, reverse=True)


def _launch_of(run: Run, record: Record) -> str | None:
    """Return the kernel that failed, where that may differ between failures of one signature."""
    if run.program:
        return failing_kernel(run, record)
    return record.kernel if record.has_several_kernels and "probe" not in run.header else None


def _fault_of_family(run: Run, record: Record) -> Fault | None:
    return faults.known_fault(run, record) if run.is_family else None


def find(run: Run) -> Findings:
    groups = group_failures(run)[:MAX_RULES]
    axes = run.axes if groups else {}
    judged = [record for record in run.records if record.status != "invalid"]
    along_n = edges.edges_along(run, "n") if "n" in axes else []
    found = Findings(_finding(run, axes, judged, group, along_n) for group in groups)
    for record, stray in strays.hidden(run):
        finding = _hidden_stray(run, record, stray)
        if not any((each.file, each.line) == (finding.file, finding.line) for each in found):
            found.append(finding)
    return found


def _hidden_stray(run: Run, record: Record, stray: Stray) -> Finding:
    diagnosis, place = blame.of_group(run, [record]), stray.get("place")
    good = outcome(record.config, record.status)
    return Finding(
        status=record.status,
        cause=OUT_OF_BOUNDS,
        count=1,
        smallest=record.config,
        blame=diagnosis.blame,
        headline=f"The kernel {stray['access']}s out of bounds, although {good}.",
        evidence=[strays.words(stray), *diagnosis.sentences()],
        kernel=stray["kernel"],
        file=place and place["file"],
        line=place and place["line"],
        basis=Basis([replace(record, stray=stray)], diagnosis, "", []),
    )


def failing_kernel(run: Run, record: Record, place: Place | None = None) -> str | None:
    """Return the kernel that failed, if there is evidence. Of several, the last is no likelier."""
    if facts := run.header["case"].get("compile_only"):
        return facts["kernel"]
    if known := (place and place.get("kernel")) or record.kernel:
        return known
    names = [kernel["name"] for kernel in record.kernels]
    was_being_built = names and record.phase == "compile"
    is_alone = len(set(names)) == 1 and record.phase not in ("inputs", "reference")
    return names[-1] if was_being_built or is_alone else None


def _finding(
    run: Run, axes: Axes, judged: list[Record], group: list[Record], along_n: list[edges.Edge]
) -> Finding:
    diagnosis = blame.of_group(run, group)
    first, place = group[0], diagnosis.place
    if key_of(first.config) in run.controls:  # its error may be rounding, where another's is not
        first = next(record for record in group if record.config == diagnosis.config)
    scope = scope_of(run, judged, group)
    rule = scope.rule
    about = [name for name in axes if rule and name in rule.axes]
    irrelevant, left_open = other_axes(scope)
    evidence = _symptoms(first) + toolchain_notes.versions_affected(run, judged, group)
    controls = run.controls.get(key_of(first.config))
    known = controls.get("known") if controls else None
    if fault := _fault_of_family(run, first):
        known = fault["id"]
        evidence.insert(0, f"It matches the known fault {plain(known)}: {plain(fault['title'])}.")
    elif known in KNOWN_FAULTS:
        like = f"It is like the known fault {known}: {KNOWN_FAULTS[known]}."
        evidence.insert(0, f"{like} That fault's workaround cures it.")
    doubts = sentences(scope, axes, irrelevant, left_open)
    own_edges = [edge for edge in along_n if id(edge.failing) in scope.members]
    sharp = [edge for edge in own_edges if abs(edge.values[0] - edge.values[1]) == 1]
    if rule and not rule.has_remainder:
        if "n" in rule.subjects or sharp:
            doubts += _edge_in_n(sharp or own_edges)
        doubts += _recovery(judged, scope.members, tile_axis(axes))
    evidence += doubts + diagnosis.sentences()
    neighbour = edges.nearest_passing(run, first, axes)
    others = [record for record in group if record is not first]
    return Finding(
        status=first.status,
        cause=first.cause,
        count=len(group),
        rule=rule.text if rule else None,
        exceptions=[record.config for record in scope.exceptions],
        irrelevant=irrelevant,
        smallest=first.config,
        neighbour=neighbour.config if neighbour else None,
        edges=[{"passing": e.passing.config, "failing": e.failing.config} for e in sharp],
        patterns=list(dict.fromkeys(name for each in first.lanes for name in each["patterns"])),
        stage=first.stage,
        compiler_pass=signature_of(first).compiler_pass,
        blame=diagnosis.blame,
        headline=_headline(first.status, scope, len(group), len(judged)),
        evidence=evidence,
        rivals=[rival.text for rival in rule.rivals] if rule else [],
        varies=scope.varies,
        size_dependent_rule=_size_dependent(scope, edges.cap_axis(run, about)),
        axes=about,
        kernel=diagnosis.kernel or failing_kernel(run, first, place),
        file=place["file"] if place else None,
        line=place["line"] if place else None,
        known=known or None,
        basis=Basis([first, *others], diagnosis, _condition(scope, len(judged)), doubts),
    )


def _headline(status: Status, scope: Scope, count: int, judged: int) -> str:
    what, rule = FAILURES[status], scope.rule
    text = f"{what} in {count:,} of {judged:,} configurations"
    if count == judged and not (rule and rule.axes):
        share = "the only configuration" if judged == 1 else f"all {judged:,} configurations"
        return f"{what} in {share}."
    if rule is None:
        return f"{text}." if scope.varies else f"{text}. No simple condition describes them."
    if not rule.axes:
        return f"{text}. The others fail in another way."
    return f"{text}, where {_condition(scope, judged)}."


def _condition(scope: Scope, judged: int) -> str:
    if not (scope.rule and scope.rule.axes):
        return ""
    limits = []
    if scope.exceptions:
        limits.append(f"with {counted(len(scope.exceptions), 'exception')}")
    if len(scope.cells) < judged:
        limits.append("ignoring other failures")
    if scope.broken:
        limits.append("in this sweep only")
    return code(scope.rule.text) + (f" ({'; '.join(limits)})" if limits else "")


def _size_dependent(scope: Scope, tile: str | None) -> str | None:
    rules = (scope.rule, *scope.rule.rivals) if scope.rule else ()
    return next((each.text for each in rules if tile and each.moves_with_n(tile)), None)


def _edge_in_n(found: list[edges.Edge]) -> list[str]:
    if len({edge.values for edge in found}) != 1:
        return []
    passing, failing = found[0].values
    verb = "passes" if all(edge.passing.status == "pass" for edge in found) else "compiles"
    known = "known" if abs(passing - failing) == 1 else "not known"
    return [f"The exact limit of `n` is {known}: {passing:,} {verb}, and {failing:,} fails."]


def _recovery(judged: list[Record], members: set[int], tile: str | None) -> list[str]:
    """Warn if a tile is good although a smaller one fails."""
    if tile is None:
        return []
    for line in edges.lines_along(judged, tile):
        for before, after in zip(line[1:], line[2:]):
            if line[0].good and id(before) in members and after.good:
                larger = outcome({tile: after.config[tile]}, after.status)
                return [
                    f"A larger {code(tile)} can work again: {outcome(before.config, before.status)}"
                    f", but the same with {larger}. Do not rely on the condition for values that "
                    "were not tested."
                ]
    return []


def _symptoms(record: Record) -> list[str]:
    example = f"With {code(describe(record.config))}"
    if record.stray:
        return [f"{example}, {strays.words(record.stray)}"]
    if record.lanes:
        check = [f"The check says: {code(record.message)}"] if record.cause == FAILED_CHECK else []
        return [f"{example}: " + " ".join(map(lanes.describe, record.lanes)), *check]
    said = [f"{example}, the error is: {code(known_errors.gist(record.message))}"]
    meaning = known_errors.meaning(record.cause)
    # An output of the wrong shape has the same cause id as tiles that do not broadcast.
    if meaning and record.status != "wrong":
        said.insert(0, meaning)
    if record.phase == "compile" and record.stage and record.status != "out_of_resources":
        name = signature_of(record).compiler_pass
        inside = f", in {code(name)}" if name else ""
        said.append(f"Compilation stops at the {code(record.stage)} stage{inside}.")
    return said


def verdict(run: Run, findings: Findings) -> str:
    """Say how many configurations fail, and how many were left out."""
    counts = Counter(record.status for record in run.cells.values())
    judged = len(run.cells) - counts["invalid"]
    failed = judged - counts["pass"] - counts["built"]
    if not judged:
        text = "No configuration could be tested."
    elif not failed and _checks_no_value(run):
        ran = "The only configuration runs" if judged == 1 else f"All {judged:,} configurations run"
        lack = "check" if run.program else "reference"
        text = f"{ran}, but no value was checked: there is no {lack}, and nothing was compiled."
    elif judged == 1:
        ending = "compiles. It was not run" if counts["built"] else "passes"
        text = f"The only configuration {'fails' if failed else ending}."
    elif failed:
        rule = findings[0].rule if len(findings) == 1 and not findings[0].exceptions else None
        where = f", where {code(rule)}" if rule and failed < judged else ""
        text = f"{failed:,} of {judged:,} configurations fail{where}."
    elif counts["built"]:
        not_run = "Some were not run." if counts["pass"] else "None was run."
        text = f"All {judged:,} configurations compile. {not_run}"
    else:
        text = f"All {judged:,} configurations pass."
    if hidden := [] if failed else strays.hidden(run):
        stray = hidden[0][1]
        text += f" But {code(stray['kernel'])} {stray['access']}s out of bounds."
    more = " more" if judged else ""
    for count, fate in ((counts["invalid"], "skipped"), (run.unmeasured, "not measured")):
        if count:
            text += f" {count:,}{more} {'was' if count == 1 else 'were'} {fate}."
    return text


def _checks_no_value(run: Run) -> bool:
    """Return whether the interpreter was only compared with itself."""
    return not any(
        p.abilities.compiles
        or p.header["target"]["inject"]
        or p.header["case"].get("has_reference")
        for p in split(run).values() or [run]
    )


def is_red(run: Run) -> bool:
    return any(record.failed for record in run.cells.values()) or bool(strays.hidden(run))


def check(runs: list[Run], verdict: str) -> None:
    """Raise, unless some cell was judged and none failed."""
    records = [record for run in runs for record in run.cells.values()]
    if any(map(is_red, runs)):
        raise XnbError(f"The check failed. {verdict}")
    if not any(record.good for record in records):
        why = f" The first says: {known_errors.gist(records[0].message)}" if records else ""
        raise XnbError(
            f"The check failed, because no configuration could be tested.{printable(why)}"
        )


def provenance(run: Run) -> str:
    target, summary = run.header["target"]["name"], what_ran_where(run.header)
    return f"{'Code' if run.program else 'Test case'} {code(run.name)}, target {code(target)}: {plain(summary)}."


def injected(fault: str) -> str:
    return (
        f"xnb injected the fault {code(fault)} on purpose. This is not a measurement of a fault "
        "in a real compiler."
    )


def doubts(run: Run) -> list[str]:
    """Return what weakens the verdict itself. A comment always shows these."""
    notes, records = [], run.cells.values()
    if inject := run.header["target"]["inject"]:
        notes.append(f"SIMULATED: {injected(inject)}")
    compared = any(record.status == "pass" or record.lanes for record in records)
    if compared and _checks_no_value(run):
        notes += ["No value was checked."] if any(record.failed for record in records) else []
    elif compared and not run.header["case"].get("has_reference"):
        notes.append(_NO_CHECK if run.program else _NO_REFERENCE)
    notes += map(plain, run.source.facts.get("doubts", []))
    if any(record.metrics.get("unguarded_tensors") for record in records):
        notes.append(
            "A write out of bounds may have gone unseen: a tensor was too large to guard, or the "
            "kernel also reaches it through another address."
        )
    notes += toolchain_notes.on_binaries(run)
    return notes + strays.unfinished(run) + vendors.caveats(run.header["environment"])


def caveats(run: Run) -> list[str]:
    """Return all that a user must know before trusting the results."""
    notes, records = doubts(run), run.cells.values()
    if any(record.metrics.get("rebuilt") for record in records):
        notes.append(_REBUILT_ON_DEVICE if run.abilities.on_device else _REBUILT_OFF_DEVICE)
    notes += map(plain, run.source.facts.get("notes", []))
    notes = (notes + _not_tested(records))[:_MAX_CAVEATS]
    facts = run.header["case"].get("compile_only")
    if facts and facts["form"] == "spirv":  # Triton compiled nothing
        return notes
    return notes + toolchain_notes.caveats(run)


def _not_tested(records: Iterable[Record]) -> list[str]:
    """Count the cells that stopped early without failing, for each cause."""
    groups: dict[tuple[Status, str], list[Record]] = {}
    for record in records:
        if record.cause and not record.failed:
            groups.setdefault((record.status, record.cause), []).append(record)
    notes = []
    for (status, _), group in groups.items():
        were = "was" if len(group) == 1 else "were"
        fates = {"invalid": f"{were} skipped", "built": f"{were} only compiled"}
        fate = fates.get(status, "passed")
        message = code(known_errors.gist(group[0].message))
        reason = "The reason" if len(group) == 1 else "The reason for the first"
        notes.append(f"{counted(len(group), 'configuration')} {fate}. {reason} is: {message}")
    return notes
