"""Import a case's source in the worker, and check what it defines."""

from __future__ import annotations

import ast
import inspect
import linecache
import random
import sys
import traceback
import types
from typing import Any, cast

import numpy

from xnb.model.axes import ENV_PREFIX, Config, clean_axes, for_launch
from xnb.model.errors import XnbError
from xnb.model.header import FORM_NAMES, CaseFacts, CompileOnly
from xnb.model.source import Source
from xnb.worker import autotune
from xnb.worker.refusal import Refusal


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
        self._takes_names = _names_all(self.module.make_inputs, ["n", "device"])
        self.launch_axes = _parameters(self.module, "launch", "inputs")
        self._takes_any_axis = any(p.kind == p.VAR_KEYWORD for p in self.launch_axes.values())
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
        self.compile_only = _compile_only(self.module)
        self.tuned = autotune.tuned_kernels(text, vars(self.module))
        self.tuned_configs = {k: autotune.configs_of(kernel) for k, kernel in self.tuned.items()}
        self.tuned_names = {name for each in self.tuned_configs.values() for name in each[0]}

    def describe(self, known: set[str]) -> CaseFacts:
        """Return the case's facts. `known` are the options and parameters of its kernels."""
        named = {**self.input_axes, **self.launch_axes}
        accepted = {"n", *self.space} | {n for n, p in named.items() if p.kind != p.VAR_KEYWORD}
        accepted |= self.tuned_names
        if self._takes_any_axis:
            accepted |= known | self._looked_up()
        facts: CaseFacts = {
            "space": self.space,
            "accepted": sorted(accepted),
            "required": [n for n, p in named.items() if p.default is p.empty and _is_named(p)],
            "input_axes": list(self.input_axes),
            "launch_axes": list(self.launch_axes),
            "inputs_by_name": self._takes_names,
            "tol": self.tol,
            "has_reference": self.reference is not None,
        }
        if self.compile_only:  # triton.compile would silently drop another back end's option
            kept = [name for name in self.space if name in known or name.startswith(ENV_PREFIX)]
            facts["space"] = {name: self.space[name] for name in kept}
            facts["accepted"], facts["compile_only"] = sorted(known), self.compile_only
        if self.tuned:
            facts["tuned"] = list(self.tuned)
        listed = getattr(self.module, "AUTOTUNE_CONFIGS", None)
        if isinstance(listed, list) and listed and all(isinstance(each, dict) for each in listed):
            facts["tuned_configs"] = [{k: v[0] for k, v in clean_axes(c).items()} for c in listed]
            facts["accepted"] = sorted(accepted.union(*listed))
        elif len(self.tuned) == 1:  # one kernel's configuration may be unfit for another
            (facts["tuned_configs"],) = self.tuned_configs.values()
        return facts

    def _looked_up(self) -> set[str]:
        """Return the keys that the case may read from a dict, and the parameters of its helpers."""
        names = set()
        for node in ast.walk(ast.parse(self.text)):
            if isinstance(node, ast.Constant) and str(node.value).isidentifier():
                names.add(str(node.value))
            elif isinstance(node, ast.arg):
                names.add(node.arg)
        return names

    def inputs_config(self, config: Config) -> Config:
        axes = self.input_axes
        return {k: v for k, v in config.items() if k in axes and _is_named(axes[k])}

    def make_inputs(self, config: Config, device: str) -> Any:
        random.seed(0)
        numpy.random.seed(0)
        make, named = self.module.make_inputs, self.inputs_config(config)
        if self._takes_names:
            return make(n=config["n"], device=device, **named)
        return make(config["n"], device, **named)

    def launch(self, inputs: Any, config: Config) -> Any:
        named = for_launch(config, self.inputs_config(config), self.launch_axes)
        if not self._takes_any_axis:
            unwanted = self.tuned_names - self.launch_axes.keys()
            named = {name: value for name, value in named.items() if name not in unwanted}
        for name, kernel in self.tuned.items():
            if config.keys() & self.tuned_configs[name][0].keys():
                autotune.pin(kernel, config)
        try:
            return self.module.launch(inputs, **named)
        except NotImplementedError as error:
            if traceback.extract_tb(error.__traceback__)[-1].filename == autotune.__file__:
                raise Refusal("ruled_out", str(error)) from None
            raise


def _compile_only(module: types.ModuleType) -> CompileOnly | None:
    facts: Any = getattr(module, "COMPILE_ONLY", None)
    if not isinstance(facts, dict) or "form" not in facts:  # the case's own constant
        return None
    is_text = all(isinstance(value, str) for value in facts.values())
    if not (is_text and facts["form"] in FORM_NAMES and "kernel" in facts):
        raise XnbError(
            f'COMPILE_ONLY is {facts!r}. Write it as {{"form": "ttir", "kernel": "its_name"}}.'
        )
    return cast(CompileOnly, facts)


def _names_all(function: Any, names: list[str]) -> bool:
    """Tell whether these go by name, in any order. Otherwise they are its first parameters."""
    parameters = inspect.signature(function).parameters.values()
    return set(names) <= {p.name for p in parameters if p.kind != p.POSITIONAL_ONLY}


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)


def _parameters(module: types.ModuleType, name: str, first: str) -> dict[str, inspect.Parameter]:
    """Return a function's parameters but for the fixed ones, which come first or by name."""
    fixed = first.split(", ")
    try:
        signature = inspect.signature(getattr(module, name))
        if name == "make_inputs" and _names_all(module.make_inputs, fixed):
            return {key: each for key, each in signature.parameters.items() if key not in fixed}
        signature.bind_partial(*fixed)
    except (AttributeError, TypeError):
        raise XnbError(f"{name} must be a function that starts `def {name}({first}`.") from None
    return dict(list(signature.parameters.items())[len(fixed) :])
