"""Text as HTML. Users' words stay text."""

from __future__ import annotations

import html

import mistune

from xnb.findings.markdown import printable
from xnb.views.code import code_html

_MAX_TEXT = 200_000


class _Renderer(mistune.HTMLRenderer):
    def block_code(self, code: str, info: str | None = None) -> str:
        return code_html(code, info or "text")


_markdown = mistune.create_markdown(renderer=_Renderer(escape=True), plugins=["table"])


def escape(text: str) -> str:
    return html.escape(printable(text))


def as_text(text: str) -> str:
    return f'<pre class="xnb-text">{escape(text[:_MAX_TEXT])}</pre>'


def from_markdown(*blocks: str) -> str:
    markup = _markdown("\n\n".join(blocks))
    return f'<div class="xnb-words">{markup}</div>'
