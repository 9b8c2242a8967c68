"""Syntax highlighting with Pygments, which is imported only when a notebook shows code."""

from __future__ import annotations

import html
import itertools
from typing import Any

from pygments.lexer import RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String, Text

_LEXERS = {"llir": "llvm", "diff": "diff", "log": "pytb", "text": "text", "python": "python"}
# Pygments' own class names, which JupyterLab also colours when it distrusts a notebook's styles.
_CLASSES = {
    Comment: "c",
    Keyword.Type: "ow",
    Keyword: "k",
    Name.Builtin: "k",
    Name.Exception: "k",
    String: "s",
    Number: "m",
    Generic.Inserted: "gi",
    Generic.Deleted: "gd",
    Generic.Subheading: "c",
    Generic.Error: "gd",
    Generic.Strong: "gd",  # the `!` of a diff
}


class _IrLexer(RegexLexer):
    """For MLIR, which Pygments does not know, and for GPU assembly."""

    tokens = {
        "root": [
            (r"//.*|/\*.*?\*/", Comment),
            (r'"[^"\n]*"', String),
            (r"[%#@^][\w.$]+", Text),
            (r"(?:tensor|[su]?i\d+|b?f\d\w*)\b|![\w.]+", Keyword.Type),
            (r"[a-z_]{2,}\.[a-z_][\w.]*|module\b|[A-Z][A-Z0-9]{2,}\b(?<!\d)[\w.]*", Keyword),
            (r"0x[\da-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?x?", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


def _class_of(token: tuple[Any, str]) -> str | None:
    return next((name for kind, name in _CLASSES.items() if token[0] in kind), None)


def spans(text: str, language: str) -> str:
    """Return the text as escaped HTML, with a class on each token that gets a colour."""
    lexer = get_lexer_by_name(_LEXERS[language]) if language in _LEXERS else _IrLexer()
    pieces = []
    for name, group in itertools.groupby(lexer.get_tokens(text), _class_of):
        words = html.escape("".join(value for _, value in group), quote=False)
        pieces.append(f'<span class="{name}">{words}</span>' if name else words)
    return "".join(pieces)
