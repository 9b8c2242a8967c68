"""Check a notebook's parameters. papermill only warns of a misspelt one, and passes lists as text."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from xnb.api.options import parse_axes
from xnb.model.axes import clean_values, is_int, is_number
from xnb.model.errors import XnbError, require
from xnb.model.versions import TRITON_AXIS
from xnb.pysource.reading import all_nodes

_MARK = "# Parameters"  # starts the notebook's own cell, and the one that papermill adds
_KINDS = {str: "text", bool: "True or False", int: "a whole number", float: "a number above 0"}


def parameters(namespace: Mapping[str, Any], **kinds: type) -> SimpleNamespace:
    """Return the named parameters from `globals()`, checked and converted to their kinds.

    A kind is list, dict (of axes), str, Path, int, float or bool. None leaves the choice to the
    case or the probe, but a Path must be given. They are read anew after the parameters cell runs.
    """
    last_run = _last_run(namespace)

    class Parameters(SimpleNamespace):
        def __getattribute__(self, name: str) -> Any:
            nonlocal last_run
            if name in kinds and last_run != _last_run(namespace):
                vars(self).update(_read(namespace, kinds))
                last_run = _last_run(namespace)
            return super().__getattribute__(name)

    return Parameters(**_read(namespace, kinds))


def _last_run(namespace: Mapping[str, Any]) -> tuple[int, str]:
    """Return the latest run of a parameters cell: its place in the history, and its text."""
    history = enumerate(namespace.get("_ih", []))
    return max(((i, cell) for i, cell in history if cell.startswith(_MARK)), default=(0, ""))


def _read(namespace: Mapping[str, Any], kinds: Mapping[str, type]) -> dict[str, Any]:
    for node in all_nodes(_last_run(namespace)[1]):
        match node:
            case ast.Name(name, ast.Store()) if not name.startswith("PAPERMILL_"):
                require("notebook parameter", name, kinds)
    if missing := [name for name in kinds if name not in namespace]:
        raise XnbError(f"The parameter {missing[0]} is not set. Run the parameters cell first.")
    return {name: _convert(name, namespace[name], kind) for name, kind in kinds.items()}


def _convert(name: str, value: Any, kind: type) -> Any:
    if kind is Path:
        if value is None or not str(value).strip() or str(value) == "None":
            raise XnbError(f'The parameter {name} is empty. Name a folder, such as "out".')
        if not (isinstance(value, str | os.PathLike) or is_number(value)):
            raise XnbError(
                f"The parameter {name} is now a {type(value).__name__}, since a later cell used "
                "that name. Run the parameters cell again."
            )
        return Path(str(value))
    if value is None or (value == "" and name.startswith(TRITON_AXIS)):
        return None
    if kind is list:
        return clean_values(name, value)
    if kind is dict and isinstance(value, Mapping):
        return dict(value)
    if kind is dict:
        return parse_axes(str(value).split(), f"the parameter {name}")
    if kind is str and (isinstance(value, str) or is_number(value)):
        return str(value) or None
    if kind is bool and str(value).lower() in ("true", "false", "1", "0"):
        return str(value).lower() in ("true", "1")
    if kind is float and is_number(value) and value > 0:
        return value
    if kind is int and is_int(value):
        return value
    raise XnbError(f"The parameter {name} must be {_KINDS[kind]}, not {value!r}.")
