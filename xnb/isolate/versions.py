"""Run the small case on other versions of Triton."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.engine.parallel import OutOfTime
from xnb.findings.isolated import is_release, line_of, verdict_of
from xnb.findings.known_errors import PLACED, gist
from xnb.findings.signature import WRONG_VALUES, signature_of
from xnb.isolate.clock import Clock
from xnb.isolate.subject import Subject
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.isolation import VersionResult, Versions
from xnb.model.records import Record
from xnb.model.statuses import Status
from xnb.model.versions import clean_versions, is_version, version_key
from xnb.notes import say
from xnb.targets import catalog, deadline, releases
from xnb.targets.target import Target

MAX_DOWNLOADS = 6


def versions_to_try(
    own: str, known: Collection[str], at_hand: Collection[str], results: Mapping[str, VersionResult]
) -> Iterator[str]:
    """Choose versions so that few downloads find where a failure comes and goes.

    The caller adds each one to `results` before it takes the next.
    """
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
    """Return the untried releases in which a fix lies, or else the failure's start."""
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


_FORM = re.compile(r"(?m)^COMPILE_ONLY = \{[^}]*\bform\W+(ttgir|spirv)\b")
_NOT_FOR_OTHER_VERSIONS = {
    "ttgir": "TTGIR is the work of one Triton's passes, so other versions cannot show a fix.",
    "spirv": "Triton takes no part in building SPIR-V, so other versions cannot show a fix.",
}


def check_wanted(target: Target, wanted: Sequence[str]) -> list[str]:
    """Return the exact versions, with no download. Raise for one that cannot be had."""
    family, python = catalog.family_of(target.name), target.survey.python_version
    own = _own_version(target)
    exact = (v if v == own else releases.exact(v, family, python) for v in clean_versions(wanted))
    return list(dict.fromkeys(exact))


def find_versions(
    target: Target, options: Options, small: Subject, wanted: Sequence[str] | None, clock: Clock
) -> Iterator[Versions]:
    """Yield all that is known after each version. `wanted` comes from `check_wanted`."""
    own = _own_version(target)
    results = {own: _result(small.record.status, gist(small.record.message), same=True)}
    family, python = catalog.family_of(target.name), target.survey.python_version
    pointless = _why_versions_show_nothing(target, small)
    notes = [pointless] if pointless else _caveats(target, small)
    known: dict[str, releases.Origin] = {}

    def so_far() -> Versions:
        found: Versions = {
            "results": {v: results[v] for v in sorted(results, key=version_key)},
            "untried": sorted(known.keys() - results.keys(), key=version_key),
            "note": " ".join(notes),
        }
        if pointless:
            found["no_edges"] = True
        return found

    if family is None:
        notes.append("This vendor's Triton is on no index that xnb knows, so it needs wheels.")
    yield so_far()
    if family and not pointless:
        with deadline.until(clock.share(0.5).deadline):  # those in the cache need no index
            known, out_of_reach = releases.available(family, python)
        if out_of_reach:
            notes.append(f"{out_of_reach}, so there may be more releases, and newer ones.")
        yield so_far()
    at_hand = {version for version, origin in known.items() if origin is None}
    for version in versions_to_try(own, known, at_hand, results) if wanted is None else wanted:
        if version not in results:
            results[version] = _try(version, target, options, small, clock)
            yield so_far()


def _own_version(target: Target) -> str:
    """Name the target's Triton. A build that is no release gets a mark, such as +own."""
    facts, family = target.survey.environment, catalog.family_of(target.name)
    project, _, version = (facts.get("triton_distribution") or "").rpartition(" ")
    if target.triton or ("+" in version and is_version(version)):
        return target.triton or version
    projects = [name for index in family.indexes() for name in index.projects] if family else []
    commit = facts.get("triton_commit")
    if project.replace("_", "-") in projects and is_version(version) and not commit:
        return version
    number = re.match(r"\d+\.\d+\.\d+", facts.get("triton") or "")
    return f"{number[0] if number else '0.0.0'}+{f'git{commit[:8]}' if commit else 'own'}"


def _why_versions_show_nothing(target: Target, small: Subject) -> str:
    if target.inject:
        return "xnb injected this fault, so it belongs to no version."
    form = _FORM.search(small.source.text)
    return _NOT_FOR_OTHER_VERSIONS[form[1]] if form else ""


def _caveats(target: Target, small: Subject) -> list[str]:
    notes = []
    if not target.abilities.compiles:
        notes.append("Only each version's interpreter was run, and not its compiler.")
    if small.repeats > 1:
        notes.append(f"Results vary, so to pass is to be right in {small.repeats} launches.")
    return notes


def _try(
    version: str, target: Target, options: Options, small: Subject, clock: Clock
) -> VersionResult:
    if not clock.left:
        raise OutOfTime
    try:
        # In this thread, so that an interrupt ends pip and removes what it left.
        with deadline.until(clock.deadline):
            releases.install(version, catalog.family_of(target.name), target.survey.python_version)
    except XnbError as error:
        if not clock.left:
            raise OutOfTime from None
        say(str(error))  # not stored, since it may name a private index
        return _result("invalid", "It could not be installed.")
    try:
        other = clock.call(lambda: catalog.with_triton(target, version))
        with Evaluator(other, options) as evaluator:
            return clock.call(lambda: _measure(evaluator, small))
    except XnbError as error:
        said = str(error)
        is_self_check = said.startswith("xnb's self-check")
        why = "It fails xnb's self-check." if is_self_check else f"It does not start: {gist(said)}"
        return _result("invalid", why)


def _measure(evaluator: Evaluator, small: Subject) -> VersionResult:
    def measure(config: Config) -> Record:
        repeats = max(small.repeats, evaluator.options.repeats)
        return evaluator.evaluate(small.source, config, repeats=repeats).record

    evaluator.describe(small.source)
    record = measure(small.config)
    if record.status == "built" and small.record.status in WRONG_VALUES:
        return _result("invalid", "It builds, but nothing could judge its values.")
    if record.status == "invalid":
        why = record.message.partition("\n")[0]
        return _result("invalid", why.partition('": ')[2] if PLACED.match(why) else why)
    if record.good:
        return _result(record.status, "")
    same, said = small.fails_alike(record, "versions"), gist(record.message)
    # Wrong values or a silent death look alike whatever their cause. A compiler's words do not.
    is_certain = same and signature_of(record).complaint
    if small.passing is not None and not is_certain and not measure(small.passing).good:
        return _result("invalid", f"The good configuration fails too. The failing one: {said}")
    return _result(record.status, said, same=same)


def _result(status: Status, message: str, *, same: bool = False) -> VersionResult:
    return {"status": status, "same": same, "message": message[:500]}
