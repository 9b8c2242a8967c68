"""Find the scripts in a thread, with or without code fences. Nothing is run."""

from __future__ import annotations

import ast
import itertools
import re
import warnings

_IMPORT = re.compile(
    r"( *)(?:import [A-Za-z_][\w.]*(?: as \w+)?(?:,|;|\s*#|\s*$)|from [\w.]+ import )"
)
_MAX_LINES = 5000
_MAX_STARTS = 200
_MAX_CUTS = 30


def find_scripts(text: str) -> list[str]:
    """Each starts with an import, uses torch or Triton, and calls something."""
    lines, scripts, end = text.expandtabs(4).split("\n"), [], 0
    starts = ((number, _IMPORT.match(line)) for number, line in enumerate(lines))
    for number, start in itertools.islice(((n, s) for n, s in starts if s), _MAX_STARTS):
        if number < end:
            continue
        code = _as_far_as_it_parses(_block(lines[number : number + _MAX_LINES], start[1]))
        end = number + len(code)
        script = "\n".join(code).strip() + "\n"
        if re.search(r"\b(torch|triton)\b", script) and _does_something(script):
            scripts.append(script)
    return list(dict.fromkeys(scripts))


def _block(lines: list[str], indent: str) -> list[str]:
    """The lines up to the end of the indent or the fence, without the indent."""

    def goes_on(line: str) -> bool:
        return (line.startswith(indent) or not line.strip()) and not line.lstrip().startswith("```")

    return [line[len(indent) :] for line in itertools.takewhile(goes_on, lines)]


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's parser remarks on prose
        return ast.parse(code)


def _as_far_as_it_parses(lines: list[str]) -> list[str]:
    for _ in range(_MAX_CUTS):
        try:
            statements = _parse("\n".join(lines)).body
        except SyntaxError as error:
            lines = lines[: min(error.lineno or 1, len(lines)) - 1]
        except (ValueError, RecursionError, MemoryError):
            break
        else:
            code = list(itertools.takewhile(lambda each: not _is_prose(each), statements))
            return lines[: code[-1].end_lineno] if code else []
    return []


def _is_prose(statement: ast.stmt) -> bool:
    """A heading such as `Output`, `OS: Windows` or `[name]` is valid Python."""
    if isinstance(statement, ast.Expr):
        has_call = any(isinstance(node, ast.Call) for node in ast.walk(statement))
        is_text = isinstance(statement.value, ast.Constant) and isinstance(
            statement.value.value, str
        )
        return not (has_call or is_text)
    return isinstance(statement, ast.AnnAssign) and statement.value is None


def _does_something(script: str) -> bool:
    for statement in _parse(script).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            if statement.name.lower().startswith("test"):
                return True
        elif any(isinstance(node, ast.Call) for node in ast.walk(statement)):
            return True
    return False
