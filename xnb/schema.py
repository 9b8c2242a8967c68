"""The shape of each line of a results file, so that damage shows on loading and not in a plot."""

from __future__ import annotations

import math
from typing import Any

# A dict gives the shape of each key: "key?" may be absent, and "*" stands for all the others.
# A list gives the shape of every item, and a tuple of types a choice.
_MAYBE_TEXT, _NUMBER, _VALUE = (str, type(None)), (int, float), (int, float, str)
_PATTERNS = {
    "never_written?": {"count": int},
    "other_leak?": {"value": _VALUE},
    "constant?": {"value": _NUMBER},
    "rounding?": {"relative": _NUMBER},
    "constant_excess?": {"excess": _NUMBER},
    "fraction_lost?": {"fraction": _NUMBER},
    "tail_tile?": {"start": int},
    "lanes_from?": {"lane": int},
    "periodic?": {"period": int, "of": int},
    "*": dict,
}
_DIGEST = {
    **dict.fromkeys(("output", "dtype"), str),
    **dict.fromkeys(("count", "total", "tile", "tiles"), int),
    **dict.fromkeys(("rtol", "atol"), _NUMBER),
    "runs": [[int]],
    "samples": [[_VALUE]],
    "map": [str],
    "patterns": _PATTERNS,
}
_CONTROL = {"status": str, "message": str, "max_abs_error": _NUMBER, "seconds": _NUMBER}
FAULT = {
    "id": str,
    "title": str,
    "workaround?": str,
    "where?": {"*": _VALUE},
    "control?": {"*": _VALUE},
    "signs?": [str],
    "targets?": [str],
    "shows_at_build?": bool,
}
_CHECK = dict.fromkeys(("fault", "title", "state", "safe_range", "workaround", "note"), str)
LINES: dict[str, Any] = {
    "header": {
        "format": int,
        "id": str,
        "axes": [str],
        "environment": {"*": str},
        "case": {"name": str, "source": str, "path?": _MAYBE_TEXT, "tol?": {"*": _NUMBER}},
        "target": {"name": str, "kind": str, "summary": str, "inject": _MAYBE_TEXT},
        "probe?": {"metric?": str, "faults?": [FAULT], "skipped?": [_CHECK]},
    },
    "plan": {"axes": {"*": [_VALUE]}},
    "cell": {
        "config": {"*": _VALUE},
        **dict.fromkeys(("cause", "phase", "stage", "inject", "device"), _MAYBE_TEXT),
        **dict.fromkeys(("status", "message", "log"), str),
        "metrics": {"*": _NUMBER},
        "lanes": [_DIGEST],
        "kernels": [{"name": str, "ir": {"*": str}}],
    },
    "controls": {
        "config": {"*": _VALUE},
        "controls": {
            "interpreter": _CONTROL | {"facts?": dict},
            "order_matters?": bool,
            "*": _CONTROL,
        },
    },
    "artifact": {"id": str, "data": str},
}


def misfit(value: Any, shape: Any) -> str | None:
    """The path of the first field that is missing or of another shape, if there is one."""
    if type(shape) is list:
        if type(value) is not list:
            return ""
        return next((path for item in value if (path := misfit(item, shape[0])) is not None), None)
    if type(shape) is not dict:
        fits = isinstance(value, shape) and (type(value) is not float or math.isfinite(value))
        return None if fits else ""
    if type(value) is not dict:
        return ""
    for name in shape:
        if name not in value and name[-1] not in "?*":
            return f".{name}"
    other = shape.get("*", object)
    for name, item in value.items():
        if (path := misfit(item, shape.get(name) or shape.get(f"{name}?", other))) is not None:
            return f".{name}{path}"
    return None


def digest_is_whole(digest: dict[str, Any]) -> bool:
    """What a shape cannot say: lengths, and the marks of the map."""
    lengths = [{len(row) for row in digest[name]} for name in ("runs", "samples", "map")]
    marks = set("".join(digest["map"]))
    return (
        lengths[:2] == [{2}, {3}] and len(lengths[2]) == 1 and set() < marks <= set(" 0123456789")
    )
