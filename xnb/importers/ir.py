"""Turn TTIR, TTGIR and SPIR-V into cases that only compile."""

from __future__ import annotations

import itertools
import re
import struct
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xnb.findings import compiler_text
from xnb.importers.compile_only import IrKernel, NothingToImport, write_kernels
from xnb.importers.logs import clean
from xnb.ir import spirv
from xnb.ir.mlir import module_number, without_locations
from xnb.model.axes import Config
from xnb.model.errors import XnbError

_MODULE = re.compile(
    r'(?:\bmodule(?: @\w+)?(?: attributes \{.*\})? \{|"builtin\.module"\(\).*\(\{)$'
)
_FUNCTION = re.compile(r"\s*tt\.func (?:public )?@")
# A diagnostic quotes single lines, with no body.
_STARTS_A_KERNEL = re.compile(r"(?m)^[ \t]*tt\.func (?:public )?@.* \{[ \t]*\n\s*%")
_ALIAS = re.compile(r"\s*[#!][\w.$]+ = [#!a-z]")
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|//.*')
_DUMP_HEADER = re.compile(r"// -+// .*IR Dump ")
_PIPELINE = re.compile(r'\s*pipeline: "(.*)')
_ENTRY = re.compile(
    r'tt\.func (?:public )?@"?([\w.$-]+)|sym_name = "([\w.$-]+)"(?!, sym_visibility = "pri)'
)
_LAYOUT = re.compile(r'#(?:ttg|triton_gpu|ttig|triton_intel_gpu|triton_xpu)\.|\.num-warps" = ')
_LOWERING = re.compile(
    r"to-llvm|allocat|scf-to-cf|decompose-unsupported|Allocat|ToLLVM|SCFToControl"
)
_TO_TTGIR = re.compile(r"convert-triton-to-tritongpu|annotate-module")
# The passes on TTIR inline these, or rewrite them for GPUs that lack them.
_NEEDS_TTIR_PASSES = re.compile(r"tt\.call\b|tt\.make_tensor_ptr|tt\.\w*descriptor")
_VENDORS = {
    "xpu": r'triton_intel_gpu\.|\bttig\.|target"? ?= ?"?xpu|symbol = "__(?:imf|spirv)_|triton-?intel',
    "cuda": r'target"? ?= ?"?cuda|nvidia_mma|\bttng\.|triton_nvidia_gpu\.|symbol = "__nv_',
    "hip": r'target"? ?= ?"?hip|amd_[mw]\w+|\bamdg(?:pu)?\.|symbol = "__oc[mk]l_',
}


@dataclass
class _Module:
    text: str
    header: str  # the line that a dump puts before it
    assertion: str | None  # the file of the one that failed just before it was printed
    pipeline: str = ""  # of a crash reproducer
    name: str = field(init=False)
    has_layouts: bool = field(init=False)

    def __post_init__(self) -> None:
        entry = _ENTRY.search(self.text)
        self.name = (entry[1] or entry[2]) if entry else ""
        self.has_layouts = bool(_LAYOUT.search(self.text))


def find_kernels(text: str) -> list[IrKernel]:
    """Return an entry for each time that a kernel was compiled."""
    modules = [module for module in _modules(text) if module.name and "tt.func" in module.text]
    kernels = [_kernel(steps) for steps in _compilations(modules)]
    if kernels and modules[-1].header:  # a dump that ends early ends in the kernel that failed
        kernels[-1].failed |= not _LOWERING.search(modules[-1].header)
    return kernels


def _modules(text: str) -> list[_Module]:
    """Return the modules whose braces close, each with the aliases above it."""
    modules: list[_Module] = []
    aliases: list[str] = []
    body: list[str] = []
    depth, header, assertion = 0, "", None
    for line in text.split("\n"):
        line = line.rstrip()
        start = _MODULE.search(line[-4000:]) if line.endswith("{") and "module" in line else None
        is_header = "IR Dump" in line and _DUMP_HEADER.search(line)
        if body and (start or is_header or line.lstrip().startswith("```")):  # it was cut off
            body, aliases = [], []
        if start:
            before = line[: -len(start[0])]
            body, depth = [line if before.isspace() else start[0]], 1
        elif body or _FUNCTION.match(line):
            code = _STRING_OR_COMMENT.sub("", line) if '"' in line or "//" in line else line
            depth = (depth if body else 0) + code.count("{") - code.count("}")
            if code.strip():
                body.append(line)
            if depth <= 0 and "}" in code and not code.endswith(","):
                if len(body) > 1:
                    ir = "\n".join([*aliases, textwrap.dedent("\n".join(body)), ""])
                    modules.append(_Module(ir, header, assertion))
                body, aliases, header, assertion = [], [], "", None
        elif is_header:
            header, aliases = line, []
        elif _ALIAS.match(line):
            if not line.lstrip().startswith("#loc"):
                aliases.append(line.strip())
        elif modules and (pipeline := _PIPELINE.match(line)):
            modules[-1].pipeline = pipeline[1]
        elif "Assertion" in line and (place := compiler_text.assertion_place(line)):
            assertion, aliases = compiler_text.file_of(place), []
        elif line.lstrip().startswith("```"):
            aliases = []
    return modules


def _compilations(modules: list[_Module]) -> list[list[_Module]]:
    """Group the modules that a dump printed for one compilation. Any other module stands alone."""
    groups = [modules[:1]] if modules else []
    for last, module in itertools.pairwise(modules):
        goes_on = module.header and last.header and module.name == last.name
        if not goes_on or (last.has_layouts and not module.has_layouts):
            groups.append([])
        groups[-1].append(module)
    return groups


def _kernel(steps: list[_Module]) -> IrKernel:
    """Return the kernel at the step from which Triton can do again what it did."""
    first, last = steps[0], steps[-1]
    passes = " ".join(step.header + step.pipeline for step in steps)
    marked = (name for name, marks in _VENDORS.items() if re.search(marks, last.text + passes))
    if first.has_layouts:
        lowered = [step for step in steps if _LOWERING.search(step.header + step.pipeline)]
        start = lowered[0] if lowered else first
        unfinished = bool(passes.strip()) and not lowered
        text = without_locations(start.text)
    else:
        unfinished = bool(passes.strip()) and not (last.has_layouts or _TO_TTGIR.search(passes))
        start = first if unfinished else [step for step in steps if not step.has_layouts][-1]
        # Intel's Triton notes the GPU's features there, and does so again for the target's.
        text = re.sub(r"(?m)^module attributes \{.*\} \{$", "module {", start.text, count=1)
        text = without_locations(text)
        unfinished |= bool(_NEEDS_TTIR_PASSES.search(text))
    return IrKernel(
        name=first.name,
        form="ttgir" if first.has_layouts else "ttir",
        content=text,
        vendor=next(marked, None),
        seen_with=[_options(last.text, passes)],
        unfinished=unfinished,
        failed=bool(last.pipeline),
        assertion=last.assertion,
    )


def _options(ir: str, passes: str) -> Config:
    options: Config = {}
    for name in ("num-warps", "num-stages", "num-ctas", "threads-per-warp"):
        given = re.search(rf"\b{name}=(\d{{1,4}})\b", passes)
        value = int(given[1]) if given else module_number(ir, name)
        if value is not None:
            options[name.replace("-", "_")] = value
    return options


def write_cases(text: str, out: Path, options: dict[str, Any] | None = None) -> list[Path]:
    """Write a case into the folder `out` for each kernel whose IR is in the text.

    `options` are those that it was given to triton.compile with.
    """
    kernels = kernels_in(text, options)
    if not kernels:
        raise NothingToImport("There is no TTIR or TTGIR in this text: no module with a tt.func.")
    return write_kernels(kernels, Path(out))


def kernels_in(text: str, options: dict[str, Any] | None = None) -> list[IrKernel]:
    if "tt.func" not in text:
        return []
    text = clean(text)
    kernels = find_kernels(text)
    if not kernels and _STARTS_A_KERNEL.search(text):
        raise XnbError(
            "The IR is cut off: its braces do not close. Ask for the whole file, as an attachment."
        )
    for kernel in kernels:
        (found,) = kernel.seen_with
        given = options or {}
        kernel.seen_with = [given | found if kernel.form == "ttgir" else found | given]
    return kernels


def is_spirv(content: bytes) -> bool:
    """Tell SPIR-V by its first bytes, since GitHub makes people rename such a file."""
    return content.startswith(struct.pack("<I", spirv.MAGIC))


def spirv_kernel(content: bytes) -> IrKernel:
    try:
        names, (warps, _) = spirv.kernel_names(content), spirv.group_shape(content)
    except (ValueError, struct.error):
        raise XnbError(
            "The SPIR-V is damaged: it is cut short, or was saved as text. Ask for it in a zip."
        ) from None
    if not names:
        raise XnbError("The SPIR-V has no compute kernel. Ask for the .spv from Triton's cache.")
    return IrKernel(names[0], "spirv", content, "xpu", [{"num_warps": warps}])
