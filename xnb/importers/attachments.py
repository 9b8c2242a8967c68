"""Import the kernels in a file, a folder or an archive, without running any of it."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Literal

from xnb.cases.case import setting
from xnb.files import StrPath, decode, read_bytes, user_path
from xnb.importers import cache, ir
from xnb.importers.compile_only import (
    MAX_CASES,
    MAX_VARIANTS,
    IrKernel,
    NothingToImport,
    write_kernels,
    write_texts,
)
from xnb.importers.inductor import NoInductorKernel, cases_in, import_inductor
from xnb.ir import mlir
from xnb.model.errors import XnbError
from xnb.notes import say

_TAKES = (
    "xnb imports Inductor's output (TORCH_LOGS=output_code), TTIR, TTGIR, an MLIR dump or crash "
    "reproducer, SPIR-V, and a Triton or Inductor cache as a folder or an archive. For a script, use "
    "`xnb capture`. For a log, use `xnb explain`."
)
_NEAR_MISSES = {
    b"ML\xefR": "is MLIR bytecode. Ask for the text, which `triton-opt FILE` prints",
    b"; SPIR-V": "is disassembled SPIR-V. Ask for the .spv, or make it with `spirv-as`",
    b"; ModuleID": "is LLVM IR. Ask for the .ttir or the .spv beside it in Triton's cache",
}
_MAX_NOTES = 10
_IN_A_WRAPPER = "async_compile.triton("


class OtherFormat(NothingToImport):
    """The file holds a kernel, in a form that xnb cannot read."""


def import_cases(path: StrPath, out: StrPath) -> list[Path]:
    """Write case files into the folder `out`, for the kernels in a file, a folder or a zip.

    Raises NothingToImport if the input is of another kind, and XnbError if it is damaged.
    """
    source, folder = user_path(path), user_path(out)
    if source.is_dir() or cache.is_archive(source):
        with cache.open_files(source) as files:
            cases = _import_many(files, folder)
    else:
        cases = _import_one(source, folder)
    if not cases:
        raise NothingToImport(f"{path} holds nothing to import. {_TAKES}")
    return cases


def _import_one(path: Path, out: Path) -> list[Path]:
    content = read_bytes(path, what="file to import", limit=cache.MAX_FILE_BYTES)
    if ir.is_spirv(content):
        return write_kernels([ir.spirv_kernel(content)], out)
    for start, what in _NEAR_MISSES.items():
        if content.startswith(start):
            raise OtherFormat(f"{path} {what}.")
    if ".spv" in path.suffixes:
        raise XnbError(
            f"{path} does not start as SPIR-V does. It may have been saved as text: "
            "download it again, or ask for it in a zip."
        )
    text = decode(content)
    cases: list[Path] = []
    problems = []
    try:
        if _may_be_inductors(text):
            cases += import_inductor(path, out)
    except NoInductorKernel:
        pass
    except XnbError as error:
        problems.append(str(error))
    try:
        cases += write_kernels(ir.kernels_in(text), out)
    except XnbError as error:
        problems.append(str(error))
    _report(problems, found_any=bool(cases))
    return cases


def _may_be_inductors(text: str) -> bool:
    """Tell cheaply, since a dump of IR can be larger than Inductor's importer takes."""
    return "triton" in text and bool(re.search(r"def \w+\(", text))


def _import_many(files: cache.Files, out: Path) -> list[Path]:
    kernels: list[IrKernel] = []
    generated: dict[str, str] = {}  # from a text to the name of its file
    problems = []
    for name in files.worth_reading():
        try:
            content = files.read(name)
            kernels += files.kernels_in(name, content)
            if not ir.is_spirv(content) and _may_be_inductors(text := decode(content)):
                generated.setdefault(text, str(name))
        except XnbError as error:
            problems.append(f"Skipped {str(name)!r}. {error}")
    texts = _inductor_cases(generated, problems)
    # A kernel's source can be run, and its tiles can move, so its IR adds nothing.
    with_source = {name for _, text in texts for name in re.findall(r"(?m)^def (\w+)", text)}
    kernels = [kernel for kernel in kernels if kernel.failed or kernel.name not in with_source]
    failed = {kernel.name for kernel in kernels if kernel.failed}
    texts.sort(key=lambda case: case[0] not in failed)
    room = MAX_CASES - min(len(kernels), MAX_CASES // 5)
    if len(texts) > room:
        problems.append(
            f"Left out some of Inductor's kernels: the limit is {MAX_CASES} cases. To get another, "
            "import its own file."
        )
    _report(problems, found_any=bool(texts or kernels))
    cases = write_texts(texts[:room], out, "_v")
    return cases + write_kernels(kernels, out, MAX_CASES - len(cases))


def _inductor_cases(generated: dict[str, str], problems: list[str]) -> list[tuple[str, str]]:
    """Return each case's name and text.

    A cache has each kernel twice: alone, and in a wrapper, which also has the sizes and goes first.
    """
    cases: dict[str, str] = {}
    imported: list[str] = []
    tried: Counter[str] = Counter()
    for dump in sorted(generated, key=lambda each: _IN_A_WRAPPER not in each):
        if _IN_A_WRAPPER not in dump and "@triton.jit" in dump:
            code = dump.rpartition("@triton.jit")[2].strip()
            if any(code in earlier for earlier in imported):
                continue
            name = code.partition("(")[0]  # two graphs may use one name
            tried[name] += 1
            if tried[name] > MAX_VARIANTS:
                continue
        if len(cases) > MAX_CASES:
            break
        try:
            for stem, text in cases_in(dump, repr(generated[dump])):
                cases.setdefault(text, stem)
            imported.append(dump)
        except NoInductorKernel:
            pass
        except XnbError as error:
            problems.append(str(error))
    if left_out := sum(max(0, count - MAX_VARIANTS) for count in tried.values()):
        say(
            f"Left out {left_out:,} of Inductor's kernels: the limit is {MAX_VARIANTS} of one name."
        )
    return [(name, text) for text, name in cases.items()]


def _report(problems: list[str], found_any: bool) -> None:
    shown = problems[:_MAX_NOTES]
    if len(problems) > len(shown):
        shown.append(f"{len(problems) - len(shown):,} more files were skipped.")
    if problems and not found_any:
        raise XnbError("\n".join(shown))
    for problem in shown:
        say(problem)


def kind_of(case: StrPath) -> Literal["kernel", "ir", "spirv"]:
    """Return what a case file holds, without running it."""
    form = setting(case, "COMPILE_ONLY", {}).get("form")
    return "kernel" if form is None else "spirv" if form == "spirv" else "ir"


def vendor_of(case: StrPath) -> str | None:
    """Return whose back end wrote the IR or SPIR-V, if that shows: xpu (Intel's), cuda or hip."""
    return setting(case, "COMPILE_ONLY", {}).get("vendor")


def target_for(case: StrPath) -> str | None:
    """Return the GPU-free target for a case that only compiles. None for others, and for AMD's."""
    vendor = vendor_of(case)
    if kind_of(case) == "kernel" or vendor == "hip":
        return None
    if vendor == "cuda":
        return f"cuda-sm{mlir.cuda_arch(setting(case, 'IR', '')) or 90}"
    return "intel-bmg"
