"""Kunlunxin's `triton.autotune(configs=[], generate_configs=...)`, which picks tiles by shape."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import triton
from triton.runtime import autotuner

from xnb.model.axes import is_tile_name
from xnb.model.captured import say

_KEYWORDS = ("generate_configs", "op_affiliation", "row_sign", "col_sign", "n_elem_sign")
_GUESSED_TILE = 32


def accepting_keywords(autotune: Callable[..., Any]) -> Callable[..., Any]:
    """`autotune`, for code that was written for Kunlunxin's."""
    if "generate_configs" in inspect.signature(autotune).parameters:
        return autotune

    def accepting(*args: Any, **named: Any) -> Any:
        decorate = autotune(*args, **{k: v for k, v in named.items() if k not in _KEYWORDS})
        configs = args[0] if args else named["configs"]

        def mark(kernel: Any) -> Any:
            tuner = decorate(kernel)
            tuner.lacks_generator = bool(named.get("generate_configs")) and not configs
            return tuner

        return mark

    return accepting


def generate_configs(tuner: Any, positional: dict[str, Any], unset: list[str]) -> None:
    """What the tuner's own `run` would do first. `unset` are the parameters with no value yet."""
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
