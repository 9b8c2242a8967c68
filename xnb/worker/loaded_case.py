"""A case's source, imported in the worker."""

from __future__ import annotations

import ast
import inspect
import linecache
import random
import sys
import types
from typing import Any

from xnb.model.axes import Config, clean_axes, for_launch
from xnb.model.errors import XnbError
from xnb.model.header import CaseFacts
from xnb.model.source import Source


class LoadedCase:
    def __init__(self, source: Source) -> None:
        text, path = source.text, source.path
        # Triton finds the source in linecache. So an edit during the sweep changes nothing,
        # and no user's path is compiled into the binaries.
        self.filename = f"{source.name}.py"
        linecache.cache[self.filename] = (len(text), None, text.splitlines(True), self.filename)
        self.text = text
        self.module = sys.modules["xnb_case"] = types.ModuleType("xnb_case")
        self.module.__file__ = path or self.filename
        sys.path.insert(0, str(source.folder()))
        sys.argv = [self.filename]
        exec(compile(text, self.filename, "exec", dont_inherit=True), vars(self.module))

        self.reference = getattr(self.module, "reference", None)
        self.input_axes = _parameters(self.module, "make_inputs", "n, device")
        self.launch_axes = _parameters(self.module, "launch", "inputs")
        if self.reference is not None:
            _parameters(self.module, "reference", "inputs")
        self.tol = getattr(self.module, "TOL", None) or {}
        if not isinstance(self.tol, dict) or not all(
            name in ("rtol", "atol") and isinstance(value, int | float) and value >= 0
            for name, value in self.tol.items()
        ):
            raise XnbError(f'TOL is {self.tol!r}. Write it as {{"rtol": 1e-5, "atol": 0.0}}.')
        sizes = getattr(self.module, "SIZES", None)
        self.space = clean_axes(getattr(self.module, "SPACE", {}))
        if sizes is not None:
            self.space |= clean_axes({"n": sizes})

    def describe(self, options_and_parameters: set[str]) -> CaseFacts:
        """`options_and_parameters` is what the case's kernels accept."""
        named = {**self.input_axes, **self.launch_axes}
        accepted = {"n", *self.space} | {n for n, p in named.items() if p.kind != p.VAR_KEYWORD}
        if any(p.kind == p.VAR_KEYWORD for p in self.launch_axes.values()):
            accepted |= options_and_parameters | self._looked_up()
        return {
            "space": self.space,
            "accepted": sorted(accepted),
            "required": [n for n, p in named.items() if p.default is p.empty and _is_named(p)],
            "input_axes": list(self.input_axes),
            "launch_axes": list(self.launch_axes),
            "tol": self.tol,
            "has_reference": self.reference is not None,
        }

    def _looked_up(self) -> set[str]:
        """Keys that the case reads from a dict, and parameters of its helpers."""
        names = set()
        for node in ast.walk(ast.parse(self.text)):
            if isinstance(node, ast.Constant) and str(node.value).isidentifier():
                names.add(str(node.value))
            elif isinstance(node, ast.arg):
                names.add(node.arg)
        return names

    def inputs_config(self, config: Config) -> Config:
        return {
            name: value
            for name, value in config.items()
            if name in self.input_axes and _is_named(self.input_axes[name])
        }

    def make_inputs(self, config: Config, device: str) -> Any:
        random.seed(0)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
        return self.module.make_inputs(config["n"], device, **self.inputs_config(config))

    def launch(self, inputs: Any, config: Config) -> Any:
        named = for_launch(config, self.inputs_config(config), self.launch_axes)
        return self.module.launch(inputs, **named)


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)


def _parameters(module: types.ModuleType, name: str, first: str) -> dict[str, inspect.Parameter]:
    """A function's parameters after its fixed first ones."""
    fixed = first.split(", ")
    try:
        signature = inspect.signature(getattr(module, name))
        signature.bind_partial(*fixed)
    except (AttributeError, TypeError):
        raise XnbError(f"{name} must be a function that starts `def {name}({first}`.") from None
    return dict(list(signature.parameters.items())[len(fixed) :])
