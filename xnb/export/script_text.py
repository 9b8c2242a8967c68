"""Putting the text of repro.py together, from xnb's own code and a case that may use any name."""

from __future__ import annotations

import ast
import io
import json
import keyword
import re
import textwrap
import tokenize
from collections.abc import Iterable, Mapping

from xnb.export import case_code
from xnb.export.python_text import identifiers_in
from xnb.model.files import PACKAGE

_WIDTH = 100
_STANDARD = (
    "argparse", "contextlib", "copy", "faulthandler", "inspect", "os", "pathlib", "random",
    "subprocess", "sys", "tempfile", "traceback",
)  # fmt: skip
_THIRD_PARTY = ("numpy", "torch", "triton")
_TREE_MAP = "from torch.utils._pytree import tree_map_only"


def literal(value: object) -> str:
    """As a formatter would write it, with double quotes."""
    if isinstance(value, dict):
        return wrapped("{", [f"{literal(k)}: {literal(v)}" for k, v in value.items()], "}")
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    is_plain = isinstance(value, str) and value.isascii()
    return json.dumps(value) if is_plain else repr(value)


def wrapped(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= _WIDTH - 18:  # what stands before it
        return line
    return "\n".join([opening, *(f"    {item}," for item in items), closing])


def keywords(names: Iterable[str]) -> list[str]:
    """The arguments that pass these axes of `config` on."""
    return [
        f"{name}=config[{literal(name)}]"
        if name.isidentifier() and not keyword.iskeyword(name)
        else f"**{{{literal(name)}: config[{literal(name)}]}}"
        for name in names
    ]


def block(lines: Iterable[str], depth: int) -> str:
    """For a place in a template that is indented already."""
    return textwrap.indent("\n".join(lines), "    " * depth).lstrip()


def template(name: str, parts: Mapping[str, bool]) -> str:
    """Less what stands between `#if NAME` and `#end`, for each part that is off."""
    kept, inside = [], []
    for line in (PACKAGE / "export" / name).read_text("utf-8").splitlines(True):
        if line.startswith("#if "):
            inside.append(parts[line.removeprefix("#if ").strip()])
        elif line.startswith("#end"):
            inside.pop()
        elif all(inside):
            kept.append(line)
    return "".join(kept)


def helpers_for(code: str, library: str) -> str:
    """The functions and classes of the library that the code uses, without their annotations."""
    used = case_code.used_by(library, identifiers_in(code))
    nodes = [node for node in used if not isinstance(node, ast.Import | ast.ImportFrom)]
    return "\n\n\n".join(_unannotated(case_code.text_of(library, node)) for node in nodes)


def _unannotated(source: str) -> str:
    lines = source.split("\n")
    functions = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.FunctionDef)]
    for node in sorted(functions, key=lambda node: node.lineno, reverse=True):
        if node.returns:
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            header = f"{' ' * node.col_offset}def {node.name}({ast.unparse(node.args)}):"
            lines[node.lineno - 1 : node.returns.end_lineno] = [header]
    return "\n".join(lines)


def assemble(harness: str, source: str, tuned: list[str]) -> str:
    """Fill in __IMPORTS__, __CASE__, __DATA__, and each autotuned kernel's __TUNED_0__."""
    used = identifiers_in(harness)
    standard = [name for name in _STANDARD if name in used and f"{name}." in harness]
    third_party = [name for name in _THIRD_PARTY if name in used]
    own = {*standard, *third_party, "tree_map_only"}
    own = own.union(*map(case_code.names_bound_by, case_code.statements(harness)))
    new_names = _free_names(own, source)

    def importing(name: str, line: str = "") -> str:
        return (line or f"import {name}") + (f" as {new_names[name]}" if name in new_names else "")

    needed = frozenset((used - own) & {"make_inputs", "launch", "reference", "TOL"})
    case = case_code.trimmed(source, needed, frozenset(standard))
    lines = [importing(name) for name in third_party]
    lines += [importing("tree_map_only", _TREE_MAP)] if "tree_map_only" in used else []
    values = {
        "IMPORTS": "\n".join([*case.future, *map(importing, standard)]),
        "CASE": _with_imports(case.code, lines),
        "DATA": case.data,
        **{f"TUNED_{number}": name for number, name in enumerate(tuned)},
    }
    text = _renamed(harness, new_names)
    text = text if case.data else text.replace("__DATA__\n\n\n", "")
    place = r"(?m)(?:^|(?<=pin\()|(?<=pin_\())__(IMPORTS|CASE|DATA|TUNED_\d+)__"
    return re.sub(place, lambda match: values[match[1]], text)


def _with_imports(code: str, lines: list[str]) -> str:
    """Those that it lacks go after the imports that it starts with."""
    body = case_code.statements(code)
    present = {ast.unparse(n) for n in body if isinstance(n, ast.Import | ast.ImportFrom)}
    missing = [line for line in lines if line not in present]
    end = 0
    for node in body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        end = node.end_lineno or end
    rows = code.split("\n")
    return "\n".join([*rows[:end], *missing, *([] if end else ["", ""]), *rows[end:]])


def _free_names(own: set[str], source: str) -> dict[str, str]:
    """A new name for each of the script's that the case binds to something else."""
    taken = case_code.definitions(source)
    clashes = {name for name in own & taken.keys() if not _only_imports(taken[name], name)}
    new_names = {}
    for name in clashes:
        new_names[name] = f"{name}_"
        while new_names[name] in taken:
            new_names[name] += "_"
    return new_names


def _only_imports(nodes: list[ast.stmt], module: str) -> bool:
    """Then the name means the same to the case and to the script."""
    lines = (ast.unparse(node) for node in nodes)
    return all(line.startswith("import ") and f" as {module}" not in line for line in lines)


def _renamed(code: str, new_names: Mapping[str, str]) -> str:
    lines = code.split("\n")
    tokens = list(tokenize.generate_tokens(io.StringIO(code).readline))
    for before, token, after in reversed(list(zip(tokens, tokens[1:], tokens[2:]))):
        is_keyword_argument = after.string == "=" and after.start == token.end
        if token.string in new_names and before.string != "." and not is_keyword_argument:
            row, column = token.start
            line = lines[row - 1]
            lines[row - 1] = line[:column] + new_names[token.string] + line[token.end[1] :]
    text = "\n".join(lines)
    # Before Python 3.12, an f-string is one token.
    return text.replace("{SEEN_ON}", f"{{{new_names.get('SEEN_ON', 'SEEN_ON')}}}")
