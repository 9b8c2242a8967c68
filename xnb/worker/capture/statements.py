"""Steps of the tape as Python, in the form that a person would have written."""

from __future__ import annotations

import ast
from collections import Counter
from typing import Any

import torch
from torch.overrides import resolve_name

from xnb.model.source_writer import tuple_text
from xnb.worker.capture.tape import RANDOM, Step, Value, values_in

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "pow": "**"}
_OPERATORS |= {"floordiv": "//", "remainder": "%", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_MOVES = ("to", "cpu", "cuda", "xpu")
_DROPPED = ("device", "requires_grad", "generator", "pin_memory", "non_blocking", "_stacklevel")
_LONGEST_CHAIN = 70  # characters


class Untraceable(Exception):
    """Its text finishes the sentence "... is not used: "."""


class Statements:
    """`names` has the values that exist already, and those that must get a name."""

    def __init__(self, steps: list[Step], names: dict[Value, str], device: str | None) -> None:
        self.lines: list[str] = []
        self._texts, self._device = dict(names), device
        uses = Counter(value for step in steps for value in step.inputs)
        for step, following in zip(steps, [*steps[1:], None]):
            text = ast.unparse(ast.parse(self._call(step)))
            made = [value for value in values_in(step.result) if value.made_by is step]
            if not made:
                self.lines.append(text)
            elif not isinstance(step.result, Value):
                parts = [self._name(each) if each else "_" for each in step.result]
                self.lines.append(f"{', '.join(parts)}{',' * (len(parts) == 1)} = {text}")
            elif self._is_passed_on(step.result, uses, following) and len(text) < _LONGEST_CHAIN:
                self._texts[step.result] = f"({text})"
            else:
                self.lines.append(f"{self._name(step.result)} = {text}")

    def _is_passed_on(self, value: Value, uses: Counter[Value], following: Step | None) -> bool:
        is_next = following is not None and value in following.inputs
        return is_next and uses[value] == 1 and value not in self._texts and not value.writes

    def _name(self, value: Value) -> str:
        taken = set(self._texts.values())
        free = next(f"t{i}" for i in range(1, len(taken) + 2) if f"t{i}" not in taken)
        return self._texts.setdefault(value, free)

    def _call(self, step: Step) -> str:
        path = resolve_name(step.function) if step.function else None
        if not path or not path.startswith("torch."):
            raise Untraceable("another kernel, or a call that xnb cannot write down, takes part")
        name, is_method = step.name, path.startswith("torch.Tensor.")
        args = list(step.args)
        if is_method and name in _MOVES:  # all is on one device
            args = [each for each in args if not isinstance(each, str | int | torch.device)]
        texts = [self._text(each) for each in args]
        named = [
            f"{k}={self._text(v)}"
            for k, v in step.kwargs.items()
            if k not in _DROPPED and v is not None
        ]
        if is_method:
            return self._method(path, step, texts, named)
        if step.inputs or not self._device:
            return f"{path}({', '.join(texts + named)})"
        if RANDOM.search(name) and "device" not in step.kwargs:  # a GPU draws other numbers
            return f"{path}({', '.join(texts + named)}).to({self._device})"
        return f"{path}({', '.join([*texts, *named, f'device={self._device}'])})"

    def _method(self, path: str, step: Step, texts: list[str], named: list[str]) -> str:
        name, (tensor, *others) = step.name, texts
        if name == "__get__":
            return f"{tensor}.{path.split('.')[2]}"
        if name in ("__getitem__", "__setitem__"):
            index = step.args[1] if type(step.args[1]) is tuple else [step.args[1]]
            place = f"{tensor}[{', '.join(map(self._index, index)) or '()'}]"
            return f"{place} = {others[1]}" if others[1:] else place
        if name in _MOVES:
            return f"{tensor}.{'to' if others or named else 'clone'}({', '.join(others + named)})"
        if len(others) == 1 and not named and not name.endswith("_") or name.startswith("__"):
            bare = name.strip("_")
            if bare in _OPERATORS and len(others) == 1 and not named:
                return f"{tensor} {_OPERATORS[bare]} ({others[0]})"
            if name.startswith("__r") and bare[1:] in _OPERATORS:
                return f"({others[0]}) {_OPERATORS[bare[1:]]} {tensor}"
        return f"{tensor}.{name}({', '.join(others + named)})"

    def _index(self, index: Any) -> str:
        if not isinstance(index, slice):
            return self._text(index)
        parts = [index.start, index.stop, *([] if index.step is None else [index.step])]
        return ":".join("" if part is None else self._text(part) for part in parts)

    def _text(self, value: Any) -> str:
        if isinstance(value, Value):
            if value not in self._texts:
                raise Untraceable("a tensor was made where xnb could not see it")
            return self._texts[value]
        if isinstance(value, tuple | list) and len(value) <= 256:
            items = [self._text(item) for item in value]
            return f"[{', '.join(items)}]" if isinstance(value, list) else tuple_text(items)
        if isinstance(value, slice):
            return f"slice{self._text((value.start, value.stop, value.step))}"
        if value is Ellipsis:
            return "..."
        if type(value) is float and str(value)[-1] in "nf":
            return f'float("{value}")'
        plain = (bool, int, float, complex, str, torch.dtype, torch.memory_format, torch.layout)
        if value is None or type(value) in plain:
            return repr(value)
        raise Untraceable(f"a torch call takes a {type(value).__name__}")
