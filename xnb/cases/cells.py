"""Turn functions from notebook cells, and all that they use, into one case file's text.

A worker cannot import a notebook, and Triton compiles from source, so pickling is no use.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from xnb.model.errors import XnbError
from xnb.model.source_writer import SourceWriter


def gather_source(functions: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    given = {role: fn for role, fn in functions.items() if fn is not None or role != "reference"}
    for role, function in given.items():
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise XnbError(
                f"{role} must be a function written with def, not {function!r}. "
                "For a case file, use xnb.Case.from_file(path)."
            )
    namespace = given["launch"].__globals__
    module = SourceWriter([function.__globals__ for function in given.values()])
    for role, function in given.items():
        if function.__qualname__ == function.__name__:  # its cell may have been run again
            function = function.__globals__.get(function.__name__, function)
        module.bind(role, function)
    if "reference" in module.bound and "reference" not in given:
        raise XnbError("The case uses something named reference. Rename it, or pass it to Case.")
    for name, value in settings.items():
        if value is not None:
            module.blocks.append(f"{name} = {module.literal(name, value)}")
        elif name in namespace:
            module.bind(name, namespace[name])
    return "\n".join(sorted(module.imports)) + "\n\n\n" + "\n\n\n".join(module.blocks) + "\n"
