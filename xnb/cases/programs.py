"""Make a case of what a user names: a case file, a script, tests, a function or a notebook's cell."""

from __future__ import annotations

import ast
import base64
import io
import os
import pickle
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xnb.cases.case import MAX_BYTES, SIGNATURES, Case, is_def, latest, text_of, unwrap
from xnb.files import StrPath, decode, read_bytes, read_text, user_path
from xnb.model.errors import XnbError
from xnb.model.program import Piece, Program
from xnb.model.source import Source
from xnb.model.vendors import VENDORS
from xnb.pysource.live import SourceWriter
from xnb.pysource.reading import bound_names, global_names, names_in, parsed, top_statements

Subject = Case | StrPath | Callable[..., Any] | Sequence[StrPath]
_MAX_VALUE_BYTES = 64 << 20
_MAX_SCRIPT_BYTES = 256 << 20
_ASKS_FOR = r"'{0}(:\d+|:{{.*?}})?'|torch\.{0}\b|\.{0}\(|\bis_{0}\b"


def split_node_id(script: StrPath) -> tuple[Path, list[str]]:
    """Split `file.py::Class::test[x]` into the file and the rest."""
    name, *node = [os.fspath(script)] if user_path(script).exists() else str(script).split("::")
    file = user_path(name)
    if not (file.is_file() or any(file.glob("**/test_*.py")) or any(file.glob("**/*_test.py"))):
        raise XnbError(f"There is no file at {name}. Check the path.")
    return file, node


def runnable(file: Path, scratch: Path) -> Path:
    """Return the file, or a copy without what a web page or an editor did to it."""
    raw = b"" if file.is_dir() else read_bytes(file, what="script", limit=_MAX_SCRIPT_BYTES)
    if file.is_dir() or (parsed(raw) and file.suffix == ".py"):
        return file.absolute()
    copy = scratch / (re.sub(r"\W", "_", file.name.partition(".")[0] or "script") + ".py")
    copy.write_bytes(raw if parsed(raw) else unwrap(decode(raw)).encode())
    return copy


def vendor_for(*texts: str, given: str | None = None) -> str | None:
    """Return whose GPU the code asks for. Code that takes either gets `given`, or else Intel's."""
    code = "\n".join(ast.unparse(tree) for tree in map(parsed, texts) if tree)  # with no comments
    named = {kind for kind in ("cuda", "xpu") if re.search(_ASKS_FOR.format(kind), code)}
    if given and (not named or VENDORS[given].torch_device in named):
        return given
    return max(named, default=None)


def holds_tests(text: str, is_named_so: bool = False) -> bool:
    """Return whether it defines tests, and is named test_x.py or does not run them itself."""
    if not parsed(text):
        return is_named_so
    body = top_statements(text)
    tests = list(filter(_is_test, body))
    loose = [node for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    calls = {ast.unparse(n.func) for s in loose for n in ast.walk(s) if isinstance(n, ast.Call)}
    has_main = any(isinstance(n, ast.If) and "__main__" in ast.unparse(n.test) for n in loose)
    named = names_in(*body) & {test.name for test in tests if isinstance(test, ast.FunctionDef)}
    runs_them = has_main or named or calls & {"unittest.main", "pytest.main", "run_tests"}
    return bool(tests) and (is_named_so or not runs_them)


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef) and (node.bases or node.name.startswith("Test")):
        return any(map(_is_test, node.body))
    if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):  # so may a kernel's
        return not any("jit" in ast.unparse(each).partition("(")[0] for each in node.decorator_list)
    return False


def case_of(subject: Subject, kernel: str | None = None, args: Sequence[str] = ()) -> Case:
    """Return the case to sweep. For tests, it stands for all that pytest will collect."""
    if isinstance(subject, Case):
        case = subject
    elif callable(subject):
        case = Case.reading(lambda: _of_function(subject))
    elif isinstance(subject, str | os.PathLike):
        case = _of_paths([subject])
    elif isinstance(subject, list | tuple) and subject:
        case = _of_paths(subject)
    else:
        raise XnbError(
            f"xnb sweeps a file, a test, a function or an xnb.Case, not a {type(subject).__name__}."
        )
    if isinstance(args, str):
        raise XnbError('args is a list of words, such as ["-k", "softmax"].')
    if (kernel or args) and not case.read().program:
        raise XnbError(
            "kernel= and args= are for a script or tests. A case's launch decides that itself."
        )
    more: Any = {"kernel": kernel, "args": [*map(str, args)]}
    return with_program(case, {name: value for name, value in more.items() if value})


def with_program(case: Case, more: Any) -> Case:
    def read() -> Source:
        source = case.read()
        return replace(source, program=source.program and source.program | more)

    return Case.reading(read) if more else case


def is_tests(name: StrPath) -> bool:
    try:
        file, node = split_node_id(name)
    except XnbError:
        return False
    if node or file.is_dir():
        return True
    text = text_of(file, "file")
    is_named_so = file.stem.startswith("test_") or file.stem.endswith("_test")
    return not _is_case(text) and holds_tests(text, is_named_so)


def _is_case(text: str) -> bool:
    """Return whether it is meant as a case, so that the author of a broken one hears why."""
    body = top_statements(text)
    functions, used = bound_names(*body) & SIGNATURES.keys(), names_in(*body)
    is_meant = len(functions) > 1 or used & {"SPACE", "SIZES"} or functions - used
    return not parsed(text) or bool(functions and is_meant)


def _of_paths(names: Sequence[StrPath]) -> Case:
    if all(map(is_tests, names)):
        return Case.reading(lambda: _of_tests(names))
    if len(names) > 1:
        raise XnbError("Only tests can be swept together. Sweep each script or case by itself.")
    file, _ = split_node_id(names[0])
    if _is_case(text_of(file, "file")):
        return Case.from_file(file)
    return Case.reading(lambda: _script(text_of(file, "file"), file.name, str(file.absolute())))


def _script(text: str, file: str, path: str | None = None, earlier: Sequence[Piece] = ()) -> Source:
    program = Program(kind="script", file=file)
    if earlier:
        program["earlier"] = list(earlier)
    source = Source(file.partition(".")[0] or "script", text, path, program)
    if vendor := vendor_for(source.whole_text):
        program["vendor"] = vendor
    return source


def _of_tests(names: Sequence[StrPath]) -> Source:
    parts = [split_node_id(name) for name in names]
    first = parts[0][0].absolute()
    nodes = ["::".join([str(file.absolute()), *node]) for file, node in parts]
    files = [each for file, _ in parts for each in [file, *file.glob("**/*.py")] if each.is_file()]
    program = Program(kind="test", file=first.name, nodes=nodes)
    if vendor := vendor_for(*(read_text(f, what="test", limit=MAX_BYTES) for f in files[:20])):
        program["vendor"] = vendor
    if first.is_dir():
        return Source(first.name, "", str(first / "__init__.py"), program)
    return Source(first.stem, text_of(first, "file"), str(first), program)


class _Earlier(SourceWriter):
    """Copies what some code uses from its notebook or its module, and notes where it was."""

    def pieces(self) -> list[Piece]:
        imports = Piece(file="", line=1, source="\n".join(sorted(self.imports)))
        return [piece for piece in (imports, *super().pieces()) if piece["source"]]

    def _source(self, name: str, value: Any, inner: Any) -> tuple[str, str]:
        source, defined = super()._source(name, value, inner)
        if code := getattr(inner, "__code__", None):
            path = _file_of(inner)
            file = Path(path).name if path else f"cell of {defined}"
            self.places[source.strip()] = file, code.co_firstlineno
        return source, defined

    def _import(self, name: str, value: Any, inner: Any) -> str:
        """Import the value, or else send it as data, as for a tensor."""
        try:
            return super()._import(name, value, inner)
        except XnbError:
            if callable(value) and not hasattr(value, "state_dict"):
                raise
        self.imports |= {"import base64", "import io", "import torch"}
        data = base64.b64encode(_saved(name, value)).decode()
        loaded = f"torch.load(io.BytesIO(base64.b64decode({data!r})), 'cpu', weights_only=False)"
        device = getattr(getattr(value, "device", None), "type", "cpu")
        return loaded if device == "cpu" else f"{loaded}.to({device!r})"


def _saved(name: str, value: Any) -> bytes:
    import torch  # whoever has a tensor has imported it

    file = io.BytesIO()
    try:
        torch.save(value, file)
        if file.tell() > _MAX_VALUE_BYTES:
            problem = f"is over {_MAX_VALUE_BYTES >> 20} MiB"
        elif type(value).__module__ == "__main__":
            problem = "is of the notebook's own class"
        else:
            return file.getvalue()
    except (pickle.PicklingError, TypeError, AttributeError):
        problem = f"is a {type(value).__name__}"
    raise XnbError(
        f"{name} {problem}, so it cannot be sent to a worker. Make it in the code that is swept."
    )


def _file_of(function: Any) -> str | None:
    """Return the file that defines the function, unless a notebook's cell does."""
    file = function.__code__.co_filename
    return file if os.path.isfile(file) and "_ih" not in function.__globals__ else None


def _of_function(function: Any) -> Source:
    if not is_def(function):
        raise XnbError(f"xnb sweeps a function that is written with def, not {function!r}.")
    name, writer = function.__name__, _Earlier([function.__globals__])
    writer.bind(name, latest(function))
    source = _script("", name, _file_of(latest(function)), writer.pieces())
    return replace(source, program=source.program and source.program | {"call": name})


def of_cell(text: str, namespace: dict[str, Any]) -> Case:
    """Return the cell with what it takes from earlier ones, as they are now."""
    body = top_statements(Case.reading(lambda: _script(text, "cell")).source)
    needed = set(global_names(text)) - bound_names(*body)
    for at, statement in enumerate(body):
        if hasattr(statement, "value"):  # as in x = x.half()
            needed |= set(global_names(ast.unparse(statement))) - bound_names(*body[:at])
    writer = _Earlier([namespace])
    for name in sorted(needed & namespace.keys() - {"get_ipython"}):
        if not name.startswith("__"):
            writer.bind(name, namespace[name])
    source = _script(textwrap.dedent(text), "cell", earlier=writer.pieces())
    kernels = (n.name for n in body if isinstance(n, ast.FunctionDef) and n.decorator_list)
    return Case.reading(lambda: source).named([source.name, *kernels][-1])
