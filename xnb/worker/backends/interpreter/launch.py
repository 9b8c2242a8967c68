"""Launch in the interpreter, with arguments of the types that the compiler would give them."""

from __future__ import annotations

import inspect
import itertools
import linecache
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError

from xnb.model.strays import Place
from xnb.worker.backends import kernel_errors
from xnb.worker.backends.interpreter import language
from xnb.worker.backends.interpreter.ops import handle_of, tensor_of
from xnb.worker.patching import around

_SHORT_TYPE = re.compile(r"(i|u|fp|bf)(1|8|16|32|64)")
_LONG_NAMES = {"i": "int", "u": "uint", "fp": "float", "bf": "bfloat"}


def use_rewritten_functions() -> None:
    function = interpreter.InterpretedFunction

    @around(function, "__init__")
    def create(plain: Any, self: Any, fn: Any, **options: Any) -> None:
        fn.not_specialised = options.get("do_not_specialize") or ()
        plain(self, fn, **options)

    function.rewrite = lambda self: self.fn
    function.__call__ = lambda self, /, *args, **named: language.rewritten(self.fn)(*args, **named)


def launch(executor: Any, args: Sequence[Any], keywords: dict[str, Any]) -> None:
    """Run every program, in place of GridExecutor's call. The tensors are on the host."""
    signature = inspect.signature(executor.fn)
    keywords = {name: value for name, value in keywords.items() if name in signature.parameters}
    for hook in getattr(executor, "pre_run_hooks", ()):
        hook(*args, **keywords)
    bound = signature.bind(*args, **keywords)
    bound.apply_defaults()
    grid = executor.grid(dict(bound.arguments)) if callable(executor.grid) else executor.grid
    x, y, z = (int(size) for size in (*grid, 1, 1)[:3])
    arguments = {}
    for position, (name, value) in enumerate(bound.arguments.items()):
        annotation = signature.parameters[name].annotation
        if "constexpr" in str(annotation):  # older interpreters miss one that is a string
            arguments[name] = language.unwrap(value)
        else:
            specialised = {name, position}.isdisjoint(getattr(executor.fn, "not_specialised", ()))
            arguments[name] = _argument(value, _named_type(annotation), specialised)
    builder, kernel = interpreter.interpreter_builder, language.rewritten(executor.fn)
    builder.set_grid_dim(x, y, z)
    try:
        for program in itertools.product(range(x), range(y), range(z)):
            builder.set_grid_idx(*program)
            kernel(**arguments)
    except Exception as error:
        raise InterpreterError(kernel_errors.from_interpreter(error, language.NAME)) from error


def _argument(value: Any, dtype: Any, specialised: bool) -> Any:
    if isinstance(value, tuple):
        items = [_argument(item, None, specialised) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not isinstance(value, int | float):
        return interpreter._implicit_cvt(value)
    if dtype is None and isinstance(value, bool | float):
        dtype = tl.int1 if isinstance(value, bool) else tl.float32
    elif dtype is None:
        if value == 1 and specialised:  # it becomes a constant
            return value
        dtype = language.integer_type(int(value))
    return tensor_of(handle_of(np.array([value]), dtype).data, dtype, is_block=False)


def _named_type(annotation: Any) -> Any:
    if isinstance(annotation, str):  # "i64" or "tl.int64"
        short = _SHORT_TYPE.fullmatch(annotation)
        name = _LONG_NAMES[short[1]] + short[2] if short else annotation.rpartition(".")[2]
        annotation = getattr(tl, name, None)
    return annotation if isinstance(annotation, tl.dtype) and not annotation.is_ptr() else None


def here() -> Place:
    """Return the line of the user's kernel or helper that the interpreter is in."""
    frames = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is launch.__code__:  # above that is the case's own Python
            break
        if language.NAME in frame.f_globals and not kernel_errors.is_tritons(frame.f_globals):
            frames.append(frame)
    if not frames:
        return {"file": "", "line": 0, "source": ""}
    file, line = frames[0].f_code.co_filename, frames[0].f_lineno
    source, kernel = linecache.getline(file, line).strip()[:200], frames[-1].f_code.co_name
    return {"file": PurePath(file).name, "line": line, "source": source, "kernel": kernel}
