"""What the files of a report hold: its text, cases, and scripts. Nothing is run."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from xnb.cases.case import Case
from xnb.importers import cache, logs, spirv
from xnb.importers.attachments import NothingToImport, import_cases
from xnb.model.errors import XnbError
from xnb.model.files import decode, numbered, read_bytes, write_new
from xnb.model.source import Source
from xnb.triaging.scripts import does_something, find_scripts

_INDUCTORS = re.compile(r"async_compile\.triton\(|@triton_heuristics\.")
_TEXTS = (".py", ".txt", ".log", ".md")
_MAX_MEMBERS = 50


@dataclass
class Material:
    text: str = ""
    names: list[str] = field(default_factory=list)  # of the files, also in folders and zips
    cases: list[Path] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    allowed: list[Path] = field(default_factory=list)  # the cases from files that may be swept
    warnings: list[str] = field(default_factory=list)


def gather(files: Iterable[Path], out: Path, allowed: list[Path]) -> Material:
    material = Material()
    for file in files:
        texts = _texts_of(file)
        material.names += [file.name, *(Path(name).name for name in texts)]
        if _is_case(texts.get(file.name, "")):
            material.cases.append(file)
            continue
        # A case can import its neighbours, so those that may not run lie apart.
        folder = out / ("cases" if not allowed or file in allowed else "untrusted")
        cases: list[Path] = []
        try:
            cases = import_cases(file, folder)
        except NothingToImport as error:
            if "holds nothing to import" not in str(error):  # it is LLVM IR, or the like
                material.warnings.append(str(error))
        except XnbError as error:  # the rest of the report may still do
            material.warnings.append(str(error))
        material.cases += cases
        material.allowed += cases if file in allowed else []
        for name, text in texts.items():
            cleaned = logs.clean(text)
            if len(material.text) + len(text) < logs.LIMIT or not material.text:
                material.text += cleaned + "\n\n" * (len(text) + 2 < logs.LIMIT)
            for script in _scripts_in(name, text, cleaned, material.warnings):
                is_attached = script == text and file.is_file() and name == file.name
                if not (cases and _INDUCTORS.search(script)):
                    material.scripts.append(file if is_attached else _written(script, out))
    return material


def _texts_of(file: Path) -> dict[str, str]:
    """By path inside the folder or the zip, where two files may have one name."""
    if not (file.is_dir() or cache.is_zip(file)):
        raw = read_bytes(file, what="report", limit=logs.LIMIT)
        return {} if spirv.is_spirv(raw) else {file.name: decode(raw)}
    texts = {}
    with cache.open_files(file) as files:
        names = sorted(files.openers, key=lambda name: (len(name.parts), name))
        for name in [each for each in names if each.suffix in _TEXTS][:_MAX_MEMBERS]:
            with contextlib.suppress(XnbError):  # importing names what cannot be read
                raw = files.read(name)
                if len(raw) <= logs.LIMIT and not spirv.is_spirv(raw):
                    texts[name.as_posix()] = decode(raw)
    return texts


def _is_case(text: str) -> bool:
    with contextlib.suppress(XnbError):
        return "def make_inputs" in text and bool(Case.from_text(text))
    return False


def _scripts_in(name: str, text: str, cleaned: str, warnings: list[str]) -> list[str]:
    """Cleaning takes quotes off a script, but can also take a `>` or an `E` that is code."""
    problem = None
    if ".py" in Path(name).suffixes:
        try:
            return [text] * does_something(text)
        except (SyntaxError, ValueError, RecursionError) as error:
            problem = f"{name} is not valid Python as a whole: {error}."
    found = max(find_scripts(text), find_scripts(cleaned), key=lambda each: sum(map(len, each)))
    if problem and sum(len(each.split()) for each in found) < len(text.split()) - 3:  # but a fence
        warnings.append(problem)
    return found


def _written(script: str, out: Path) -> Path:
    (out / "cases").mkdir(parents=True, exist_ok=True)
    return write_new(numbered(out / "cases", "pasted_script"), script)


def has_kernel(source: Source, kernel: str) -> bool:
    name = re.escape(kernel)
    launched = rf"(?m)^\s*{name}(?:\.\w+)*\[|def {name}\(|@{name}\("
    stems = [kernel, *(f"{kernel}_{form}" for form in ("ttir", "ttgir", "spirv"))]
    return source.name in stems or bool(re.search(launched, source.text))
