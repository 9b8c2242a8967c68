"""Changes to Python source that leave the rest of its layout, and its line numbers, alone."""

from __future__ import annotations

import ast
import itertools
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

    def text_of(self, node: ast.AST) -> str:
        return self._bytes[slice(*self._span(node))].decode()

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

    def _insert(self, at: int, text: str) -> None:
        self._changes.append((at, at, text))

    def text(self) -> str:
        parts, done = [], 0
        for start, end, text in sorted(dict.fromkeys(self._changes), key=lambda each: each[:2]):
            if start >= done:  # or it is inside a part that was replaced
                parts += [self._bytes[done:start].decode(), text]
                done = end
        return "".join(parts) + self._bytes[done:].decode()
