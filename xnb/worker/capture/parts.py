"""The pieces of a captured case's file, and the file that they make."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from pathlib import Path

from xnb.model.axes import Config
from xnb.model.source_writer import dict_text, function_text, listed, tuple_text
from xnb.worker.capture.data import Data
from xnb.worker.capture.space import LARGEST_TILE


@dataclass
class CaseParts:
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
    outputs: list[str]
    notes: list[str]
    n: int
    tol: dict[str, float]
    data: Data

    def text(self) -> str:
        answer = (
            "Any name in CAPTURED can be an axis. The interpreter's result counts as the right one. "
            "For the code's own check, or another size, sweep the code itself."
        )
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
        text, home = "\n\n\n".join(blocks + self.data.appendix()) + "\n", Path.home()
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
        problem = f"n must be {self.n}: the shapes are those of the captured launch"
        body = [f"if n != {self.n}:", f"    raise ValueError({problem!r})", *self.data.body()]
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
            "meta = {**CAPTURED, **config}",
            *guard * bool(self.limits),
            *(f"meta.setdefault({name!r}, {text})" for name, text in self.derived.items()),
            f"grid = {tuple_text(grid)}",
            f"{self.kernel}[grid]{listed('()', arguments)}",
            f"return {dict_text({key: f'inputs[{key!r}]' for key in self.outputs})}",
        ]
        return function_text("launch(inputs, **config)", body)


def binding(limits: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """Less those that allow every tile."""
    return {name: ends for name, ends in limits.items() if ends != (1, LARGEST_TILE)}
