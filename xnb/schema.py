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


def fits(value: Any, shape: Any) -> bool:
    if type(shape) is list:
        return type(value) is list and all(fits(item, shape[0]) for item in value)
    if type(shape) is not dict:
        return isinstance(value, shape) and (type(value) is not float or math.isfinite(value))
    if type(value) is not dict:
        return False
    if any(name not in value and name[-1] not in "?*" for name in shape):
        return False
    other = shape.get("*", object)
    return all(fits(v, shape.get(k) or shape.get(f"{k}?", other)) for k, v in value.items())


def digest_is_whole(digest: dict[str, Any]) -> bool:
    """What a shape cannot say: lengths, and the marks of the map."""
    lengths = [{len(row) for row in digest[name]} for name in ("runs", "samples", "map")]
    marks = set("".join(digest["map"]))
    return (
        lengths[:2] == [{2}, {3}] and len(lengths[2]) == 1 and set() < marks <= set(" 0123456789")
    )
