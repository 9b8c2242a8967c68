"""Tell a Python error in a kernel with its function and line, from the compiler or the interpreter.

The parent finds these words at the end of a cell's log: see `known_errors.PLACED`.
"""

from __future__ import annotations

import difflib
import linecache
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from triton.compiler.errors import CompilationError
from triton.runtime.jit import DependenciesFinder, JITFunction

from xnb.worker.patching import around

_UNDEFINED = re.compile(r"(\w+)'? is not defined")
_MAX_CALLERS = 8
_kernels_by_source: dict[str, Any] = {}


@dataclass(frozen=True)
class _Place:
    function: str
    file: str
    line: int
    names: frozenset[str]  # those that the function can use

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        text = text if len(text) <= 100 else f"{text[:97]}..."
        return f'{self.function}, line {self.line}, "{text}"'


def remember_kernels() -> None:
    """Keep each kernel by its text, which is all that a CompilationError has of it."""

    @around(JITFunction, "parse")
    def parse(plain: Any, kernel: Any) -> Any:
        _kernels_by_source[kernel.src] = kernel
        return plain(kernel)


def from_interpreter(error: Exception, mark: str) -> str:
    """Describe the error. `mark` is a global of each module whose kernels are interpreted."""
    places: list[_Place] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if mark not in frame.f_globals or is_tritons(frame.f_globals):
            continue
        function, names = frame.f_code.co_name, frozenset([*frame.f_locals, *frame.f_globals])
        if function.startswith("<") and places:  # a lambda is part of the function around it
            outer = places.pop()
            function, names = outer.function, names | outer.names
        places.append(_Place(function, frame.f_code.co_filename, line, names))
    return _told(error, places)


def from_compiler(error: BaseException) -> str | None:
    """Describe the error, if the front end was reading a kernel's source."""
    chain = list(_with_causes(error))
    places = [
        _place_of(_kernels_by_source[source], node)
        for source, node in _nodes_being_read(chain).items()
        if source in _kernels_by_source and hasattr(node, "lineno")
        if not is_tritons(_kernels_by_source[source].fn.__globals__)
    ]
    return _told(chain[-1], places) if places else None


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the error and those inside it. Triton wraps an error once for each call."""
    yield error
    inner = error.__cause__ or error.__context__
    if inner and isinstance(error, CompilationError):
        said = error.error_message
        if not said or repr(inner) in said or (str(inner) and str(inner) in said):
            yield from _with_causes(inner)


def _nodes_being_read(chain: list[BaseException]) -> dict[str, Any]:
    """Return the innermost node that was reached in each function on the stack, by its text."""
    nodes = {}
    for error in chain:
        if isinstance(error, CompilationError):
            nodes[error.src] = error.node
            continue
        source = None  # Triton also reads a kernel for its cache's key, and wraps no error there
        for frame, _ in traceback.walk_tb(error.__traceback__):
            reader = frame.f_locals.get("self")
            if isinstance(reader, JITFunction):
                source = reader.src
            elif source and isinstance(reader, DependenciesFinder):
                node = frame.f_locals.get("node")
                if hasattr(node, "lineno"):
                    nodes[source] = node
    return nodes


def _place_of(kernel: Any, node: Any) -> _Place:
    code = kernel.fn.__code__
    # Triton counts lines from `def`, and Python from the first decorator.
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    decorators = next((i for i, line in enumerate(lines) if re.match(r"\s*def\s", line)), 0)
    line = code.co_firstlineno + decorators + node.lineno - 1
    names = frozenset([*code.co_varnames, *kernel.fn.__globals__])
    return _Place(code.co_name, code.co_filename, line, names)


def is_tritons(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).startswith("triton.")


def _told(error: BaseException, places: list[_Place]) -> str:
    words = error.error_message if isinstance(error, CompilationError) else error
    what = " ".join(f"{type(error).__name__}: {words or ''}".split()).removesuffix(":")
    if not places:
        return what
    *callers, place = places
    if near := _near_name(error, place):
        what = f"{what.rstrip('.')}. Did you mean '{near}'?"
    called = [f"Called from {caller}" for caller in reversed(callers)]
    return "\n".join([f"In {place}: {what}", *called[:_MAX_CALLERS]])


def _near_name(error: BaseException, place: _Place) -> str | None:
    undefined = _UNDEFINED.search(str(error))
    if isinstance(error, AttributeError) and error.name:
        name, known = error.name, set(dir(error.obj))
    elif isinstance(error, NameError) and undefined:
        name, known = undefined[1], set(place.names)
    else:
        return None
    public = sorted(each for each in known - {name} if not each.startswith("_"))
    return next(iter(difflib.get_close_matches(name, public, 1, 0.75)), None)
