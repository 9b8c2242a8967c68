"""Command lines that mean the same in sh, cmd and PowerShell, since a reader may have any."""

from __future__ import annotations

import re
import shlex
import sys

_SPECIAL_IN_QUOTES = re.compile(r'["$`%!\n“”„]')  # to one of the three


def join(words: list[str]) -> str:
    """Quote the words of a command. cmd has no single quotes, so they are the last resort."""
    quoted = []
    for word in words:
        for_sh = shlex.quote(word)
        has_escape = "\\" in word and sys.platform != "win32"
        is_portable = not (has_escape or _SPECIAL_IN_QUOTES.search(word))
        quoted.append(f'"{word}"' if for_sh != word and is_portable else for_sh)
    return " ".join(quoted)
