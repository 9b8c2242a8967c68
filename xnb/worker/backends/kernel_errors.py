"""A Python error in a kernel, told with its function and line, by the compiler or the interpreter.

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
    """A CompilationError has only the text of its function, and not its place in a file."""
    plain_parse = JITFunction.parse

    def parse(kernel: Any) -> Any:
        _kernels_by_source[kernel.src] = kernel
        return plain_parse(kernel)

    JITFunction.parse = parse


def from_interpreter(error: Exception, mark: str) -> str:
    """`mark` is a global of each module whose kernels are interpreted."""
    places: list[_Place] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if mark not in frame.f_globals or _is_tritons(frame.f_globals):
            continue
        function, names = frame.f_code.co_name, frozenset([*frame.f_locals, *frame.f_globals])
        if function.startswith("<") and places:  # a lambda is part of the function around it
            outer = places.pop()
            function, names = outer.function, names | outer.names
        places.append(_Place(function, frame.f_code.co_filename, line, names))
    return _told(error, places)


def from_compiler(error: BaseException) -> str | None:
    """None unless the front end was reading a kernel's source."""
    chain = list(_with_causes(error))
    places: list[_Place] = []
    for kernel, node in _nodes_being_read(chain):
        if not _is_tritons(kernel.fn.__globals__):
            places.append(_place_of(kernel, node))
    return _told(chain[-1], places) if places else None


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Triton wraps an error once for each call, and quotes it or says nothing of its own."""
    yield error
    inner = error.__cause__ or error.__context__
    if inner and isinstance(error, CompilationError):
        said = error.error_message
        if not said or repr(inner) in said or (str(inner) and str(inner) in said):
            yield from _with_causes(inner)


def _nodes_being_read(chain: list[BaseException]) -> list[tuple[Any, Any]]:
    """For each kernel and helper on the stack, the innermost piece of syntax that was reached."""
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
    return [
        (_kernels_by_source[source], node)
        for source, node in nodes.items()
        if source in _kernels_by_source and hasattr(node, "lineno")
    ]


def _place_of(kernel: Any, node: Any) -> _Place:
    code = kernel.fn.__code__
    # Triton counts lines from `def`, and Python from the first decorator.
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    decorators = next((i for i, line in enumerate(lines) if re.match(r"\s*def\s", line)), 0)
    line = code.co_firstlineno + decorators + node.lineno - 1
    names = frozenset([*code.co_varnames, *kernel.fn.__globals__])
    return _Place(code.co_name, code.co_filename, line, names)


def _is_tritons(module: dict[str, Any]) -> bool:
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
