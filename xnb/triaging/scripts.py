"""Find the scripts in a thread, with or without code fences. Nothing is run."""

from __future__ import annotations

import ast
import builtins
import itertools
import re
import symtable
import textwrap
import warnings

from xnb.model.source_writer import global_names

_START = re.compile(
    r"( *)(?:import [A-Za-z_][\w.]*(?: as \w+)?(?:,|;|\s*#|\s*$)|from [\w.]+ import |@triton\.\w)"
)
_FENCE = re.compile(r"\s*(?:```|~~~)")
_USUAL_IMPORTS = {
    "torch": "import torch",
    "triton": "import triton",
    "tl": "import triton.language as tl",
}
_MAX_LINES = 5000
_MAX_CUTS = 30


def find_scripts(text: str) -> list[str]:
    """Return the scripts that use torch or Triton, each with the earlier blocks that it needs."""
    if not any(sign in text for sign in ("import ", "@triton.", "```", "~~~", "<code>", "<pre>")):
        return []
    blocks = _blocks(_as_lines(text))
    bound, lacks = list(map(_bound, blocks)), list(map(_lacking, blocks))
    chains = []
    for number in [n for n, block in enumerate(blocks) if does_something(block)]:
        chain, lacking = {number}, lacks[number]
        for earlier in reversed(range(number)):
            if (lacking - _USUAL_IMPORTS.keys()) & bound[earlier]:
                chain.add(earlier)
                lacking = (lacking - bound[earlier]) | lacks[earlier]
        chains.append(chain)
    scripts = []
    for chain in chains:
        if any(chain < other for other in chains):  # it runs as a part of that one
            continue
        script = "\n\n".join(blocks[number] for number in sorted(chain))
        lacking = _lacking(script)
        imports = [line for name, line in _USUAL_IMPORTS.items() if name in lacking]
        script = _without_output("\n".join([*imports, script]))
        if re.search(r"\b(torch|triton)\b", script) and does_something(script):
            scripts.append(script)
    return list(dict.fromkeys(scripts))


def does_something(script: str) -> bool:
    for statement in _parse(script).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            if statement.name.lower().startswith("test"):
                return True
        elif any(isinstance(node, ast.Call) for node in ast.walk(statement)):
            return True
    return False


def _as_lines(text: str) -> list[str]:
    """Less HTML's tags, a notebook's magics, and a console's prompts."""
    text = text.expandtabs(4).replace("\xa0", " ")
    text = re.sub(r"</?(?:pre|code)>(?:</?(?:pre|code)>)*", "\n```\n", text)
    text = re.sub(r"(?m)```(?<=[^\s`]```)$", "\n```", text)
    text = re.sub(
        r"\n( *)(?=(?:%%?[a-z]\w+|![a-z][\w-]*)(?: [^\n%]*)?\n)", r"\n\1# ", f"\n{text}\n"
    )
    if ">>>" not in text:
        return text.split("\n")
    lines, in_console = [], False
    for line in text.split("\n"):
        prompt = re.match(r" *(>>>|\.\.\.)(?: |$)", line)
        in_console = bool(prompt and (in_console or prompt[1] == ">>>"))
        lines.append(line[prompt.end() :] if prompt and in_console else line)
    return lines


def _blocks(lines: list[str]) -> list[str]:
    blocks: list[str] = []
    end, is_fenced = 0, False
    for number, line in enumerate(lines):
        opens = bool(_FENCE.match(line)) and not is_fenced
        is_fenced ^= bool(_FENCE.match(line))
        start = _START.match(line)
        if number < end or not (opens or start):
            continue
        first, indent = (number, start[1]) if start else (number + 1, "")
        block = _up_to_its_end(lines[first : first + _MAX_LINES], indent)
        code = _as_far_as_it_parses(block, may_end_in_prose=not is_fenced)
        if start or len(code) >= len("\n".join(block).rstrip().split("\n")):  # else it is a log
            end = first + len(code)
            blocks += ["\n".join(code).strip() + "\n"] * bool(code)
    return blocks


def _up_to_its_end(lines: list[str], indent: str) -> list[str]:
    def goes_on(line: str) -> bool:
        return (line.startswith(indent) or not line.strip()) and not _FENCE.match(line)

    return textwrap.dedent("\n".join(itertools.takewhile(goes_on, lines))).split("\n")


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's parser remarks on prose
        symtable.symtable(code, "pasted", "exec")
        return ast.parse(code)


def _as_far_as_it_parses(lines: list[str], may_end_in_prose: bool) -> list[str]:
    for _ in range(_MAX_CUTS):
        try:
            code = _parse("\n".join(lines)).body
        except SyntaxError as error:
            lines = lines[: min(error.lineno or 1, len(lines)) - 1]
        except (ValueError, RecursionError, MemoryError):
            break
        else:
            if may_end_in_prose:
                bound = _bound("\n".join(lines))
                code = code[: [*(_is_prose(each, bound) for each in code), True].index(True)]
            return lines[: code[-1].end_lineno] if code else []
    return []


def _is_prose(statement: ast.stmt, bound: set[str]) -> bool:
    """A heading such as `Output`, `OS: Windows` or `[name]` is valid Python."""
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        words: ast.expr = statement.annotation
        return not isinstance(words, ast.Name) or not hasattr(builtins, words.id)
    if not isinstance(statement, ast.Expr):
        return False
    nodes = list(ast.walk(statement))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return bool(names - bound) and not any(isinstance(node, ast.Call) for node in nodes)


def _without_output(script: str) -> str:
    """What it printed, such as `tensor([1., 2.])`, can parse too."""
    statements, lacking = _parse(script).body, _lacking(script)
    while statements[1:] and "import *" not in script:
        match statements[-1]:
            case ast.Expr(ast.Call(ast.Name(name))) if name in lacking:
                statements.pop()
            case _:
                break
    return "\n".join(script.split("\n")[: statements[-1].end_lineno]) + "\n"


def _bound(code: str) -> set[str]:
    symbols = symtable.symtable(code, "pasted", "exec").get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def _lacking(code: str) -> set[str]:
    return set(global_names(code)) - _bound(code) - set(dir(builtins))
