"""One record as HTML."""

from __future__ import annotations

import html

from xnb.findings import lanes
from xnb.findings.markdown import printable
from xnb.model.axes import describe
from xnb.model.records import Record
from xnb.views.code import code_html, folded
from xnb.views.layout import STYLES


def record_html(record: Record) -> str:
    colour = STYLES[record.status][1]
    outcome = record.status + (f" ({record.cause})" if record.cause else "")
    place = (record.phase or "") + (f" ({record.stage})" if record.stage else "")
    heading = f"<b>{_text(outcome)}</b> at <code>{_text(describe(record.config))}</code>"
    parts = [f"<div>{heading}{_text(place and f', during {place}')}</div>"]
    if record.inject:
        parts.append(f"<div><b>SIMULATED:</b> the fault {_text(record.inject)} was injected.</div>")
    if record.status == "wrong" and record.lanes:
        sentences = (lanes.describe(digest).replace("`", "") for digest in record.lanes)
        parts.append(code_html("\n".join(sentences), "text"))
    elif record.message:
        parts.append(code_html(record.message, "text"))
    figures = (
        f'<span style="white-space: nowrap">{_text(name)} <b>{_number(value)}</b></span>'
        for name, value in record.metrics.items()
    )
    parts.append(f"<div>{' &middot; '.join(figures)}</div>")
    if record.log:
        parts.append(folded("Log", code_html(record.log, "log")))
    style = f"border-left: 6px solid {colour}; padding-left: 10px; line-height: 1.6"
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="{style}">{"".join(parts)}</div>'


def _text(words: str) -> str:
    return html.escape(printable(words))


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
