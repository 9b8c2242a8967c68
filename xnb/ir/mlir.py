"""The operations of TTIR or TTGIR, as Triton prints it: each starts a line."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

# Two patterns that each start with plain text are several times faster than one with both.
_LOCATION = re.compile(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_LOCATION_ALIAS = re.compile(r"#loc(?<![^\n]#loc)\d* = .*\n?")


def without_locations(ir: str) -> str:
    return _LOCATION.sub("", _LOCATION_ALIAS.sub("", ir))


def module_number(ir: str, name: str) -> int | None:
    """Return an attribute of the module, such as num-warps. Triton 3.3 renamed its dialect."""
    found = re.search(rf'"(?:ttg|triton_gpu)\.{name}" = (\d{{1,9}})', ir)
    return int(found[1]) if found else None


def cuda_arch(ir: str) -> int | None:
    found = re.search(r'\.target"? = "cuda:(\d{1,4})"', ir)
    return int(found[1]) if found else None


Lines = list[str]

VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_START = re.compile(r'(\s*)(?:(%[^=]+?) = )?"?([a-z_]\w*(?:\.\w+)+)')
_ENDS_BLOCK = re.compile(r"builtin\.module|cf\..*|.*\.(?:return|yield|condition)")
_EFFECT = re.compile(r"store|atomic|tt\.print|tt\.assert")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


@dataclass
class IrOperation:
    name: str
    indent: str
    results: list[str]  # as their users write them
    start: int
    end: int = 0
    scope_end: int = 0  # its results can be used up to this line
    types: list[str] = field(default_factory=list)  # of the results, as far as the text shows
    regions: list[tuple[int, int]] = field(default_factory=list)

    def is_used(self, lines: Lines) -> bool:
        if self.name == "tt.func":
            helper = re.search(r"private (@[^(]+\()", lines[self.start])
            return not helper or sum(helper[1] in line for line in lines) > 1
        names = "|".join({re.escape(result.partition("#")[0]) for result in self.results})
        users = "\n".join(lines[self.end : self.scope_end])
        return bool(names and re.search(rf"(?:{names})(?![\w.$-])", users))

    def is_pure(self, lines: Lines) -> bool:
        code = (_START.match(line) for line in lines[self.start : self.end])
        has_effect = any(found and _EFFECT.search(found[3]) for found in code)
        return self.name == "tt.func" or (bool(self.results) and not has_effect)

    def arguments(self, lines: Lines) -> dict[str, str]:
        """Return a function's arguments, with their types."""
        return dict(re.findall(r"(%[\w.$-]+): ([\w!.<>]+)", lines[self.start]))


def operations_in(lines: Lines) -> list[IrOperation]:
    """Return the operations and functions, but not the module or those that end a block."""
    ops: list[IrOperation] = []
    around: list[tuple[IrOperation | None, int, list[IrOperation]]] = [(None, 0, [])]
    for at, line in enumerate(lines):
        code = _STRING.sub('""', line).partition("//")[0].strip()
        op, found = None, _START.match(line)
        if code.startswith("}") and len(around) > 1:
            op, start, members = around.pop()
            for member in members:
                member.scope_end = at
            if op:
                op.regions.append((start, at))
        elif found and not _ENDS_BLOCK.fullmatch(found[3]):
            op = IrOperation(found[3], found[1], _results(found[2] or ""), at, scope_end=len(lines))
            ops.append(op)
            around[-1][2].append(op)
        if op:
            op.end = at + 1
            op.types = op.types or _types(op, code)
        if code.endswith("{"):
            around.append((op, at + 1, []))
    return ops


def _results(text: str) -> list[str]:
    results = []
    for name, count in re.findall(r"(%[\w.$-]+)(?::(\d{1,4}))?", text):
        results += [f"{name}#{i}" for i in range(int(count))] if count else [name]
    return results


def _types(op: IrOperation, code: str) -> list[str]:
    if not op.results:
        return []
    if code.endswith("{"):
        listed = re.search(r" -> \((.*)\)", code)
        return split_list(listed[1]) if listed else []
    text = split_list(code, " : ")[-1]
    text = split_list(split_list(text, " -> ")[-1], " to ")[-1]
    if text.startswith("("):
        return split_list(text[1:-1])
    kind = split_list(text)[0 if op.name == "tt.addptr" else -1]
    if op.name == "tt.load":
        kind = re.sub(r"!tt\.ptr<(\w+|tensor<.*>)(?:, \d)?>", r"\1", kind, count=1)
    elif op.name.startswith("arith.cmp"):
        kind = re.sub(r"^(tensor<(?:\d+x)*)?\w+", r"\g<1>i1", kind)
    return ["i1" if kind.endswith((" true", " false")) else kind]


def split_list(text: str, separator: str = ", ") -> list[str]:
    """Split at the separators that are in no brackets."""
    parts: list[str] = []
    depth = 0
    for piece in text.split(separator):
        parts.append(parts.pop() + separator + piece if depth else piece)
        depth += sum(map(piece.count, "<([{")) - sum(map(piece.replace("->", "").count, ">)]}"))
    return parts
