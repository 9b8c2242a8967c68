"""The user's own script with a configuration written into it, where edits can say all of that."""

from __future__ import annotations

import ast
from collections.abc import Callable

from xnb.export.reproducer import Reproducer, literal
from xnb.export.verification import CANNOT_TEST
from xnb.model.program import AS_WRITTEN, MAIN, Binding, Piece
from xnb.pysource.edits import Edits
from xnb.pysource.reading import assigned_by, own_statements, parameters, scopes, sized_numbers

_MAX_CHARACTERS = 1 << 20
Writer = Callable[[str, str], str]  # from an axis and the source that it replaces, to new source


class _CannotWrite(Exception):
    """Only xnb can set this axis."""


def plain(test: Reproducer) -> str:
    """Write the script for a comment, with the failing values in place."""

    def value(axis: str, old: str) -> str:
        new = test.failing.config[axis]
        return f"{old.partition('.')[0]}.{new}" if _is_dtype(old, new) else literal(new)

    return _edited(test, value)


def for_shell(test: Reproducer, docstring: str) -> str:
    """Write the script as repro.py, which takes --passing and which `xnb repro` can run."""

    def value(axis: str, old: str) -> str:
        new = f"CONFIG[{literal(axis)}]"
        is_dtype = _is_dtype(old, test.failing.config[axis])
        return f"getattr({old.partition('.')[0]}, {new})" if is_dtype else new

    body = _edited(test, value)
    if not body or "CONFIG" in test.run.source.whole_text or "__future__" in body:
        return ""
    start = [
        "import sys\n",
        f"FAILING = {literal(test.failing.config)}",
        f"PASSING = {literal(test.neighbour)}",
        f"SEEN_ON = {literal(test.seen_on)}",
        'CONFIG = PASSING if "--passing" in sys.argv else FAILING',
        "sys.argv = sys.argv[:1]",
        "sys.excepthook = lambda kind, *error: (  # a missing package is not the bug",
        "    sys.__excepthook__(kind, *error),",
        f"    sys.exit({CANNOT_TEST} if issubclass(kind, ImportError) else 1),",
        ")",
    ]
    return "\n\n".join([docstring, "\n".join(start), body]) + "\n"


def _is_dtype(old: str, new: object) -> bool:
    return isinstance(new, str) and old.startswith(("torch.", "tl."))


def _edited(test: Reproducer, value: Writer) -> str:
    """Set each axis in the script. Return nothing if the script by itself would not show the failure."""
    program, source, failing = test.run.program, test.run.source, test.failing
    is_seen = failing.cause not in ("mismatch", "never_written") and not test.stray
    if not program or program["kind"] != "script" or program.get("args") or not is_seen:
        return ""
    pieces = [*program.get("earlier", []), Piece(file=program["file"], line=1, source=source.text)]
    try:
        edits = [(piece, Edits(piece["source"])) for piece in pieces]
        for axis, binding in program.get("bindings", {}).items():
            if failing.config.get(axis, AS_WRITTEN) != AS_WRITTEN:
                _set(edits, axis, binding, value)
    except (_CannotWrite, SyntaxError, ValueError):
        return ""
    blocks = ["\n".join(test.setting_switches()), *(each.text().strip() for _, each in edits)]
    blocks += [f"{program['call']}()"] if program.get("call", "").isidentifier() else []
    text = "\n\n\n".join(filter(None, blocks))
    return text if len(text) <= _MAX_CHARACTERS else ""


def _set(edits: list[tuple[Piece, Edits]], axis: str, binding: Binding, value: Writer) -> None:
    count = 0
    for piece, each in edits:
        nodes: list[ast.expr] = []
        if binding["kind"] == "number":
            nodes = [*sized_numbers(each.tree, binding["number"])]
        elif binding["kind"] == "variable" and binding["module"] == MAIN:
            nodes = _assigned_values(each.tree, binding)
        for place in binding.get("calls", []):
            if place["file"] == piece["file"]:
                line = place["line"] - piece["line"] + 1
                count += _set_argument(each, line, axis, binding.get("position"), value)
        for node in nodes:
            each.replace(node, value(axis, ast.unparse(node)))
        count += len(nodes)
    if count < max(1, len(binding.get("calls", []))):
        raise _CannotWrite


def _assigned_values(tree: ast.Module, binding: Binding) -> list[ast.expr]:
    name, found = binding["name"], []
    for scope in (node for function, node in scopes(tree) if function == binding["function"]):
        if name in parameters(scope):
            raise _CannotWrite
        for _, statement in own_statements(scope):
            match statement:
                case ast.Assign([ast.Name(target)], value) if target == name:
                    found.append(value)
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    found += [v for t, v in zip(targets, values) if ast.unparse(t) == name]
                case _ if name in assigned_by(statement):
                    raise _CannotWrite
    return found


def _set_argument(edits: Edits, line: int, axis: str, position: int | None, value: Writer) -> int:
    """Give the launches on a line an argument, and return how many there are."""
    calls = (node for node in ast.walk(edits.tree) if isinstance(node, ast.Call))
    launches = [n for n in calls if isinstance(n.func, ast.Subscript)]
    found = [n for n in launches if n.lineno <= line <= (n.end_lineno or 0)]
    for call in found:
        given = {each.arg: each.value for each in call.keywords}
        if None in given or any(isinstance(each, ast.Starred) for each in call.args):
            raise _CannotWrite
        in_order = call.args[position : position + 1] if position is not None else []
        if old := given.get(axis) or next(iter(in_order), None):
            edits.replace(old, value(axis, ast.unparse(old)))
        else:
            edits.add_argument(call, f"{axis}={value(axis, '')}")
    return len(found)
