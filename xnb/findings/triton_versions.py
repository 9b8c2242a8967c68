"""Tell a kernel that needs another Triton from one with a misspelt name.

data/triton_names.json has the names that some releases have and others lack.
"""

from __future__ import annotations

import functools
import json
import re

from xnb.model.files import bundled

_QUOTE = r"\W{1,6}"  # errors that wrap others escape the quotes
_MISSING = (
    rf"module {_QUOTE}(triton[\w.]*){_QUOTE} has no attribute {_QUOTE}(\w+)",
    rf"{_QUOTE}(tensor|dtype){_QUOTE} object has no attribute {_QUOTE}(\w+)",
    rf"No module named {_QUOTE}(triton[\w.]*)\.(\w+)",
)
_IMPORT = rf"cannot import name {_QUOTE}(\w+){_QUOTE} from {_QUOTE}(triton[\w.]*)"
_KEYWORD = rf"\b(\w+)(?:\.__init__)?\(\) got an unexpected keyword argument {_QUOTE}(\w+)"
_SYNTAX = {"chained boolean operators (A or B or C) are not supported": "a chain of `and` or `or`"}


@functools.cache
def _releases() -> dict[str, list[str | None]]:
    """For each name, the first and the last release that has it. None is an open end."""
    return json.loads((bundled("data") / "triton_names.json").read_text(encoding="utf-8"))


def _lacking(error: str) -> list[str]:
    """Return the names that the error misses, and that other releases have."""
    names = [f"{m[1]}.{m[2]}" for pattern in _MISSING for m in re.finditer(pattern, error)]
    names += [f"{match[2]}.{match[1]}" for match in re.finditer(_IMPORT, error)]
    names += [f"{match[1]}({match[2]}=)" for match in re.finditer(_KEYWORD, error)]
    return [name for name in names if name in _releases()]


def needed(error: str) -> str | None:
    """Return a version of Triton that has what the error misses."""
    if any(words in error for words in _SYNTAX):
        return "latest"
    return next((_releases()[name][1] or _releases()[name][0] for name in _lacking(error)), None)


def explain(error: str) -> str | None:
    """Return a sentence, if the error comes from a part of the language that other releases have."""
    for words, feature in _SYNTAX.items():
        if words in error:
            return f"This Triton is too old for the kernel: it does not compile {feature}."
    for name in _lacking(error):
        first, last = _releases()[name]
        if last is None:
            problem = f"This Triton is too old for the kernel: {name} came in Triton {first}."
        elif first is None:
            problem = f"This Triton is too new for the kernel: {name} was last in Triton {last}."
        else:
            problem = (
                f"The kernel needs another Triton: {name} is only in Triton {first} to {last}."
            )
        return f'{problem} To take another, add --triton {last or first}, or triton="{last or first}" in Python.'
    return None
