"""Read a pasted log, and say what its errors mean."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from xnb import files
from xnb.findings.blocks import Block, Shown, bullets, paragraph, stacked
from xnb.findings.known_errors import Match
from xnb.findings.markdown import wrap
from xnb.findings.signature import MISMATCH
from xnb.importers.documents import as_text
from xnb.importers.logs.advice import advise
from xnb.importers.logs.errors import Scene, errors_in
from xnb.importers.logs.prose import condensed
from xnb.importers.logs.reported import Reported, read_reported
from xnb.model.axes import describe
from xnb.model.errors import XnbError
from xnb.model.vendors import VENDORS

LIMIT = 16 << 20
_LISTED = 5
_UNKNOWN = (
    "xnb knows no error in this log. Check that it is whole: compilers print the cause on "
    "standard error, above the traceback. If a kernel does fail, `xnb triage FILE --out DIR` "
    "makes a case of the script or the kernel in a report, and shows where it breaks."
)

# Browsers, notebooks and pagers each have a way to show the escape character.
_COLOUR = re.compile(
    r"(?:[\x1b\ufffd\u241b]|\^\[|\\x1b|\\033|\\u001b)\[[0-9;:?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"
    r"|\[[0-9][0-9;]{0,20}m(?![\w\]]{0,3}\])"
)
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\ufeff]")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = "(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
# Each takes at most one space with it: any others are the code's indentation.
_PREFIXES = (
    r" {0,3}> ?",  # Markdown
    rf"[VDIWEFC]\d{{4}} {_CLOCK} {{1,8}}\d{{1,20}} [^\]]{{1,300}}:\d{{1,6}}\] ?",  # glog
    r"\[(?:!?[\d-]{1,6}(?:/[\d_-]{1,9}){1,2}|__\w{1,40})\] ?",  # torch's compile id and artifact
    rf"torch[\w.]{{1,100}}: \[{_LEVEL}\] ?",
    r"\[rank\d{1,6}\]: ?|\[default\d{1,6}\]:",  # torch.distributed; torchrun
    rf"(?:[^\t]{{1,200}}\t[^\t]{{1,200}}\t)?{_STAMP}(?: |$)|\[{_STAMP}\] ?",  # CI
    r"##\[(?:error|warning)\]|#\d{1,3} \d{1,5}\.\d{1,3}(?: |$)",  # GitHub Actions; docker build
    r"\([\w:.-]{1,60}(?: \w{1,20})? pid=\d{1,9}(?:, ip=[\d.]{7,15})?\) ?",  # vLLM and Ray workers
    rf"{_LEVEL} \d\d-\d\d {_CLOCK} \[?[\w./]{{1,200}}:\d{{1,6}}\] ?",  # vLLM
    rf"{_LEVEL}:[\w.]{{1,100}}:|(?:- [\w.]{{1,100}} )?- {_LEVEL} - ?|\[{_LEVEL}\](?: |$)",  # logging
)
_PREFIX = re.compile(f"^(?:{'|'.join(_PREFIXES)}){{1,12}}")
_PYTEST = re.compile(r"E(?: {3,}|\s*$)")


@dataclass(frozen=True, repr=False)
class Explanation(Shown):
    """The root errors of a log, and the facts that it states."""

    matches: list[Match]
    consequences: list[str]  # the causes that only followed from those
    reported: Reported
    text: str  # the log, clean and condensed

    @property
    def errors(self) -> list[Match]:
        """The matches. If there are none, a complaint of wrong values in prose counts as one."""
        if self.matches or not self.reported.says_wrong:
            return self.matches
        return [Match(MISMATCH, None, "The report says that the values are wrong.", "", {})]

    def to_json(self) -> dict[str, Any]:
        return {
            "matches": [
                {
                    "cause": match.cause,
                    "meaning": match.meaning,
                    "likely_causes": list(match.likely_causes),
                    "next": list(match.next),
                    "line": match.line,
                    **match.figures,
                    **({"config": match.config} if match.config else {}),
                    **({"tests": list(match.tests)} if match.tests else {}),
                }
                for match in self.matches
            ],
            "reported": self.reported.to_json(),
        }

    def _blocks(self) -> list[Block]:
        blocks = [] if self.matches else [paragraph(_UNKNOWN)]
        before = None
        for match in self.matches:
            said = f"{match.cause}: {match.meaning}"
            parts = [Block(f"**`{match.cause}`**: {match.meaning}", wrap(said))]
            parts.append(_quoted(_evidence(match), "  | "))
            advice = {"Likely causes:": match.likely_causes, "Next:": match.next}
            for title, items in advice.items() if advice != before else ():
                parts += [Block(title, f"  {title}"), bullets(items)]
            blocks.append(stacked(*parts))
            before = advice
        if causes := ", ".join(f"`{cause}`" for cause in self.consequences):
            blocks.append(paragraph(f"Also in the log, and taken as a consequence: {causes}."))
        if facts := self._facts():
            blocks.append(stacked(paragraph("The log also says:"), _quoted(facts, "  ")))
        return blocks

    def _facts(self) -> list[str]:
        """Return what the log states, less what a match has shown."""
        said = self.reported
        kernels = [match.figures.get("kernel") for match in self.matches]
        configs = [match.config for match in self.matches]
        device = said.gpu or (VENDORS[said.vendor].hardware if said.vendor else None)
        facts = {
            "kernel": None if said.kernel in kernels else said.kernel,
            "configuration": None if said.config in configs else describe(said.config),
            "device": device,
            "target": said.target,
            "system": said.os,
            "versions": ", ".join(f"{name} {value}" for name, value in said.versions.items()),
            "works with Triton": ", ".join(said.works_on),
            "fails with Triton": ", ".join(said.fails_on),
            "attached": _some(said.attachments),
        }
        return [" ".join(f"{name}: {value}".split()) for name, value in facts.items() if value]


def explain(text: str) -> Explanation:
    """Name the errors in a log's text, with their meaning and what to run next."""
    if not isinstance(text, str):
        raise XnbError(
            f"explain takes the text of a log, not a {type(text).__name__}. "
            "Pass str(error) for an exception, or xnb.importers.logs.read_log(path) for a file."
        )
    _check_size(len(text), "The text")
    return explain_cleaned(clean(as_text(text)))


def explain_cleaned(text: str) -> Explanation:
    short = condensed(text)
    reported, vendor = read_reported(text, short)
    roots, consequences = errors_in(text)
    log = Scene([text])
    matches = [advise(error, log, vendor, reported.target) for error in roots]
    named = [match for match in matches if "kernel" in match.figures]
    if len({match.figures["kernel"] for match in named}) > 1:  # keep one fault's facts together
        reported = replace(reported, kernel=str(named[0].figures["kernel"]), config=named[0].config)
    return Explanation(matches, consequences, reported, short)


def read_log(path: files.StrPath) -> str:
    """Return the text of a log file, or of standard input for "-"."""
    if path != "-":
        return files.read_text(path, what="log", limit=LIMIT)
    raw = sys.stdin.buffer.read(LIMIT + 1)
    _check_size(len(raw), "Standard input")
    return files.decode(raw)


def clean(text: str) -> str:
    """Remove log prefixes, colours and quoting, and keep the indentation that the program printed."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    lines = []
    margin = 0
    for line in _INVISIBLE.sub("", _COLOUR.sub("", text)).split("\n"):
        line = _PREFIX.sub("", line)
        if marker := _PYTEST.match(line):
            # pytest pads a whole message alike, by as much as its first line shows.
            margin = margin or marker.end()
            line = _PREFIX.sub("", line[min(margin, marker.end()) :])
        else:
            margin = 0
        lines.append(line)
    return "\n".join(lines)


def _check_size(size: int, what: str) -> None:
    if size > LIMIT:
        raise XnbError(
            f"{what} is over {LIMIT >> 20} MiB, the limit for a log. "
            "Cut it down to the part that matters."
        )


def _evidence(match: Match) -> list[str]:
    figures = {
        name: value
        for name, value in match.figures.items()
        if name != "assertion" or str(value) not in match.line
    }
    lines = [
        match.line,
        ", ".join(f"{name} = {value}" for name, value in figures.items()),
        match.config and f"configuration: {describe(match.config)}",
        match.tests and f"in {_some(match.tests)}",
    ]
    return [" ".join(str(line).split()) for line in lines if line]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def _quoted(lines: list[str], margin: str) -> Block:
    # An indented block has no closing fence that the log's text could supply.
    return Block(*("\n".join(start + line for line in lines) for start in ("    ", margin)))
