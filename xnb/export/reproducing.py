"""For the comment: the command that reproduces a failure, its script and its log."""

from __future__ import annotations

import re

from xnb.export import case_code, shell, verification
from xnb.export.evidence import Evidence
from xnb.export.needs import Needs
from xnb.findings.markdown import code, details, fence

_MAX_SCRIPT_CHARACTERS = 32_768
_OWN_FRAME = re.compile(
    r'^  File "(?:[^"\n]*[/\\])?xnb[/\\](?:worker|targets)[/\\].*\n(?:    .*\n)*', re.M
)


def blocks(
    evidence: Evidence,
    tried: verification.Verification,
    is_first: bool,
    with_script: bool,
    log_size: int,
) -> list[str]:
    """Only the first failure explains its command."""
    name, needs = evidence.script_name, evidence.needs
    command = shell.join(verification.command(needs, name, tried.plain))
    words = [tried.words, *(_about_command(needs) if is_first else [])]
    found = [
        f"**To reproduce,** {_where(needs)}:\n\n{fence(command, 'sh')}\n\n{' '.join(words)}",
    ]
    if is_first and not tried.plain:
        found.append(_about_xnb(needs, name))
    script = f"It has {len(evidence.script):,} characters, so it is only in results.zip."
    if with_script and len(evidence.script) <= _MAX_SCRIPT_CHARACTERS:
        script = fence(evidence.script, "python")
    found.append(details(f"<code>{name}</code>", f"{_about_script(needs)}\n\n{script}"))
    if evidence.ocloc_line:
        body = (
            "results.zip holds the SPIR-V that Triton wrote. Unpack it, and build that with "
            f"Intel's offline compiler:\n\n{fence(evidence.ocloc_line, 'sh')}"
        )
        found.append(details("The build alone, with no Python and no GPU", body))
    log = re.sub(r"(?m)^xnb\.[\w.]+\.Refusal: ", "", _OWN_FRAME.sub("", evidence.log))
    # torch-xpu-ops reads a line that starts so as a list of tests to skip.
    log = log[-log_size:].replace("Cases:", "Cases :")
    return [*found, details("Log", fence(log))] if log else found


def _where(needs: Needs) -> str:
    abilities = needs.run.abilities
    if not abilities.on_device and needs.run.header["target"]["kind"] != "joined":
        return "with no GPU"
    return f"on {abilities.vendor.hardware}" if abilities.vendor else "on the GPU"


def _about_command(needs: Needs) -> list[str]:
    words = [
        "The reproducer is below, and in results.zip. It exits with 1 while the failure is there."
    ]
    if needs.passing:
        words.append("With `--passing` it runs the nearest configuration that works.")
    return words


def _about_xnb(needs: Needs, name: str) -> str:
    abilities = needs.run.abilities
    words = ["xnb is not on PyPI: `pip install .` in its source folder installs it."]
    plain = code(f"python {name}")
    if needs.run.header["target"]["inject"]:
        words.append(f"The fault is simulated by xnb, so {plain} alone does not show it.")
    elif not abilities.compiles:
        words.append(f"It fixes gaps in Triton's interpreter. {plain} uses that as it is.")
    elif abilities.vendor:
        also = (
            "with that Triton installed"
            if abilities.on_device
            else f"on {abilities.vendor.hardware}"
        )
        words.append(f"Without xnb, run {plain} {also}; that was not tried.")
    return " ".join(words)


def _about_script(needs: Needs) -> str:
    others = [code(name) for name in sorted(case_code.other_modules(needs.source))[:10]]
    version = needs.run.triton_of(needs.failing.config)
    triton = f"Triton {code(version)}" if version else "Triton"
    words = [f"It needs {', '.join(['torch', *others])} and {triton}."]
    if needs.oracle:
        words.append(
            "There is no reference, so it compares with Triton's interpreter, "
            "which can be wrong too."
        )
    if needs.run.header["target"]["kind"] == "joined":
        words.append("It has the source of the first test, the only one that the file kept.")
    return " ".join(words)
