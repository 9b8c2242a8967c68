"""Describe the passes that a failure needs, and the settings that make it go away."""

from __future__ import annotations

from xnb.findings.evidence import OWN_FAULTS
from xnb.findings.markdown import code
from xnb.findings.wording import listed, note_sentences
from xnb.model.controls import Blame
from xnb.model.isolation import Cure, Passes
from xnb.model.statuses import GOOD, Status

_MAX_WORKAROUNDS = 4
_VERBS = {"pass": "passes", "built": "builds", "invalid": "could not be tested"}


def verb(status: Status) -> str:
    """Return what a test did. What was only built is never said to pass."""
    return _VERBS.get(status, "still fails")


def sentences(passes: Passes, name: str, blame: Blame) -> list[str]:
    """Say what the search of passes and settings found. `name` is what the small case is called."""
    needed = [cure for cure in passes["cures"] if cure["kind"] == "pass"]
    settings = [cure for cure in passes["cures"] if cure["kind"] != "pass"]
    said = []
    if needed:
        several = len(needed) > 1
        what, one = ("each of the passes", "any one of them") if several else ("the pass", "it")
        said.append(
            f"The failure needs {what} {_names(needed)}: without {one}, {name} {_verb(needed)}."
        )
        said += _on_the_original(needed, "without")
        if blame == "compiler":
            said.append("A pass that is needed may only expose a fault that lies elsewhere.")
    if settings:
        choice = "any one of " if len(settings) > 1 else ""
        said.append(f"With {choice}{_names(settings)}, {name} {_verb(settings)}.")
        said += _on_the_original(settings, "with")
    if passes["cures"] and blame != "compiler":
        said.append("That does not show a fault of the compiler.")
    return said + _coverage(passes)


def _names(cures: list[Cure]) -> str:
    return listed([cure["name"] for cure in cures])


def _verb(cures: list[Cure]) -> str:
    return "passes" if all(cure["status"] == "pass" for cure in cures) else "builds"


def _on_the_original(cures: list[Cure], how: str) -> list[str]:
    outcomes: dict[str, list[Cure]] = {}
    for cure in cures:
        outcome = verb(cure["original"]) if "original" in cure else "was not tested"
        outcomes.setdefault(outcome, []).append(cure)
    said = []
    for outcome, group in outcomes.items():
        also = " also" if group[0].get("original") in GOOD else ""
        which = _names(group) if len(outcomes) > 1 else "it" if len(group) == 1 else "them"
        choice = "any one of " if len(group) > 1 else ""
        said.append(f"The original kernel{also} {outcome} {how} {choice}{which}.")
    return said


def _coverage(passes: Passes) -> list[str]:
    said = ["No pass and no setting was tried."]
    if count := len(passes["tried"]):
        tried = "1 pass or setting was" if count == 1 else f"{count:,} passes and settings were"
        none = "" if passes["cures"] else ", and none made the failure go away"
        said = [f"{tried} tried{none}."]
    if idle := len(passes.get("idle", [])):
        said.append(f"{idle:,} more {'has' if idle == 1 else 'have'} no effect on this kernel.")
    if passes["undecided"]:
        said.append(
            f"There is no answer for {listed(passes['undecided'])}, since the test then fails in "
            "another way or cannot be judged."
        )
    if count and not passes["complete"]:
        said.append("This search was not finished.")
    return said + note_sentences(passes["note"])


def workarounds(cures: list[Cure], blame: Blame) -> list[str]:
    """Advise the settings that cured the user's own kernel, unless that kernel is at fault."""
    usable = [cure for cure in cures if cure["kind"] != "pass" and cure.get("original") in GOOD]
    if not usable or blame in OWN_FAULTS:
        return []
    how = {"switch": "set the environment variable", "option": "launch with"}
    ways = (f"{how[cure['kind']]} {code(cure['name'])}" for cure in usable[:_MAX_WORKAROUNDS])
    said = ", or ".join(ways)
    ran = all(cure["original"] == "pass" for cure in usable)
    scope = "It was tested in one configuration" + ("." if ran else ", and nothing was run.")
    return [f"{said[0].upper()}{said[1:]}.", scope]
