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
        if given := [*call.args, *call.keywords]:
            end = self._span(call)[1] - 1
            last = max(self._span(each)[1] for each in given)
            # Brackets round the last argument are not part of its node.
            rest = self._bytes[last:end].partition(b"#")[0]
            self._insert(last + rest.rfind(b")") + 1, f", {text}")
        else:
            self._insert(self._span(call)[1] - 1, f"{text}, ")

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
