"""What to ask a reporter for: only what is missing, and would help with that error."""

from __future__ import annotations

from xnb.findings import known_errors
from xnb.findings.markdown import code
from xnb.importers.logs import Explanation
from xnb.model.vendors import INTEL
from xnb.triaging.attempt import WRONG_VALUES, errors_of

# These follow from another error, which the compiler prints on standard error.
_HIDE_THEIR_CAUSE = {"uni_sram", "pass_failure", "build_failure", "module_build_failure", "abort"}
_TITLES = {"triton": "Triton", "torch": "torch", "driver": "the driver", "igc": "IGC"}


def questions(explanation: Explanation, files: list[str], has_code: bool) -> list[str]:
    """Return them in Markdown. `files` are the names of those that were given."""
    reported, errors, asked = explanation.reported, errors_of(explanation), []
    if errors and all(error.status == "invalid" for error in errors):  # the remedy is known
        return []
    causes = {error.cause for error in errors}
    stages = {known_errors.stage_of(cause) for cause in causes} or {"pass", "run"}
    if not errors or causes & _HIDE_THEIR_CAUSE:
        asked.append("The whole log, with standard error.")
    given = {name.removesuffix(".txt") for name in files}
    if attachments := [n for n in reported.attachments if n.removesuffix(".txt") not in given]:
        asked.append(f"The attachments {', '.join(map(code, attachments))}.")
    elif not has_code and stages != {"setup"}:
        whole_script = "A whole script that shows the failure, or the kernel with its launch."
        asked.append("The kernel that fails, with its launch." if reported.tests else whole_script)
    helps = {"triton"} | ({"torch"} if stages & {"run", "setup"} else set())
    if stages & {"build", "run", "setup"} and not (
        causes == {WRONG_VALUES} and reported.torch_works_on
    ):
        helps |= (
            {"driver", "igc"} if reported.vendor == INTEL.name and "build" in stages else {"driver"}
        )
    known = {*reported.versions, *(["triton"] if reported.fails_on else [])}
    if unknown := [title for name, title in _TITLES.items() if name in helps - known]:
        asked.append(f"The exact version of: {', '.join(unknown)}.")
    if not reported.gpu and stages != {"source"}:
        asked.append("The GPU's model.")
    if stages & {"pass", "build"} and not has_code:
        asked.append(
            "A zip of Triton's cache after the failing run, made with `TRITON_CACHE_DIR` set to "
            "an empty folder."
        )
    if stages & {"pass", "build", "run"} and not reported.fails_on_newest:
        asked.append("Whether it also fails on the newest Triton.")
    return asked
