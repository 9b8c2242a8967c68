"""The pieces of a captured case's file, and the file that they make."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from xnb.model.axes import Config
from xnb.model.source_writer import tuple_text
from xnb.worker.capture.space import LARGEST_TILE

NUMBER = re.compile(r"(?<![\w.])(?<!seed\()\d+(?:\.\d+)?(?:e[-+]\d+)?(?![\w.])")


@dataclass
class Parts:
    """Every string is Python source."""

    kernel: str
    imports: set[str]
    definitions: list[str]
    axes: dict[str, list[int]]
    tuned: list[Config]
    constants: dict[str, str]
    limits: dict[str, tuple[int, int]]
    derived: dict[str, str]
    grid: list[str]
    arguments: dict[str, str]
    outputs: dict[str, str]
    notes: list[str]
    n: int
    fixed_because: str | None = "the shapes are those of the captured launch"
    statements: list[str] = field(default_factory=list)  # of make_inputs
    inputs: dict[str, str] = field(default_factory=dict)
    before: list[str] = field(default_factory=list)  # the launch
    after: list[str] = field(default_factory=list)
    reference: list[str] = field(default_factory=list)
    expected: dict[str, str] = field(default_factory=dict)
    tol: dict[str, float] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)  # constants that the reference may depend on
    shapes: list[str] = field(default_factory=list)  # those that equal a tensor's length
    check_fails: bool = False  # as the launch was written
    appendix: list[str] = field(default_factory=list)

    def from_one(self, tile: str) -> dict[str, tuple[int, int]]:
        """The limits, with none below this tile."""
        limits = self.limits | {tile: (1, self.limits.get(tile, (1, LARGEST_TILE))[1])}
        return binding(limits)

    def text(self) -> str:
        answer = "Any name in CAPTURED can be an axis. With no reference, the interpreter's result counts as the right one."
        if self.expected:
            answer = "The reference is the code's own check. Tiles and launch options can be axes."
        paragraphs = [
            f"A launch of {self.kernel}, captured by xnb.",
            answer,
            *dict.fromkeys(self.notes),
        ]
        docstring = "\n\n".join(textwrap.fill(each, 96) for each in paragraphs)
        docstring = docstring.replace("\\", "\\\\").replace('"""', "'''")
        imports = "\n".join(sorted(self.imports, key=lambda line: (line[0] == "f", line)))
        blocks = [f'"""{docstring}\n"""\n\n{imports}', *self.definitions, self._settings()]
        blocks += [self._make_inputs(), self._launch()]
        if self.expected:
            body = [
                *self._size(self.reference),
                *self.reference,
                f"return {dict_text(self.expected)}",
            ]
            blocks.append(function_text("reference(inputs)", body))
        text, home = "\n\n\n".join(blocks + self.appendix) + "\n", Path.home()
        return text.replace(f"{home}/", "~/") if home.name else text  # as in a comment

    def _settings(self) -> str:
        lines = [f"SPACE = {self.axes}", f"SIZES = [{self.n}]"]
        if self.tuned:
            lines += ["AUTOTUNE_CONFIGS = [", *(f"    {each}," for each in self.tuned), "]"]
        if self.tol:
            lines.append(f"TOL = {self.tol}")
        lines.append(f"CAPTURED = {dict_text(self.constants)}")
        if self.limits:
            lines.append(
                "# Outside these bounds the launch would be wrong through no fault of the compiler."
            )
        return "\n".join([*lines, f"LIMITS = {self.limits}"])

    def _make_inputs(self) -> str:
        problem = f"n must be {self.n}: {self.fixed_because}"
        guard = [f"if n != {self.n}:", f"    raise ValueError({problem!r})"] * bool(
            self.fixed_because
        )
        body = [*guard, *self.statements, f"return {dict_text(self.inputs)}"]
        return function_text("make_inputs(n, device)", body)

    def _launch(self) -> str:
        guard = [
            "for name, (low, high) in LIMITS.items():",
            "    if not low <= meta[name] <= high:",
            '        raise NotImplementedError(f"{name} must be from {low} to {high}: see the case\'s notes")',
        ]
        grid = list(self.grid)
        while grid[1:] and grid[-1] == "1":
            grid.pop()
        names = list(self.arguments)
        unnamed = names[: names.index("self") + 1] if "self" in names else []  # run() has a self
        arguments = [v if k in unnamed else f"{k}={v}" for k, v in self.arguments.items()]
        arguments.append("**meta")
        body = [
            *guard * bool(self.limits),
            *self._holding(),
            *(f"meta.setdefault({name!r}, {text})" for name, text in self.derived.items()),
            f"grid = {tuple_text(grid)}",
            *self.before,
            f"{self.kernel}[grid]{listed('()', arguments)}",
            *self.after,
            f"return {dict_text(self.outputs)}",
        ]
        start = ["meta = {**CAPTURED, **config}", *self._size(body)]
        return function_text("launch(inputs, **config)", start + body)

    def _holding(self) -> list[str]:
        held = [name for name in self.held if name in self.constants and self.expected]
        return [
            f"if any(meta[name] != CAPTURED[name] for name in {held}):",
            f"    raise NotImplementedError('the reference holds only for the captured {', '.join(held)}')",
        ] * bool(held)

    def _size(self, body: list[str]) -> list[str]:
        return [] if self.fixed_because else ["n = inputs['n']"] * _uses_n(body)


def binding(limits: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """Less those that allow every tile."""
    return {name: ends for name, ends in limits.items() if ends != (1, LARGEST_TILE)}


def numbers_in(texts: Iterable[str]) -> set[float]:
    return {float(each) for text in texts for each in NUMBER.findall(text)}


def _uses_n(lines: list[str]) -> bool:
    return bool(re.search(r"(?<![\w.'\"])n(?![\w='\"])", "\n".join(lines)))


def listed(brackets: str, items: list[str]) -> str:
    line = ", ".join(items)
    inside = line if len(line) <= 72 else "\n" + "".join(f"    {item},\n" for item in items)
    return brackets[0] + inside + brackets[1]


def dict_text(entries: dict[str, str]) -> str:
    return listed("{}", [f"{key!r}: {text}" for key, text in entries.items()])


def function_text(signature: str, body: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(body), "    ")
