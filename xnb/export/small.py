"""What goes with an isolated finding: the start of the comment, a script, and files for the zip."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.export import evidence, reproducing
from xnb.export.evidence import Evidence
from xnb.export.needs import Needs
from xnb.export.verification import Verification
from xnb.findings.isolated import Isolated
from xnb.findings.markdown import code, details, fence
from xnb.findings.names import listed
from xnb.views import isolated_code
from xnb.views.isolated import Style, original_blocks, small_case_blocks

_MAX_DIFFS = 2
_MAX_DIFF_LINES = 80


@dataclass(frozen=True)
class SmallCase:
    isolated: Isolated
    evidence: Evidence
    tried: Verification


def needs_of(isolated: Isolated) -> Needs:
    passing = isolated.passing
    return Needs(isolated.small, isolated.failing, passing.config if passing else None)


def _suffix(isolated: Isolated) -> str:
    return f"small_{isolated.number}" if isolated.number > 1 else "small"


def gather(isolated: Isolated) -> Evidence:
    """In the zip, the first finding's files are in small/, and the second's in small_2/."""
    folder = _suffix(isolated)
    found = evidence.of_pair(
        needs_of(isolated), isolated.passing, f"repro_{folder}.py", f"{folder}/"
    )
    texts = {
        "case.py": isolated.small.source.text,
        "original.py": isolated.stored["shrinking"]["original"],
    }
    for number, cure in enumerate(isolated_code.cures_with_ir(isolated.stored), 1):
        stem = f"passes/{number}_{evidence.safe_name(cure['name'])}"
        texts[f"{stem}.before.mlir"] = cure["before"]
        if "after" in cure:
            texts[f"{stem}.after.mlir"] = cure["after"]
    found.files.update({f"{folder}/{k}": v.encode(errors="replace") for k, v in texts.items()})
    return found


def blocks(case: SmallCase, is_first: bool, with_script: bool, log_size: int) -> list[str]:
    isolated, style = case.isolated, Style(size=2 * log_size)
    found = small_case_blocks(isolated, style)
    found += reproducing.blocks(case.evidence, case.tried, is_first, with_script, log_size)
    if original := original_blocks(isolated, style):
        found.append(details("Where its lines come from", "\n\n".join(original)))
    return found + _pass_blocks(isolated, log_size)


def _pass_blocks(isolated: Isolated, size: int) -> list[str]:
    """A pass that rewrites everything has no diff worth reading."""
    cures = isolated_code.cures_with_ir(isolated.stored)
    tried = isolated.stored["passes"]["tried"] if "passes" in isolated.stored else []
    body = []
    if cures:
        folder = code(f"{_suffix(isolated)}/passes")
        sides = "before and after" if all("after" in cure for cure in cures) else "before"
        names = listed([cure["name"] for cure in cures])
        body.append(f"In results.zip, {folder} holds the IR {sides} {names}.")
    diffs = filter(None, map(isolated_code.diff_around, cures))
    short = [diff for diff in diffs if diff.count("\n") < _MAX_DIFF_LINES and len(diff) <= size]
    body += [fence(diff, "diff") for diff in short[:_MAX_DIFFS]]
    if tried:
        body.append(f"These were tried: {code(', '.join(tried), size)}")
    return [details("The passes", "\n\n".join(body))] if body else []
