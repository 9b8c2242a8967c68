"""An isolated finding, as Markdown and for a terminal."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from xnb.findings import groups, known_errors, markdown
from xnb.findings.isolated import Isolated, isolated_findings
from xnb.findings.markdown import code, wrap
from xnb.model import lanes
from xnb.model.records import Record, Run
from xnb.views import isolated_code

_MAX_VALUES = 4
_MAX_OUTPUTS = 2
_MAX_LAUNCH_LINES = 30
_MAX_LAUNCH_CHARACTERS = 2000
_RIGHT = {"interpreter": "Triton's interpreter", "repeat": "another run"}


@dataclass(frozen=True)
class Style:
    terminal: bool = False
    size: int = 8000  # the most characters of one piece of code

    def words(self, text: str, bold: str = "", bullet: str = "") -> str:
        if self.terminal:
            return wrap(f"{bold} {text}".strip(), bullet)
        return bullet + f"{bold and f'**{bold}**'} {text}".strip()

    def listing(self, text: str, language: str) -> str:
        if len(text) > self.size:
            shown = text[: self.size].rpartition("\n")[0]
            more = text.count("\n") - shown.count("\n")
            text = f"{shown}\n# ... and {more:,} more lines"
        return textwrap.indent(text, "    ") if self.terminal else markdown.fence(text, language)

    def table(self, rows: list[list[str]]) -> str:
        if self.terminal:
            return textwrap.indent(markdown.aligned(rows), "    ")
        return markdown.table(rows)


def isolated_blocks(run: Run, findings: groups.Findings, *, terminal: bool = False) -> list[str]:
    """A section for each isolated finding."""
    style, blocks = Style(terminal), []
    for each in isolated_findings(run, findings):
        title = f"Failure {each.number} of {len(findings)}" if len(findings) > 1 else "The failure"
        blocks.append(f"{title}, isolated:" if terminal else f"#### {title}, isolated")
        blocks += small_case_blocks(each, style) + original_blocks(each, style)
    return blocks


def small_case_blocks(isolated: Isolated, style: Style) -> list[str]:
    """The kernel, its result beside the right one, the passes and the versions."""
    source = isolated.small.source.text
    blocks = [style.words(" ".join(isolated.setting()), isolated.headline())]
    kernel, launch = isolated_code.kernel_text(source), isolated_code.launch_text(source)
    is_short = launch.count("\n") < _MAX_LAUNCH_LINES and len(launch) < _MAX_LAUNCH_CHARACTERS
    if kernel:
        whole = f"{kernel}\n\n\n{launch}" if is_short and kernel not in launch else kernel
        blocks.append(style.listing(whole.strip(), "python"))
    if types := isolated_code.argument_types(isolated.small, isolated.failing):
        blocks.append(style.words(f"Its arguments were compiled as {code(types)}."))
    blocks += _result_blocks(isolated.failing, style)
    answers = isolated.answers().items()
    items = (style.words(" ".join(said), f"{heading}:", "- ") for heading, said in answers)
    return [*blocks, "\n".join([style.words(" ".join(isolated.cause()), bullet="- "), *items])]


def _result_blocks(record: Record, style: Style) -> list[str]:
    if not record.failed:
        return []
    if not record.lanes:
        error = known_errors.gist(record.message)
        return [style.words(f"The error is: {code(error, 600)}")] if error else []
    blocks = []
    for digest in record.lanes[:_MAX_OUTPUTS]:
        stored, against = digest["output"], digest.get("against", "")
        name = "the output" if stored == "output" else code(lanes.output_name(stored))
        right = _RIGHT.get(against, "the reference")
        rows = [["position", "result", right]]
        for at, got, want in lanes.wrong_values(digest)[:_MAX_VALUES]:
            place = str(lanes.index_in(digest["shape"], at))
            rows.append([code(place), *lanes.numbers(got, want, digest["dtype"])])
        kind = code(f"{digest['dtype'].removeprefix('torch.')} {digest['shape']}")
        count, total = digest["count"], digest["total"]
        share = "the only value" if total == 1 else f"{count:,} of {total:,} values"
        differ = "differs" if count == 1 else "differ"
        said = f"In {name} ({kind}), {share} {differ} from {right}"
        said += ", which can be wrong too:" if against == "interpreter" else ":"
        blocks += [style.words(said), style.table(rows)]
    return blocks


def original_blocks(isolated: Isolated, style: Style) -> list[str]:
    shrinking = isolated.stored["shrinking"]
    marked = isolated_code.marked_original(shrinking)
    if not marked:
        return []
    said = f"In the original, `+` marks the lines that are left in {isolated.name}, in some form"
    said += ", and `!` the line that the checks point to:" if shrinking["offending_line"] else ":"
    return [style.words(said), style.listing(marked, "diff")]
