"""What a user names to be swept: a case file, a script, tests, a function or a notebook's cell."""

from __future__ import annotations

import ast
import base64
import inspect
import io
import os
import pickle
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xnb.cases.case import MAX_BYTES, Case, bound_names, parses, unwrap
from xnb.files import StrPath, decode, read_bytes, read_text, user_path
from xnb.model.errors import XnbError
from xnb.model.program import Piece, Program
from xnb.model.source import Source
from xnb.model.vendors import VENDORS
from xnb.pysource.live import SourceWriter, global_names

MAX_SCRIPT_BYTES = 256 << 20
_ASKS_FOR = r"'{0}(:\d+|:{{.*?}})?'|torch\.{0}\b|\.{0}\(|\bis_{0}\b"


def split_node_id(script: StrPath) -> tuple[Path, list[str]]:
    """`file.py::Class::test[x]` as the file and the rest."""
    name, *node = [os.fspath(script)] if user_path(script).exists() else str(script).split("::")
    file = user_path(name)
    if not (file.is_file() or any(file.glob("**/test_*.py")) or any(file.glob("**/*_test.py"))):
        raise XnbError(f"There is no file at {name}. Check the path.")
    return file, node


def runnable(file: Path, scratch: Path) -> Path:
    """The file, or a copy that is rid of what a web page or an editor did to it."""
    if file.is_dir():
        return file.absolute()
    raw = read_bytes(file, what="script", limit=MAX_SCRIPT_BYTES)
    if parses(raw) and file.suffix == ".py":
        return file.absolute()
    copy = scratch / (re.sub(r"\W", "_", file.name.partition(".")[0] or "script") + ".py")
    copy.write_bytes(raw if parses(raw) else unwrap(decode(raw)).encode())
    return copy


def vendor_for(*texts: str, given: str | None = None) -> str | None:
    """Whose GPU the code asks for. Code that would take either gets `given`, or else Intel's."""
    code = "\n".join(ast.unparse(ast.parse(text)) for text in texts if parses(text))  # no comments
    named = {kind for kind in ("cuda", "xpu") if re.search(_ASKS_FOR.format(kind), code)}
    if given and (not named or VENDORS[given].torch_device in named):
        return given
    return max(named, default=None)


def holds_tests(text: str, is_named_so: bool = False) -> bool:
    """Whether it defines tests, and is called test_x.py or does nothing of its own to run them."""
    if not parses(text):
        return is_named_so
    body = ast.parse(text).body
    tests = {name for node in body if (name := _test_name(node))}
    loose = [node for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    used = {each.id for node in body for each in ast.walk(node) if isinstance(each, ast.Name)}
    functions = {node.name for node in body if isinstance(node, ast.FunctionDef)}
    calls = [
        ast.unparse(n.func) for node in loose for n in ast.walk(node) if isinstance(n, ast.Call)
    ]
    has_main = any(isinstance(n, ast.If) and "__main__" in ast.unparse(n.test) for n in loose)
    runs_them = {*calls} & {"unittest.main", "pytest.main", "run_tests"} or tests & functions & used
    return bool(tests) and (is_named_so or not (has_main or runs_them))


def _test_name(node: ast.stmt) -> str | None:
    """A kernel may be called test_kernel, and is no test."""
    if isinstance(node, ast.FunctionDef):
        is_kernel = any(
            "jit" in ast.unparse(each).partition("(")[0] for each in node.decorator_list
        )
        return node.name if node.name.startswith("test") and not is_kernel else None
    if isinstance(node, ast.ClassDef) and (node.bases or node.name.startswith("Test")):
        return node.name if any(map(_test_name, node.body)) else None
    return None


Subject = Case | StrPath | Callable[..., Any] | Sequence[StrPath]
_MAX_VALUE_BYTES = 64 << 20


def case_of(subject: Subject, kernel: str | None = None, args: Sequence[str] = ()) -> Case:
    """For tests, the result stands for all that pytest will collect."""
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
    text = _text_of(file)
    is_named_so = file.stem.startswith("test_") or file.stem.endswith("_test")
    return not _is_case(text) and holds_tests(text, is_named_so)


def _text_of(file: Path) -> str:
    return unwrap(read_text(file, what="file", limit=MAX_BYTES))


def _is_case(text: str) -> bool:
    """Also one that is incomplete, so that its author hears what it lacks."""
    if not parses(text):
        return True
    tree = ast.parse(text)
    functions = bound_names(tree) & {"make_inputs", "launch"}
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return bool(functions) and bool(
        len(functions) > 1 or used & {"SPACE", "SIZES"} or functions - used
    )


def _of_paths(names: Sequence[StrPath]) -> Case:
    if all(map(is_tests, names)):
        return Case.reading(lambda: _of_tests(names))
    if len(names) > 1:
        raise XnbError("Only tests can be swept together. Sweep each script or case by itself.")
    file, _ = split_node_id(names[0])
    if _is_case(_text_of(file)):
        return Case.from_file(file)
    return Case.reading(lambda: script(_text_of(file), file.name, str(file.absolute())))


def script(text: str, file: str, path: str | None = None, earlier: Sequence[Piece] = ()) -> Source:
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
    return Source(first.stem, _text_of(first), str(first), program)


class _Earlier(SourceWriter):
    """Copies what some code uses from its notebook or its module, with the places that it has there."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__([namespace])
        self._places: dict[str, tuple[str, int]] = {}

    def pieces(self) -> list[Piece]:
        blocks = filter(None, ["\n".join(sorted(self.imports)), *self.blocks])
        places = ((block, *self._places.get(block, ("", 1))) for block in blocks)
        return [Piece(file=file, line=line, source=block) for block, file, line in places]

    def _source(self, name: str, value: Any, inner: Any) -> tuple[str, str]:
        source, defined = super()._source(name, value, inner)
        if code := getattr(inner, "__code__", None):
            is_file = os.path.isfile(code.co_filename) and "_ih" not in inner.__globals__
            file = Path(code.co_filename).name if is_file else f"cell of {defined}"
            self._places[source.strip()] = file, code.co_firstlineno
        return source, defined

    def _import(self, name: str, value: Any, inner: Any) -> str:
        """A tensor or another value goes as data."""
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

    file, problem = io.BytesIO(), f"is over {_MAX_VALUE_BYTES >> 20} MiB"
    try:
        torch.save(value, file)
        if file.tell() <= _MAX_VALUE_BYTES and type(value).__module__ != "__main__":
            return file.getvalue()
        problem = problem if file.tell() > _MAX_VALUE_BYTES else "is of the notebook's own class"
    except (pickle.PicklingError, TypeError, AttributeError):
        problem = f"is a {type(value).__name__}"
    raise XnbError(
        f"{name} {problem}, so it cannot be sent to a worker. Make it in the code that is swept."
    )


def _of_function(function: Callable[..., Any]) -> Source:
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        raise XnbError(f"xnb sweeps a function that is written with def, not {function!r}.")
    name, namespace = function.__name__, function.__globals__
    if function.__qualname__ == name:  # its cell may have been run again
        function = namespace.get(name, function)
    writer = _Earlier(namespace)
    writer.bind(name, function)
    file = function.__code__.co_filename
    path = file if os.path.isfile(file) and "_ih" not in namespace else None
    source = script("", name, path, writer.pieces())
    return replace(source, program=source.program and source.program | {"call": name})


def of_cell(text: str, namespace: dict[str, Any]) -> Case:
    """The cell with what it takes from earlier ones, as they are now."""
    source = script(text, "cell")
    tree = ast.parse(Case.reading(lambda: source).source)
    bound: set[str] = set()
    needed = set(global_names(text)) - bound_names(tree)
    for statement in tree.body:  # as in x = x.half()
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef) and hasattr(
            statement, "value"
        ):
            needed |= set(global_names(ast.unparse(statement))) - bound
        bound |= bound_names(statement)
    writer = _Earlier(namespace)
    for name in sorted(needed & namespace.keys() - {"get_ipython"}):
        if not name.startswith("__"):
            writer.bind(name, namespace[name])
    source = script(textwrap.dedent(text), "cell", earlier=writer.pieces())
    kernels = (n.name for n in tree.body if isinstance(n, ast.FunctionDef) and n.decorator_list)
    return Case.reading(lambda: source).named([source.name, *kernels][-1])
