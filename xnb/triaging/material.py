"""Read the files of a report: its text, its cases and its scripts. Nothing is run."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import itertools
import re
import symtable
import tempfile
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from xnb.cases.case import Case
from xnb.files import decode, read_bytes
from xnb.importers import cache, ir, logs
from xnb.importers.attachments import NothingToImport, OtherFormat, import_cases
from xnb.importers.compile_only import write_texts
from xnb.importers.documents import as_text
from xnb.model.errors import XnbError
from xnb.model.source import Source
from xnb.pysource.reading import global_names, names_in, parsed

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
_INDUCTORS = re.compile(r"async_compile\.triton\(|@triton_heuristics\.")
# The importer reads these, or what they were made from.
_OF_A_COMPILER = re.compile(r"\.(ttg?ir|llir|source|spv|mlir|ptx|(cu|ze)?bin|so|pyc|best_config)")
_MAX_NAMED = 5


def find_scripts(text: str) -> list[str]:
    """Return the scripts that use torch or Triton, each with the earlier blocks that it needs."""
    if not any(sign in text for sign in ("import ", "@triton.", "```", "~~~", "<code>", "<pre>")):
        return []
    blocks = _blocks(_as_lines(text))
    bound, lacks = list(map(_bound, blocks)), list(map(_lacking, blocks))
    chains = []
    for number in [n for n, block in enumerate(blocks) if _does_something(block)]:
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
        if re.search(r"\b(torch|triton)\b", script) and _does_something(script):
            scripts.append(script)
    return list(dict.fromkeys(scripts))


def _does_something(script: str) -> bool:
    return any(
        each.name.lower().startswith("test")
        if isinstance(each, ast.FunctionDef | ast.ClassDef)
        else _calls(each)
        for each in _parse(script).body
    )


def _as_lines(text: str) -> list[str]:
    """Split the text into lines, without HTML's tags, a notebook's magics and a console's prompts."""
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
            blocks += ["\n".join(code).strip() + "\n"] if code else []
    return blocks


def _up_to_its_end(lines: list[str], indent: str) -> list[str]:
    def goes_on(line: str) -> bool:
        return (line.startswith(indent) or not line.strip()) and not _FENCE.match(line)

    return textwrap.dedent("\n".join(itertools.takewhile(goes_on, lines))).split("\n")


def _parse(code: str) -> ast.Module:
    """Parse quietly, and raise the SyntaxError, whose line says where the prose starts."""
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
                is_code = functools.partial(_is_code, _bound("\n".join(lines)))
                code = list(itertools.takewhile(is_code, code))
            return lines[: code[-1].end_lineno] if code else []
    return []


def _is_code(bound: set[str], statement: ast.stmt) -> bool:
    """Tell code from a heading such as `Output`, `OS: Windows` or `[name]`, which parses too."""
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        words = statement.annotation
        return isinstance(words, ast.Name) and hasattr(builtins, words.id)
    return not isinstance(statement, ast.Expr) or names_in(statement) <= bound or _calls(statement)


def _calls(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _without_output(script: str) -> str:
    """Cut off what the script printed, such as `tensor([1., 2.])`, which can parse too."""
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


@dataclass
class Material:
    texts: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of the files, also in folders and archives
    cases: list[Path] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    allowed: list[Path] = field(default_factory=list)  # the cases from files that may be swept
    warnings: list[str] = field(default_factory=list)


def gather(files: Iterable[Path], out: Path, allowed: list[Path]) -> Material:
    material = Material()
    for file, texts in _read_all(files, material.warnings).items():
        material.names += [file.name, *(Path(name).name for name in texts)]
        is_plain = not (file.is_dir() or cache.is_archive(file))
        if is_plain and _is_case(texts.get(file.name, "")):
            material.cases.append(file)
            continue
        # A case can import its neighbours, so those that may not run lie apart.
        folder = out / ("cases" if not allowed or file in allowed else "untrusted")
        cases = _imported(file, folder, material.warnings)
        for name, written in texts.items():
            text = as_text(written)
            if is_plain and text is written and file.suffix.lower() in (".json", ".ipynb"):
                material.warnings.append(
                    f"{name} is no valid notebook or JSON of an issue, so it was read as plain text."
                )
            cases += [] if text is written else _imported_text(text, folder, material.warnings)
            material.texts.append(cleaned := logs.clean(text))
            for script in _scripts_in(name, text, cleaned, material.warnings):
                if cases and _INDUCTORS.search(script):
                    continue
                if script == written and file.suffix == ".py" and parsed(file.read_bytes()):
                    material.scripts.append(file)
                else:
                    material.scripts += write_texts([("pasted_script", script)], out / "cases")
        material.cases += cases
        material.allowed += cases if file in allowed else []
    if not (material.cases or material.scripts) and any("@triton.jit" in t for t in material.texts):
        material.warnings.append(
            "The report shows a kernel, but no valid script that launches it. Complete it in a "
            "file, and give that too."
        )
    return material


def _read_all(files: Iterable[Path], warnings: list[str]) -> dict[Path, dict[str, str]]:
    """Return each file's texts, by their paths inside it. Too much is refused before any work."""
    found, size = dict[Path, dict[str, str]](), 0
    for file in files:
        texts = found[file] = {}
        for name, raw in _contents(file, warnings):
            size += len(raw) + 2
            if size > logs.LIMIT + 2:
                raise XnbError(
                    f"With {name}, the report's text is over {logs.LIMIT >> 20} MiB, the limit. "
                    "Leave some files out, or cut them down to the part that matters."
                )
            texts[name] = decode(raw)
    return found


def _contents(file: Path, warnings: list[str]) -> Iterator[tuple[str, bytes]]:
    if not (file.is_dir() or cache.is_archive(file)):
        raw = read_bytes(file, what="report", limit=logs.LIMIT)
        yield from [] if ir.is_spirv(raw) else [(file.name, raw)]
        return
    unread, has_generated = [], False
    with cache.open_files(file) as files:
        for name in sorted(files.openers, key=lambda name: (len(name.parts), name)):
            if _is_left_to_the_importer(name, files):
                continue
            try:
                raw = files.read(name)
            except XnbError as error:
                unread.append(f"{name} ({error})")
                continue
            is_generated = name.suffix == ".py" and b"@triton_heuristics." in raw
            if cache.is_binary(raw):
                unread += [] if ir.is_spirv(raw) else [str(name)]
            elif not (is_generated and has_generated):  # one of them tells the machine
                yield name.as_posix(), raw
            has_generated |= is_generated
    if unread:
        more = f" and {len(unread) - _MAX_NAMED:,} more" if unread[_MAX_NAMED:] else ""
        warnings.append(
            f"In {file.name}, xnb could not read {', '.join(unread[:_MAX_NAMED])}{more} as text. "
            "Unpack any archive among them, and give it as a file of its own."
        )


def _is_left_to_the_importer(name: PurePosixPath, files: cache.Files) -> bool:
    stem = name.with_name(name.name.removeprefix("__grp__") or name.name)
    is_metadata = name.suffix == ".json" and stem.with_suffix(".ttir") in files.openers
    is_litter = {"__MACOSX", ".git", ".DS_Store"} & {*name.parts}
    return bool(is_metadata or is_litter or _OF_A_COMPILER.fullmatch(name.suffix.lower()))


def _imported(file: Path, folder: Path, warnings: list[str]) -> list[Path]:
    try:
        return import_cases(file, folder)
    except XnbError as error:  # the rest of the report may still do
        if isinstance(error, OtherFormat) or not isinstance(error, NothingToImport):
            warnings.append(str(error))
        return []


def _imported_text(text: str, folder: Path, warnings: list[str]) -> list[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "thread.md").write_text(text, "utf-8", "replace")
        return _imported(Path(scratch, "thread.md"), folder, warnings)


def _is_case(text: str) -> bool:
    with contextlib.suppress(XnbError):
        return "def make_inputs" in text and bool(Case.from_text(text))
    return False


def _scripts_in(name: str, text: str, cleaned: str, warnings: list[str]) -> list[str]:
    """Search both forms: cleaning takes quotes off, but also a `>` or an `E` that is code."""
    problem = None
    if ".py" in Path(name.lower()).suffixes:
        try:
            return [text] if _does_something(text) else []
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            problem = f"{name} is not valid Python as a whole: {error}."
    forms = dict.fromkeys([text, cleaned])
    found = max(map(find_scripts, forms), key=lambda each: sum(map(len, each)))
    if problem and sum(len(each.split()) for each in found) < len(text.split()) - 3:  # but a fence
        warnings.append(problem)
    return found


def has_kernel(source: Source, kernel: str) -> bool:
    name = re.escape(kernel)
    launched = rf"(?m)^\s*{name}(?:\.\w+)*\[|def {name}\(|@{name}\("
    stems = [kernel, *(f"{kernel}_{form}" for form in ("ttir", "ttgir", "spirv"))]
    return source.name in stems or bool(re.search(launched, source.text))
