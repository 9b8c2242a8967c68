"""Let a sweep take the place of @triton.autotune, which would hide every configuration but one.

`pin` is copied into repro.py, so it uses nothing else from this file.
"""

from __future__ import annotations

import ast
import contextlib
import copy
from collections import defaultdict
from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import KernelInterface

from xnb.model.axes import Config


def pin(kernel: Any, config: dict[str, Any]) -> None:
    """Make an autotuned kernel run with this configuration, and try no other."""
    tuner = kernel
    while not hasattr(tuner, "configs"):
        tuner = tuner.fn
    chosen = copy.copy(
        max(tuner.configs, key=lambda c: sum(config.get(k) == v for k, v in c.all_kwargs().items()))
    )
    chosen.kwargs = {name: config.get(name, value) for name, value in chosen.kwargs.items()}
    vars(chosen).update({name: config[name] for name in vars(chosen) if name in config})
    tuner.best_config = chosen
    is_first = len(tuner.configs) > 1

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        named, options = dict(zip(tuner.arg_names, args)), chosen.all_kwargs()
        if is_first and tuner.early_config_prune:
            given = {name: value for name, value in kwargs.items() if name not in options}
            kept = tuner.early_config_prune([chosen, *tuner.configs], named, **given)
            if options not in [each.all_kwargs() for each in kept]:
                raise NotImplementedError(
                    "the kernel's early_config_prune drops this configuration"
                )
        if is_first:  # tuning would leave the arguments of reset_to_zero at 0
            tuner.pre_hook(named | options | kwargs, reset_only=True)
        is_first = False
        if chosen.pre_hook:
            chosen.pre_hook(named | options | kwargs)
        return tuner.fn.run(*args, **(options | kwargs))

    tuner.run = run


def tuned_kernels(source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the autotuned kernels that the axes are for, by their names in the source."""
    nodes = list(ast.walk(ast.parse(source)))
    launched = {}
    for name in (ast.unparse(node.value) for node in nodes if isinstance(node, ast.Subscript)):
        if all(part.isidentifier() for part in name.split(".")):
            with contextlib.suppress(NameError, AttributeError):  # a local variable
                launched[name] = eval(name, namespace)
    launched = {name: each for name, each in launched.items() if isinstance(each, KernelInterface)}
    tuned = {name: kernel for name, kernel in launched.items() if configs_of(kernel)}
    if len(launched) == 1:
        return tuned
    # Among several, BLOCK may be another kernel's. It is this one's if the launch passes it on.
    passed: dict[str, set[str | None]] = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript):
            passed[ast.unparse(node.func.value)] |= {each.arg for each in node.keywords}
    return {name: k for name, k in tuned.items() if passed[name] & {None, *configs_of(k)[0]}}


def configs_of(kernel: Any) -> list[Config]:
    """List a tuner's configurations: the tiles, num_warps, and the options in which they differ."""
    while isinstance(kernel, KernelInterface) and not isinstance(kernel, Autotuner):
        kernel = getattr(kernel, "fn", None)
    if not isinstance(kernel, Autotuner):
        return []
    configs, tiles = [each.all_kwargs() for each in kernel.configs], kernel.configs[0].kwargs
    if len(configs) == 1 and not tiles:  # Kunlunxin's tuner makes its own
        return []
    names = []
    for name, first in configs[0].items():
        values = [config.get(name) for config in configs]
        is_plain = all(type(value) in (bool, int, float, str) for value in values)
        if is_plain and (name in (*tiles, "num_warps") or set(values) != {first}):
            names.append(name)
    return [{name: config[name] for name in names} for config in configs]
