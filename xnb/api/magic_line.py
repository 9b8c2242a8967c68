"""The first line of a `%%xnb` cell."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xnb.model.axes import Axes, clean_axes
from xnb.model.errors import XnbError, require, suggest

USAGE = "%%xnb NAME BLOCK=64..512 num_warps=1,4 --target intel-cpu --diagnose"
_SWITCHES = ("diagnose", "again", "once", "progress")
_NUMBERS = {"timeout": float, "jobs": int, "repeats": int, "memory_gb": float}
_TEXTS = (
    "target",
    "out",
    "python",
    "scheduler",
    "triton",
    "inject",
    "search",
    "refine",
    "kernel",
    "grid",
    "name",
)
_OPTIONS = (*_SWITCHES, *_NUMBERS, *_TEXTS)
# Brackets and quotes may hold spaces, since {blocks} is replaced by [64, 128].
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|,\s*(?=[\w"']+(?![\w.]*=))|\S)+""")


@dataclass
class Line:
    axes: Axes = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def parse_line(text: str, namespace: dict[str, Any]) -> Line:
    _evaluate_braces(text, namespace)
    line, words = Line(), _WORD.findall(re.sub(r"\s*=\s*", "=", text.partition(" #")[0]))
    while words:
        word = words.pop(0)
        name, has_value, value = word.lstrip("-").partition("=")
        option = name.replace("-", "_")
        if word.startswith("**"):
            _take_dict(line, eval(word[2:], namespace))
        elif word == "--axis":
            continue
        elif word.startswith("-") or has_value and option in _OPTIONS:
            require("option", option, _OPTIONS)
            if not (has_value or option in _SWITCHES or words):
                raise XnbError(f"{word} needs a value after it.")
            value = value if has_value else "True" if option in _SWITCHES else words.pop(0)
            line.options[option] = _converted(option, value)
        elif has_value:
            line.axes |= {} if value == "None" else clean_axes({name: _filled_in(value)})
        elif word.isidentifier() and not keyword.iskeyword(word) and "name" not in line.options:
            line.options["name"] = word
        else:
            raise XnbError(f"Cannot read {word!r} on the line of %%xnb. Write it as: {USAGE}")
    line.options = {name: value for name, value in line.options.items() if value is not None}
    return line


def _evaluate_braces(text: str, namespace: dict[str, Any]) -> None:
    """Raise the error that IPython hid when it left the line as it was."""
    for expression in re.findall(r"(?<!\*)\{([^{}]+)\}", text.partition(" #")[0]):
        try:
            eval(expression, namespace)
        except XnbError:
            raise
        except Exception as error:
            known = (
                vars(error.obj)
                if isinstance(error, AttributeError) and hasattr(error.obj, "__dict__")
                else namespace
            )
            near = suggest(getattr(error, "name", None) or "", known)
            raise XnbError(
                f"{{{expression}}} on the line of %%xnb has no value: {error}.{near}"
            ) from None


def _take_dict(line: Line, options: Any) -> None:
    if not isinstance(options, Mapping):
        raise XnbError("On the line of %%xnb, ** takes a dict of the arguments of xnb.sweep.")
    for name in options:
        require("option", name, (*_OPTIONS, "axes", "case"))
    line.options |= options


def _filled_in(value: str) -> str:
    if re.search(r"\{.*\}|^\$", value):  # IPython leaves the whole line as it is if one part fails
        raise XnbError(
            f"{value} on the line of %%xnb has no value. Define all that the line names."
        )
    return value


def _converted(option: str, value: str) -> Any:
    if _filled_in(value) == "None":
        return None
    if option in _SWITCHES:
        return value.lower() not in ("false", "0")
    try:
        if value[:1] in ("'", '"'):
            value = value[1:-1] if value[0] == value[-1] else ast.literal_eval(value)
        return _NUMBERS.get(option, str)(value)
    except (ValueError, SyntaxError):
        raise XnbError(
            f"Cannot read {value} as the value of --{option}. Write it as: {USAGE}"
        ) from None
