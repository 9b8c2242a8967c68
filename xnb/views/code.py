"""Show IR, diffs, logs and records as HTML, which needs no script, and takes the theme's colours."""

from __future__ import annotations

import html
from typing import Any

from xnb.findings import lanes
from xnb.findings.markdown import printable
from xnb.model.axes import describe
from xnb.model.records import Record
from xnb.views.layout import STYLES

MAX_SHOWN = 60_000  # characters of one text: a notebook keeps all that it shows

# Outside Jupyter the second colour applies, which reads on white and on black.
_STYLE = """<style>
.xnb-code .c {color: var(--jp-mirror-editor-comment-color, #7d8590)}
.xnb-code .k {color: var(--jp-mirror-editor-keyword-color, #2e8b57); font-weight: bold}
.xnb-code .ow {color: var(--jp-mirror-editor-def-color, #3b82d6); font-weight: normal}
.xnb-code .s {color: var(--jp-mirror-editor-string-color, #d1605a)}
.xnb-code .m {color: var(--jp-mirror-editor-number-color, #b07d1a)}
.xnb-code .gi {background: rgba(46, 160, 67, 0.25); color: inherit}
.xnb-code .gd {background: rgba(248, 81, 73, 0.25); color: inherit}
</style>"""
_BOX = (
    "margin: 4px 0; padding: 6px; max-height: 30em; overflow: auto; line-height: 1.35; "
    "border: 1px solid rgba(128, 128, 128, 0.4); font-family: monospace; font-size: 12.5px"
)


def escape(text: str) -> str:
    return html.escape(printable(text))


def code_html(text: str, language: str) -> str:
    """Highlight a text. `language` is a compiler's stage, `python`, `diff`, `log` or `text`."""
    from xnb.views.highlight import spans

    shown, note = _beginning(text)
    wrap = "pre-wrap" if language in ("log", "text") else "pre"
    # MathJax leaves a <pre> alone, so a dollar sign is safe here.
    box = f'<pre style="{_BOX}; white-space: {wrap}">{spans(shown, language)}</pre>'
    return f'{_STYLE}<div class="highlight xnb-code">{box}</div>{note and f"<p>{note}</p>"}'


def _beginning(text: str) -> tuple[str, str]:
    """Return as much as is shown, and a note if that is not all."""
    if len(text) <= MAX_SHOWN:
        return printable(text), ""
    shown = text[:MAX_SHOWN].rpartition("\n")[0] or text[:MAX_SHOWN]
    return printable(shown), (
        f"These are the first {len(shown.splitlines()):,} of {len(text.splitlines()):,} lines. "
        "The string has them all: print it, or write it to a file."
    )


def _folded(summary: str, body: str, *, is_open: bool = False) -> str:
    heading = f'<summary style="cursor: pointer">{escape(summary)}</summary>'
    return f"<details{' open' if is_open else ''}>{heading}{body}</details>"


class Highlighted(str):
    """A string that a notebook shows highlighted."""

    language: str

    def __new__(cls, text: str, language: str = "text") -> Highlighted:
        code = super().__new__(cls, text)
        code.language = language
        return code

    def _repr_html_(self) -> str:
        return code_html(self, self.language)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("\n".join(filter(None, _beginning(self))))


class Listings(dict[str, str]):
    """A compiler's output by file name. A notebook shows each file folded, and one open."""

    def __init__(self, files: dict[str, str] | None = None, opened: str | None = "ttgir") -> None:
        """`opened` is the stage to show. Failing that, it is the last file."""
        named = dict(files or {})
        super().__init__({name: Highlighted(text, _stage(name)) for name, text in named.items()})
        self._opened = opened

    def _summaries(self) -> list[str]:
        return [f"{name} ({len(text.splitlines()):,} lines)" for name, text in self.items()]

    def _repr_html_(self) -> str:
        if not self:
            return "<p>No IR is stored. The interpreter and a crashed process leave none.</p>"
        preferred = [name for name in self if _stage(name) == self._opened]
        opened = (preferred or list(self))[-1]
        return "".join(
            _folded(summary, code_html(text, _stage(name)), is_open=name == opened)
            for summary, (name, text) in zip(self._summaries(), self.items())
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(printable("\n".join(self._summaries())) or "No IR is stored.")


def _stage(file_name: str) -> str:
    return file_name.rpartition(".")[2]


def record_html(record: Record) -> str:
    colour = STYLES[record.status][1]
    outcome = record.status + (f" ({record.cause})" if record.cause else "")
    place = (record.phase or "") + (f" ({record.stage})" if record.stage else "")
    heading = f"<b>{escape(outcome)}</b> at <code>{escape(describe(record.config))}</code>"
    parts = [f"<div>{heading}{escape(place and f', during {place}')}</div>"]
    if record.inject:
        parts.append(
            f"<div><b>SIMULATED:</b> the fault {escape(record.inject)} was injected.</div>"
        )
    if record.status == "wrong" and record.lanes:
        sentences = (lanes.describe(digest).replace("`", "") for digest in record.lanes)
        parts.append(code_html("\n".join(sentences), "text"))
    elif record.message:
        parts.append(code_html(record.message, "text"))
    figures = (
        f'<span style="white-space: nowrap">{escape(name)} <b>{_number(value)}</b></span>'
        for name, value in record.metrics.items()
    )
    parts.append(f"<div>{' &middot; '.join(figures)}</div>")
    if record.log:
        parts.append(_folded("Log", code_html(record.log, "log")))
    style = f"border-left: 6px solid {colour}; padding-left: 10px; line-height: 1.6"
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="{style}">{"".join(parts)}</div>'


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
