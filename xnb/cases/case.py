"""A case: the Python source of what is swept. It is read here, and run only in workers."""

from __future__ import annotations

import ast
import contextlib
import copy
import dataclasses
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from xnb.files import StrPath, read_text, user_path
from xnb.model.axes import Axes
from xnb.model.errors import XnbError
from xnb.model.faults import ProbeFacts
from xnb.model.source import Source
from xnb.pysource.live import SourceWriter
from xnb.pysource.reading import bound_names, parsed, top_statements
from xnb.pysource.writing import CaseFile

MAX_BYTES = 4 << 20
SIGNATURES = {"make_inputs": "make_inputs(n, device)", "launch": "launch(inputs, **config)"}


def is_def(function: Any) -> bool:
    return inspect.isfunction(function) and function.__name__ != "<lambda>"


def latest(function: Any) -> Any:
    """Return the function as it is now, since its cell may have been run again."""
    is_global = function.__qualname__ == function.__name__
    return function.__globals__.get(function.__name__, function) if is_global else function


def _gathered(functions: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """Write live functions, and all that they use, as a case file."""
    given = {role: fn for role, fn in functions.items() if fn is not None or role != "reference"}
    for role, function in given.items():
        if not is_def(function):
            raise XnbError(
                f"{role} must be a function written with def, not {function!r}. "
                "For a case file, use xnb.Case.from_file(path)."
            )
    namespace = given["launch"].__globals__
    module = SourceWriter([function.__globals__ for function in given.values()])
    for role, function in given.items():
        module.bind(role, latest(function))
    if "reference" in module.bound and "reference" not in given:
        raise XnbError("The case uses something named reference. Rename it, or pass it to Case.")
    for name, value in settings.items():
        if value is not None:
            module.blocks.append(f"{name} = {module.literal(name, value)}")
        elif name in namespace:
            module.bind(name, namespace[name])
    return CaseFile(imports=sorted(module.imports), blocks=module.blocks).text()


class Case:
    """A case made of functions that are defined in notebook cells.

    The kernels, helpers and constants that they use are looked up at each sweep, so an
    edited cell takes effect. `space`, `sizes` and `tol` default to the notebook's `SPACE`,
    `SIZES` and `TOL`.
    """

    probe: ProbeFacts | None = None
    grids: Sequence[Axes] = ()

    def __init__(
        self,
        make_inputs: Callable[..., Any],
        launch: Callable[..., Any],
        reference: Callable[..., Any] | None = None,
        *,
        space: Mapping[str, Sequence[Any]] | None = None,
        sizes: Sequence[int] | None = None,
        tol: Mapping[str, float] | None = None,
        name: str = "my_kernel",
    ) -> None:
        functions = {"make_inputs": make_inputs, "launch": launch, "reference": reference}
        settings = {"SPACE": space, "SIZES": sizes, "TOL": tol}
        self._read = lambda: Source(name, _gathered(functions, settings))
        self.read()

    @classmethod
    def from_file(cls, path: StrPath) -> Case:
        """Make a case of a file, which is read again at each sweep."""
        file = user_path(path).absolute()
        return cls.reading(lambda: Source(file.stem, text_of(file, "case file"), str(file)))

    @classmethod
    def from_text(cls, text: str, name: str = "my_kernel") -> Case:
        """Make a case of the text of a case file."""
        return cls.reading(lambda: Source(name, unwrap(text)))

    @classmethod
    def reading(cls, read: Callable[[], Source]) -> Case:
        """Make a case of a function that gives the source as it is now."""
        case = cls.__new__(cls)
        case._read = read
        case.read()
        return case

    def as_probe(self, probe: ProbeFacts, grids: Sequence[Axes] = ()) -> Case:
        """Return the same case, whose sweeps also say whether these known faults are present.

        With `grids`, each of them is swept in turn, in place of its part of SPACE.
        """
        case = copy.copy(self)
        case.probe, case.grids = probe, grids
        return case

    def named(self, name: str) -> Case:
        """Return the same case, which results call by another name."""
        case = copy.copy(self)
        case._read = lambda: dataclasses.replace(self._read(), name=name)
        return case

    def read(self) -> Source:
        """Return the case as it stands now, checked as far as it can be without running it."""
        source = self._read()
        where = source.path or source.name
        try:
            tree = ast.parse(source.text)
            compile(tree, where, "exec", dont_inherit=True)
        except (RecursionError, MemoryError):
            raise XnbError(f"{where} has an expression that is too long. Split it up.") from None
        except (SyntaxError, ValueError) as error:
            line, problem = "", str(error)
            if isinstance(error, SyntaxError):
                line, problem = f", line {error.lineno}" if error.lineno else "", error.msg
            raise XnbError(f"{where}{line} has a syntax error: {problem}. Correct it.") from None
        bound = {"*"} if source.program else bound_names(tree)
        for name, signature in SIGNATURES.items():
            if name not in bound and "*" not in bound:
                raise XnbError(f"{where} has no function {name}. Add `def {signature}`.")
        return source

    @property
    def source(self) -> str:
        """The text of an equivalent case file."""
        return self.read().text

    def __repr__(self) -> str:
        return f"<xnb.Case {self.read().name}>"


def as_case(case: Case | StrPath) -> Case:
    if isinstance(case, str | os.PathLike):
        return Case.from_file(case)
    if not isinstance(case, Case):
        raise XnbError(f"A case is a file's path or an xnb.Case, not a {type(case).__name__}.")
    return case


def text_of(file: Path, what: str) -> str:
    return unwrap(read_text(file, what=what, limit=MAX_BYTES))


def unwrap(text: str) -> str:
    """Undo what copying from a web page adds: a code fence, an indent, no-break spaces."""
    if parsed(text):
        return text
    text = re.sub("[\xa0\u2002-\u200a\u202f]", " ", re.sub("[\u200b\ufeff]", "", text))
    text = text.rstrip("\x1a")
    if fenced := re.fullmatch(r"\s*(```+|~~~+)[^\n]*\n(.*)\n\s*\1\s*", text, re.DOTALL):
        text = fenced[2] + "\n"
    text = textwrap.dedent(text)
    first, _, rest = text.partition("\n")
    mended = f"{first}\n{textwrap.dedent(rest)}"  # a selection often starts after the first indent
    return mended if not parsed(text) and parsed(mended) else text


Setting = TypeVar("Setting", int, str, list[Any], dict[str, Any])


def setting(case: Case | StrPath, name: str, default: Setting) -> Setting:
    """Return the last literal of the default's type that is assigned to `name`, or the default.

    A dict keeps those of its entries that are literals.
    """
    found = default
    for node in top_statements(as_case(case).source):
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
