"""Turn a notebook, or the JSON of `gh issue view`, into the text that a reader would see."""

from __future__ import annotations

import json
from typing import Any


def as_text(text: str) -> str:
    """Return the text of a notebook or an issue. Any other text is returned as it is."""
    try:
        document: Any = json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
        is_notebook = isinstance(document, dict) and "cells" in document
        parts = _of_notebook(document["cells"]) if is_notebook else _of_issue(document)
        return "\n\n".join(parts).replace("\r\n", "\n") or text
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
        return text


def _of_issue(issue: Any) -> list[str]:
    if isinstance(issue, list):
        return [part for each in issue for part in _of_issue(each)]
    if not isinstance(issue, dict):
        return []
    return [*filter(None, map(issue.get, ("title", "body"))), *_of_issue(issue.get("comments"))]


def _of_notebook(cells: list[Any]) -> list[str]:
    """Return the prose, the code as one script (a cell may need those before it), and the output."""
    prose = ["".join(cell["source"]) for cell in cells if cell["cell_type"] != "code"]
    code = "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    printed = ["".join(o.get("text") or o.get("data", {}).get("text/plain", "")) for o in outputs]
    raised = [
        "\n".join([*each["traceback"], f"{each['ename']}: {each['evalue']}"])
        for each in outputs
        if "traceback" in each
    ]
    return [*prose, f"```python\n{code}\n```", *filter(None, printed), *raised]
