"""A case's settings, such as SPACE, as far as its text spells them out. Nothing is run."""

from __future__ import annotations

import ast
import contextlib
from typing import Any, TypeVar

from xnb.cases.case import Case, as_case
from xnb.model.files import StrPath

Setting = TypeVar("Setting", int, str, list[Any], dict[str, Any])


def setting(case: Case | StrPath, name: str, default: Setting) -> Setting:
    """The last literal of the default's type that is assigned to `name`, or else the default.

    A dict keeps those of its entries that are literals.
    """
    found = default
    for node in ast.parse(as_case(case).source).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            with contextlib.suppress(ValueError, TypeError):
                value = _literal(node.value)
                if isinstance(value, type(default)):
                    found = value
    return found


def _literal(node: ast.expr) -> Any:
    if not isinstance(node, ast.Dict):
        return ast.literal_eval(node)
    entries = {}
    for key, value in zip(node.keys, node.values):
        with contextlib.suppress(ValueError, TypeError):
            if key:  # `**other` has none
                entries[ast.literal_eval(key)] = ast.literal_eval(value)
    return entries
