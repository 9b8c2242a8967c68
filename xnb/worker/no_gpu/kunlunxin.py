"""Imitate what Kunlunxin's Triton adds, so that code written for it runs on another."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
from types import ModuleType
from typing import Any
from unittest.mock import patch

import triton
from triton.language import extra
from triton.language.extra import libdevice
from triton.runtime import autotuner

from xnb.model.axes import is_tile_name
from xnb.notes import say
from xnb.worker.patching import around

_KEYWORDS = ("generate_configs", "op_affiliation", "row_sign", "col_sign", "n_elem_sign")
_GUESSED_TILE = 32
_PACKAGE = "triton.language.extra.xpu"


def stand_in(stack: contextlib.ExitStack) -> None:
    if "generate_configs" not in inspect.signature(triton.autotune).parameters:
        around(triton, "autotune", undo=stack)(_autotune)
    # Only when asked for, since other code knows Kunlunxin by this module.
    if os.environ.get("GEMS_VENDOR") == "kunlunxin" and not importlib.util.find_spec(_PACKAGE):
        package, library = ModuleType(_PACKAGE), ModuleType(f"{_PACKAGE}.libdevice")
        vars(library)["__getattr__"] = _library_function
        vars(package)["libdevice"] = library
        stack.enter_context(patch.object(extra, "xpu", package, create=True))
        for module in (package, library):
            sys.modules[module.__name__] = module
            stack.callback(sys.modules.pop, module.__name__, None)


@functools.cache
def _library_function(name: str) -> Any:
    """Return upstream's function. One that upstream lacks fails only when it is called."""
    if name.startswith("_") or hasattr(libdevice, name):
        return getattr(libdevice, name)

    def missing(*args: Any, **named: Any) -> None:
        raise NotImplementedError(f"only Kunlunxin's Triton has {name}")

    missing.__name__, missing.__qualname__ = name, name
    missing.__module__ = f"{_PACKAGE}.libdevice"
    missing.__triton_builtin__ = True  # type: ignore[attr-defined]
    return missing


def _autotune(plain: Any, configs: Any, *args: Any, **named: Any) -> Any:
    """Take Kunlunxin's keywords. With `configs=[]` and `generate_configs`, it picks the tiles."""
    decorate = plain(configs, *args, **{k: v for k, v in named.items() if k not in _KEYWORDS})

    def mark(kernel: Any) -> Any:
        tuner = decorate(kernel)
        tuner.lacks_generator = bool(named.get("generate_configs")) and not configs
        return tuner

    return mark


def generate_configs(tuner: Any, positional: dict[str, Any], unset: list[str]) -> None:
    """Give a tuner its configurations, as its `run` would. `unset` have no value yet."""
    if getattr(tuner, "no_configs", False) and getattr(tuner, "generate_configs", None):
        how = [getattr(tuner, name) for name in _KEYWORDS]
        tuner.configs = autotuner.block_size_candidates(positional, *how) or tuner.configs
    elif getattr(tuner, "lacks_generator", False):
        tuner.lacks_generator = False
        tiles = [name for name in unset if is_tile_name(name)]
        tuner.configs = [triton.Config(dict.fromkeys(tiles, _GUESSED_TILE))]
        for name in tiles:
            say(
                f"{name} is set to {_GUESSED_TILE}: only Kunlunxin's Triton can generate its value."
            )
