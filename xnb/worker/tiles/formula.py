"""Write a grid function or a heuristic as a formula, by calling it on numbers that take notes.

Its source would not do: it may lean on closures, tensors and the rest of its library.
"""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import triton

from xnb.model.axes import is_int, pow2
from xnb.worker.hook.recorder import Meta

Function = Callable[[Meta], Any]
_CDIV = re.compile(r"(?<![*/%] )(?<![-\w])\((\d+) \+ \(?(meta\['\w+'\]) - 1\)?\) // \2")
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "truediv": "/", "mod": "%"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class _Traced:
    """A number that knows its formula, and notes each branch that is taken on it."""

    def __init__(self, value: Any, text: str, branches: list[str]) -> None:
        self.value, self.text, self.branches = value, text, branches

    def __repr__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        self.branches.append(self.text if self.value else f"not {self.text}")
        return bool(self.value)

    def __neg__(self) -> _Traced:
        return _Traced(-self.value, f"(-{self})", self.branches)

    def __ceil__(self) -> _Traced:
        return _Traced(int(-(-self.value // 1)), f"int(-(-{self} // 1))", self.branches)

    def apply(self, name: str, sign: str, is_reflected: bool, other: Any) -> _Traced:
        left, right = (other, self) if is_reflected else (self, other)
        value = getattr(operator, name)(*(getattr(x, "value", x) for x in (left, right)))
        return _Traced(value, f"({left} {sign} {right})", self.branches)


for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    setattr(_Traced, f"__{_name}__", partialmethod(_Traced.apply, _name, _sign, False))
    setattr(_Traced, f"__r{_name}__", partialmethod(_Traced.apply, _name, _sign, True))


def inputs_of(function: Function, arguments: Meta, constants: Meta) -> list[str]:
    """Return the whole-number constants that move the function's result."""

    def result(**changed: int) -> Any:
        try:
            return function(arguments | constants | changed)
        except Exception:  # the user's code, on values that it was not written for
            return None

    numbers, usual = [name for name, value in constants.items() if is_int(value)], result()
    return [name for name in numbers if any(result(**{name: v}) != usual for v in pow2(0, 17))]


def formula(function: Function, arguments: Meta, constants: Meta) -> str | None:
    """Return an expression in `meta` that agrees with the function on powers of two, if any."""
    names = inputs_of(function, arguments, constants)
    tried = pow2(0, 17)[:: max(1, 2 * len(names) - 3)]
    probes = [
        constants | dict(zip(names, values))
        for values in itertools.product(*([constants[name], *tried] for name in names))
    ]
    paths = {}
    try:
        for meta in probes:
            branches: list[str] = []
            traced = {name: _Traced(meta[name], f"meta[{name!r}]", branches) for name in names}
            outcome = repr(function(arguments | meta | traced))
            paths[" and ".join(branches)] = outcome
        *others, (_, last) = paths.items()
        text = "".join(f"{outcome} if {when} else " for when, outcome in others) + last
        code = compile(text, "formula", "eval")
        if all(eval(code, {"meta": meta}) == function(arguments | meta) for meta in probes):
            return _CDIV.sub(r"triton.cdiv(\1, \2)", ast.unparse(ast.parse(text, mode="eval")))
    except Exception:  # it did something that a traced number cannot
        pass
    return None


def evaluated(text: str, meta: Meta) -> Any:
    return eval(text, {"meta": meta, "triton": triton})
