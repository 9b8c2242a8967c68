"""Recognise errors by their text, from the table in data/errors.json."""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from typing import Any

from xnb.files import bundled


@dataclass(frozen=True)
class Match:
    cause: str
    status: str | None  # set where the text decides a cell's status
    meaning: str
    line: str
    figures: dict[str, int | str]  # the pattern's named groups


@functools.cache
def table() -> list[dict[str, Any]]:
    return json.loads((bundled("data") / "errors.json").read_text(encoding="utf-8"))


def recognise(text: str) -> Match | None:
    """The root error in a cell's message and log. The table lists causes before consequences."""
    for entry in table():
        for pattern in entry["patterns"]:
            if found := re.search(pattern, text):
                line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
                figures = {k: int(v) if v.isdigit() else v for k, v in found.groupdict("").items()}
                return Match(entry["cause"], entry.get("status"), entry["meaning"], line, figures)
    return None


def meaning(cause: str | None) -> str | None:
    return next((entry["meaning"] for entry in table() if entry["cause"] == cause), None)
