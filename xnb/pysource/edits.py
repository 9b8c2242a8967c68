"""Changes to Python source that leave the rest of its layout, and its line numbers, alone."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Mapping
from typing import Any


class Edits:
    def __init__(self, text: str, tree: ast.Module | None = None) -> None:
        self.tree = tree or ast.parse(text)
        self._bytes = text.encode()  # ast counts columns in bytes
        self._starts = [0, *itertools.accumulate(map(len, self._bytes.splitlines(True)))]
        self._changes: list[tuple[int, int, str]] = []

    def _span(self, node: Any) -> tuple[int, int]:
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def replace(self, node: ast.AST, text: str) -> None:
        self._changes.append((*self._span(node), text))

    def add_argument(self, call: ast.Call, text: str) -> None:
        """Add a last argument. It gets a line of its own if the one before it has one."""
        end = self._span(call)[1] - 1
        if not (given := [*call.args, *call.keywords]):
            self._insert(end, f"{text}, ")
            return
        last: Any = max(given, key=self._span)
        start, stop = self._span(last)
        indent = self._bytes[self._starts[last.lineno - 1] : start].decode()
        rest = self._bytes[stop:end].partition(b"#")[0]
        if indent.isspace() and rest.startswith(b",") and last.end_lineno != call.end_lineno:
            self._insert(self._starts[last.end_lineno or 0], f"{indent}{text},\n")
        else:  # brackets round the last argument are not part of its node
            self._insert(stop + rest.rfind(b")") + 1, f", {text}")

    def written(self, node: ast.AST, parts: Mapping[ast.AST, str] = {}) -> str:
        """Return a node's text as it was written, but for some `parts` that get another."""
        start, end = self._span(node)
        changes = [(*self._span(part), text) for part, text in parts.items()]
        return self._spliced(changes, start, end)

    def add_line(self, statement: ast.stmt, line: str, *, after: bool = False) -> None:
        """Put a line before or after a statement, with its indent. The later lines move down."""
        start = self._starts[statement.lineno - 1]
        indent = self._bytes[start : start + statement.col_offset].decode()
        at = self._starts[statement.end_lineno or 0] if after else start
        line_break = "" if self._bytes[:at].endswith(b"\n") or not at else "\n"
        self._insert(at, f"{line_break}{indent}{line}\n")

    def _insert(self, at: int, text: str) -> None:
        self._changes.append((at, at, text))

    def text(self) -> str:
        return self._spliced(self._changes, 0, len(self._bytes))

    def _spliced(self, changes: list[tuple[int, int, str]], done: int, stop: int) -> str:
        parts = []
        for start, end, text in sorted(dict.fromkeys(changes), key=lambda each: each[:2]):
            if start >= done:  # or it is inside a part that was replaced
                parts += [self._bytes[done:start].decode(), text]
                done = end
        return "".join(parts) + self._bytes[done:stop].decode()
