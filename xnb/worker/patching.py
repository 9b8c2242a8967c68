"""Replace functions of torch, Triton and Python, for good or until a stack is closed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

Function = Callable[..., Any]


def around(owner: Any, *names: str, undo: ExitStack | None = None) -> Callable[[Function], None]:
    """Decorate `f(plain, *arguments)` to stand in for these functions of a module, class or object.

    `plain` is the function that was there. A method gets its object as the first argument.
    """

    def install(replacement: Function) -> None:
        def wrap(plain: Function) -> Function:
            return functools.wraps(plain)(lambda *args, **named: replacement(plain, *args, **named))

        for name in names:
            wrapper = wrap(getattr(owner, name))
            if undo is None:
                setattr(owner, name, wrapper)
            else:
                undo.enter_context(patch.object(owner, name, wrapper))

    return install
