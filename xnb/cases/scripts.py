"""What a user names to be run: a script, a file or folder of tests, or one test."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path

from xnb.cases.case import parses, unwrap
from xnb.model.errors import XnbError
from xnb.model.files import StrPath, decode, read_bytes, user_path
from xnb.model.vendors import VENDORS

MAX_BYTES = 256 << 20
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
    raw = read_bytes(file, what="script", limit=MAX_BYTES)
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
