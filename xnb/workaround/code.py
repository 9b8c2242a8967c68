"""The user's code as texts that can be patched. Their files are only ever read."""

from __future__ import annotations

import ast
import difflib
import json
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xnb.cases import case
from xnb.cases.case import MAX_BYTES
from xnb.files import encoding_of, read_bytes, read_text
from xnb.model.errors import XnbError
from xnb.model.source import Source
from xnb.model.workaround import Change, LaunchSite
from xnb.pysource import trees
from xnb.pysource.edits import Edits
from xnb.pysource.reading import parsed, text_of

Key = str | int  # a file's real path, or the index of an earlier piece, or MAIN
MAIN = -1
_LINE_LENGTH = 88


@dataclass(frozen=True)
class Patch:
    texts: dict[Key, str] = field(default_factory=dict)  # those that it changes
    changes: tuple[Change, ...] = ()
    freed: frozenset[str] = frozenset()  # the axes whose values it sets itself
    rewrites: bool = False  # it changes a kernel's statements
    resizes: bool = False  # it changes a tile

    @property
    def name(self) -> str:
        return ", then ".join(f"{c['what']} (`{c['file']}:{c['line']}`)" for c in self.changes)


@dataclass(frozen=True)
class FoundLaunch:
    """A launch, found by names and by order, so that it is found again in a patched text."""

    site: LaunchSite
    functions: list[tuple[Key, str]]
    call: tuple[Key, int] | None  # the text, and the launch's place among those in it


def launches_in(tree: ast.AST) -> list[ast.Call]:
    found = [
        node for node in ast.walk(tree) if isinstance(node, ast.Call) and trees.is_launch(node)
    ]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


class UsersCode:
    """The swept text, the cells before it, and the files that its launches lead to."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._pieces = source.facts.get("earlier", [])
        self._texts: dict[Key, str] = dict(enumerate(each["source"] for each in self._pieces))
        self._texts[MAIN] = source.text
        self.launches: list[FoundLaunch] = []
        file = Path(source.path or "")
        if file.is_file() and source.text not in case.text_of(file, "file"):
            raise XnbError(f"{source.path} has changed since this sweep. Sweep it again first.")

    def note_launches(self, folder: Path) -> None:
        """Take in the launches that a worker recorded in the folder, but for those already known."""
        for file in sorted(folder.glob("*.site"), key=lambda each: int(each.stem)):
            site: LaunchSite = json.loads(file.read_text("utf-8"))
            keys = [(self._key(site, name), function) for name, function in site["functions"]]
            launch = FoundLaunch(site, [(k, f) for k, f in keys if k is not None], self._call(site))
            if all((e.functions, e.call) != (launch.functions, launch.call) for e in self.launches):
                self.launches.append(launch)

    def _key(self, site: LaunchSite, file: str) -> Key | None:
        if file in site["texts"]:
            text = site["texts"][file].strip()
            return next((key for key, each in self._texts.items() if each.strip() == text), None)
        if not os.path.isfile(file) or os.path.getsize(file) > MAX_BYTES:
            return None
        key = os.path.realpath(file)
        if key not in self._texts:
            self._texts[key] = read_text(key, what="module", limit=MAX_BYTES)
        return key

    def _call(self, site: LaunchSite) -> tuple[Key, int] | None:
        found = []
        for file, line in site["frames"]:
            key = self._key(site, file)
            if key is not None and (tree := parsed(self._texts[key])):
                line -= self._offset(key)
                for number, call in enumerate(launches_in(tree)):
                    if call.lineno <= line <= (call.end_lineno or 0):
                        found.append((trees.called(call) != site["kernel"], key, number))
        return min(found, key=lambda each: each[0])[1:] if found else None

    def _offset(self, key: Key) -> int:
        return self._pieces[key]["line"] - 1 if isinstance(key, int) and key != MAIN else 0

    def key_of_module(self, launch: FoundLaunch, module: str) -> Key | None:
        """Return the text of a module that is among the launch's callers."""
        tail = os.sep + module.replace(".", os.sep)
        for file, _ in launch.site["frames"]:
            if file.endswith((f"{tail}.py", f"{tail}{os.sep}__init__.py")):
                return self._key(launch.site, file)
        return None

    def name_of(self, key: Key) -> str:
        if isinstance(key, str):
            return Path(key).name
        return self.source.facts["file"] if key == MAIN else self._pieces[key]["file"]

    def line_of(self, key: Key, node: ast.stmt | ast.expr) -> int:
        return node.lineno + self._offset(key)

    def edits(self, patch: Patch, key: Key) -> Edits:
        return Edits(patch.texts.get(key, self._texts[key]))

    def with_comment(self, patch: Patch, comment: str) -> Patch:
        """Put a comment above the first statement that the patch changes."""
        key, text = next(iter(patch.texts.items()))
        matcher = difflib.SequenceMatcher(
            None, self._texts[key].split("\n"), text.split("\n"), False
        )
        changed = [start + 1 for tag, _, _, start, _ in matcher.get_opcodes() if tag != "equal"]
        edits = Edits(text)
        lines = text.split("\n")
        statements = [
            each
            for each in trees.statements(edits.tree)
            if not (
                isinstance(each, ast.Import) or lines[each.lineno - 1][: each.col_offset].strip()
            )
        ]
        starts = [
            [s for s in statements if s.lineno <= at <= (s.end_lineno or 0)] for at in changed
        ]
        first = next(filter(None, starts))[-1]
        room = _LINE_LENGTH - first.col_offset - len("# ")
        parts = [comment] if len(comment) <= room else re.split("(?<=:) ", comment, maxsplit=1)
        for line in (line for part in parts for line in textwrap.wrap(part, room)):
            edits.add_line(first, f"# {line}")
        return replace(patch, texts=patch.texts | {key: edits.text()})

    def patched(self, patch: Patch) -> Source:
        program: Any = self.source.program
        if self._pieces:
            earlier = enumerate(self._pieces)
            pieces = [
                each | {"source": patch.texts.get(at, each["source"])} for at, each in earlier
            ]
            program = program | {"earlier": pieces}
        files = {key: text for key, text in patch.texts.items() if isinstance(key, str)}
        text = patch.texts.get(MAIN, self.source.text)
        return replace(self.source, text=text, program=program, patched=files)

    def file_of(self, key: Key) -> Path | None:
        """Return the file that holds a text. A cell has none."""
        if isinstance(key, str):
            return Path(key)
        own = Path(self.source.path or "")
        file = own if key == MAIN else own.with_name(self.name_of(key) or "-") if own.name else own
        is_there = file.is_file() and self._texts[key].strip() in self._on_disk(file)
        return file.resolve() if is_there else None

    def _on_disk(self, file: Path) -> str:
        return case.text_of(file, "module")  # a paste is mended, so its patch mends it too

    def _new_cells(self, key: Key, text: str) -> dict[str, str]:
        """Return a cell whole. Of a case that was gathered from cells, return what changed."""
        if self.source.program:
            return {self.name_of(key): text.strip("\n")}
        functions = trees.functions(ast.parse(text)).items()
        written = {f"function {name}": text_of(text, each) for name, each in functions}
        return {name: each for name, each in written.items() if each not in self._texts[key]}

    def written(self, patch: Patch) -> tuple[str, str, Path, dict[str, str]]:
        """Return the patch as a diff, its encoding, the folder that it is for, and the new cells."""
        files: dict[Path, str] = {}
        cells, diffs, encoding = dict[str, str](), list[str](), "utf-8"
        for key, text in patch.texts.items():
            if file := self.file_of(key):
                old = files.get(file) or self._on_disk(file)
                files[file] = old.replace(self._texts[key].strip(), text.strip(), 1)
            else:
                cells |= self._new_cells(key, text)
                diffs += _diff(self.name_of(key), self._texts[key], text)
        folder = _folder_for(list(files))
        for file, text in files.items():
            raw = read_bytes(file, what="module", limit=MAX_BYTES)
            encoding = encoding if raw.isascii() else encoding_of(raw)
            diffs += _diff(file.relative_to(folder).as_posix(), raw.decode(encoding), text)
        return "".join(diffs), encoding, folder, cells


def _folder_for(files: list[Path]) -> Path:
    """Return the current folder if it holds the files, or else the one that they are imported from."""
    here = Path.cwd().resolve()
    if all(file.is_relative_to(here) for file in files):
        return here
    folder = Path(os.path.commonpath([file.parent for file in files]))
    while (folder / "__init__.py").exists() or folder.name == "src":
        folder = folder.parent
    return folder


def _diff(name: str, old: str, new: str) -> Iterator[str]:
    """Yield a unified diff that keeps the old text's line ends and byte order mark.

    It has no `diff --git` line, with which git would take the paths from the repository's root.
    """
    lines = re.findall(r"[^\n]*\n|[^\n]+", old)
    as_it_was = {_plain(line): line for line in reversed(lines)}
    end = "\r\n" if lines[0].endswith("\r\n") else "\n"
    new_lines = [as_it_was.get(line, line + end) for line in new.removesuffix("\n").split("\n")]
    new_lines[:-1] = [line if line.endswith("\n") else line + end for line in new_lines[:-1]]
    for line in difflib.unified_diff(lines, new_lines, f"a/{name}", f"b/{name}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _plain(line: str) -> str:
    return line.removeprefix("\ufeff").rstrip("\r\n")
