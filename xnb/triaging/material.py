"""What the files of a report hold: its text, cases, and scripts. Nothing is run."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xnb.cases.case import Case
from xnb.importers import cache, logs, spirv
from xnb.importers.attachments import NothingToImport, import_cases
from xnb.model.errors import XnbError
from xnb.model.files import decode, numbered, read_bytes, write_new
from xnb.triaging.scripts import find_scripts

_INDUCTORS = re.compile(r"async_compile\.triton\(|@triton_heuristics\.")


@dataclass
class Material:
    text: str = ""
    # Each with the file that it came from.
    cases: dict[Path, Path] = field(default_factory=dict)
    scripts: dict[Path, Path] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def gather(files: Iterable[Path], out: Path) -> Material:
    material = Material()
    for file in files:
        text = _text_of(file)
        material.text += f"{text}\n\n"
        if _is_case(text):
            material.cases[file] = file
            continue
        cases: list[Path] = []
        try:
            cases = import_cases(file, out / "cases")
        except NothingToImport:
            pass
        except XnbError as error:  # the rest of the report may still do
            material.warnings.append(str(error))
        material.cases |= dict.fromkeys(cases, file)
        for script in _scripts_in(file, text):
            if not (cases and _INDUCTORS.search(script)):
                material.scripts[file if script == text else _written(script, out)] = file
    return material


def _text_of(file: Path) -> str:
    if file.is_dir() or cache.is_zip(file):
        return ""
    raw = read_bytes(file, what="report", limit=logs.LIMIT)
    return "" if spirv.is_spirv(raw) else logs.clean(decode(raw))


def _is_case(text: str) -> bool:
    with contextlib.suppress(XnbError):
        return "def make_inputs" in text and bool(Case.from_text(text))
    return False


def _scripts_in(file: Path, text: str) -> list[str]:
    """An attached script stays where it is, since it may import its neighbours."""
    scripts = find_scripts(text)
    if scripts and ".py" in file.suffixes:
        with contextlib.suppress(SyntaxError, ValueError):
            ast.parse(text)
            return [text]
    return scripts


def _written(script: str, out: Path) -> Path:
    (out / "cases").mkdir(parents=True, exist_ok=True)
    return write_new(numbered(out / "cases", "pasted_script"), script)


def setting(case: Path, name: str) -> dict[str, Any]:
    """A dict such as SPACE, as far as the case's text spells it out."""
    found = {}
    for node in ast.parse(Case.from_file(case).source).body:
        if (
            isinstance(node, ast.Assign)
            and ast.unparse(node.targets[0]) == name
            and isinstance(node.value, ast.Dict)
        ):
            for key, value in zip(node.value.keys, node.value.values):
                with contextlib.suppress(ValueError, TypeError):
                    found[ast.literal_eval(key or "")] = ast.literal_eval(value)
    return found


def full_size(case: Path) -> int | None:
    """Of a kernel whose case launches only a part of it by default."""
    found = re.search(r"(?m)^FULL_SIZE = (\d+)", Case.from_file(case).source)
    return int(found[1]) if found else None


def has_kernel(case: Path, kernel: str) -> bool:
    launched = (
        rf"(?m)^\s*{re.escape(kernel)}(?:\.\w+)*\[|def {re.escape(kernel)}\(|@{re.escape(kernel)}\("
    )
    return case.stem == kernel or bool(re.search(launched, Case.from_file(case).source))
