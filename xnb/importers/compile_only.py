"""Cases that hold a compiler's input as data: choosing among the kernels, and writing them."""

from __future__ import annotations

import base64
import json
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xnb.cases.case import MAX_BYTES
from xnb.files import numbered, write_new, writing_to
from xnb.ir import spirv
from xnb.model.axes import Axes, Config, is_int, is_pow2, ordered
from xnb.model.errors import XnbError
from xnb.model.grf import spell_grf_mode
from xnb.model.header import FORM_NAMES, Form
from xnb.notes import say
from xnb.pysource.writing import CaseFile, dict_text, function_text

MAX_CASES = 50
MAX_VARIANTS = 3  # of one kernel in one form
_FLAGS = {  # by grf_mode
    "default": "",
    "small": "-cl-intel-128-GRF-per-thread",
    "large": "-cl-intel-256-GRF-per-thread",
    "auto": "-cl-intel-enable-auto-large-GRF-mode",
}
_LARGE_GRF_WARPS = 32
_AXES = ("num_warps", "num_stages", "num_ctas", "threads_per_warp", "warp_size", "grf_mode")
# Triton's metadata also has results, facts of its machine, and options that only its front end reads.
_NO_OPTION = re.compile(
    r"shared|\w*_(size|align)|ptx_version|arch|generate_native_code|debug|sanitize_overflow"
    r"|allow_fp8\w*|max_num_imprecise_acc_default"
)


class NothingToImport(XnbError):
    """The input is of another kind, such as a plain log or a script."""


@dataclass
class IrKernel:
    name: str
    form: Form
    content: str | bytes
    vendor: str | None = None
    seen_with: list[Config] = field(default_factory=list)  # the options that it was compiled with
    unfinished: bool = False  # the passes of its own stage have yet to run
    failed: bool = False  # there is a sign that it did not compile
    assertion: str | None = None  # the file of the one that it tripped


def write_kernels(kernels: Iterable[IrKernel], out: Path, room: int = MAX_CASES) -> list[Path]:
    """Write a case for each kernel that there is room for, those likeliest to show a fault first."""
    cases = []
    too_large = []
    for kernel in _chosen(kernels, room):
        text = _case_text(kernel)
        if len(text) > MAX_BYTES:
            too_large.append(
                f"The {FORM_NAMES[kernel.form]} of {_stem(kernel)} is too large: a case file may "
                f"have {MAX_BYTES >> 20} MiB. Ask for the kernel's source, or for a smaller tile."
            )
        else:
            cases.append((f"{_stem(kernel)}_{kernel.form}", text))
    if too_large and not cases:
        raise XnbError(too_large[0])
    for note in too_large:
        say(note)
    return write_texts(cases, out)


def write_texts(cases: Sequence[tuple[str, str]], out: Path, mark: str = "_") -> list[Path]:
    """Write each text under its name. If that is taken, add the mark and a number."""
    if not cases:
        return []
    with writing_to(out):
        paths = (write_new(numbered(out, stem, mark), text) for stem, text in cases)
        return list(dict.fromkeys(paths))


def _chosen(kernels: Iterable[IrKernel], room: int) -> list[IrKernel]:
    distinct: dict[object, IrKernel] = {}
    for kernel in kernels:
        first = distinct.setdefault((kernel.content, kernel.unfinished), kernel)
        if first is not kernel:
            first.seen_with += kernel.seen_with
            first.failed |= kernel.failed
            first.vendor = first.vendor or kernel.vendor
            first.assertion = first.assertion or kernel.assertion
    variants: dict[object, list[IrKernel]] = {}
    for kernel in distinct.values():
        variants.setdefault((kernel.name, kernel.form), []).append(kernel)
    ranked: list[tuple[int, IrKernel]] = []
    for group in variants.values():
        group.sort(key=lambda kernel: (not kernel.failed, -_size(kernel)))
        ranked += enumerate(group[:MAX_VARIANTS])
    # Each kernel gets a case before any gets a second.
    ranked.sort(key=lambda each: (not each[1].failed, each[0], each[1].form == "spirv"))
    chosen = [kernel for _, kernel in ranked[:room]]
    if len(chosen) < len(distinct):
        say(
            f"Left out {len(distinct) - len(chosen):,} of {len(distinct):,} compiled kernels. The "
            f"limits are {MAX_VARIANTS} variants of a kernel (those that failed, then the largest) "
            f"and {MAX_CASES} cases. To get another, import its own folder."
        )
    return chosen


def _size(kernel: IrKernel) -> int:
    if isinstance(kernel.content, bytes):
        return len(kernel.content)
    shapes = set(re.findall(r"tensor<((?:\d{1,9}x){1,8})", kernel.content))
    return max((math.prod(map(int, shape.split("x")[:-1])) for shape in shapes), default=0)


def _stem(kernel: IrKernel) -> str:
    return re.sub(r"\W", "_", kernel.name, flags=re.ASCII)[:100] or "kernel"


def _space(kernel: IrKernel) -> Axes:
    """Return the default axes, which hold every configuration that the kernel was seen with."""

    def seen(*names: str) -> list[int]:
        values = (options.get(name) for options in kernel.seen_with for name in names)
        return [value for value in values if is_int(value) and 0 <= value <= 1024]

    warps = list(filter(is_pow2, seen("num_warps")))
    modes = [mode for mode in _FLAGS if mode != "large" or max([0, *warps]) <= _LARGE_GRF_WARPS]
    if kernel.form == "spirv":
        return {"grf_mode": [*modes]}
    if kernel.form == "ttgir":
        space: Axes = {"num_warps": [warps[0] if warps else 4]}
        return space | {"grf_mode": [*modes]} if kernel.vendor == "xpu" else space
    space = {"num_warps": ordered([1, 2, 4, 8, 16, 32, *warps])}
    stages = seen("num_stages")
    if "tt.dot" in str(kernel.content).partition("scf.for")[2]:  # it is pipelined
        stages += [1, 2, 3]
    if stages:
        space["num_stages"] = ordered(stages)
    if set(seen("num_ctas")) - {1}:
        space["num_ctas"] = ordered(seen("num_ctas"))
    lanes = seen("threads_per_warp") or seen("warp_size")
    if kernel.vendor == "xpu" and set(lanes) - {32}:
        space["threads_per_warp"] = ordered(lanes)
    spelt = {spell_grf_mode(each.get("grf_mode"), numeric=False) for each in kernel.seen_with}
    if spelt & (_FLAGS.keys() - {"default"}):
        space["grf_mode"] = [mode for mode in _FLAGS if mode in (*spelt, "default")]
    return space


def _other_options(kernel: IrKernel) -> tuple[Config, Axes]:
    """Return the options with one value, and those with several. Strings could name files, and go."""
    values: Axes = {}
    for options in kernel.seen_with:
        for name, value in options.items():
            is_option = re.fullmatch(r"[a-z]\w{1,60}", name, re.ASCII) and name not in _AXES
            if is_option and isinstance(value, int) and not _NO_OPTION.fullmatch(name):
                values[name] = ordered([*values.get(name, []), value])
    varied = dict([item for item in values.items() if len(item[1]) > 1][:2])
    return {name: each[0] for name, each in values.items() if name not in varied}, varied


_IR = """\
def launch(inputs, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "{name}.{form}")
        path.write_text(IR)
        return triton.compile(str(path), options=OPTIONS | options)
"""
_UNFINISHED_IR = """\
@triton.jit
def from_ir():
    pass


def launch(inputs, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "{name}.{form}")
        path.write_text(IR)
        # triton.compile(path) would skip the passes that make {form}, and this IR needs them.
        source = triton.compiler.ASTSource(from_ir, signature={{}})
        source.ext = "{form}"
        source.hash = lambda: hashlib.sha256(IR.encode()).hexdigest()
        source.make_ir = lambda *args: triton.compiler.compiler.parse(str(path), "{form}", args[-1])
        return triton.compile(source, options=OPTIONS | options)
"""
_SPIRV = """\
def launch(inputs, grf_mode="default"):
    binary = zlib.decompress(base64.b32decode("".join(SPIRV.split())))
    driver = triton.runtime.driver.active
    loader = inspect.getsource(triton.compiler.CompiledKernel._init_handles)
    is_spirv = [True] if "generate_native_code" in loader else []  # Triton asks from 3.4
    name, device = COMPILE_ONLY["kernel"], driver.get_current_device()
    return driver.utils.load_binary(name, binary, 0, FLAGS[grf_mode], *is_spirv, device)
"""


def _case_text(kernel: IrKernel) -> str:
    name, space = _stem(kernel), _space(kernel)
    facts = {"form": kernel.form, "kernel": kernel.name[:1000]}
    facts |= {"vendor": kernel.vendor} if kernel.vendor else {}
    facts |= {"assertion": kernel.assertion} if kernel.assertion else {}
    if isinstance(kernel.content, bytes):
        imports, launch = ["import base64", "import inspect", "import zlib"], _SPIRV
        constant = f"FLAGS = {_literal(_FLAGS)}"
        # Base 32 has no signs, so an export cannot take a part of it for a path or a name.
        packed = base64.b32encode(zlib.compress(spirv.without_folders(kernel.content))).decode()
        lines = (packed[at : at + 96] for at in range(0, len(packed), 96))
        data = "SPIRV = " + string_literal("\n".join(lines))
    else:
        options, varied = _other_options(kernel)
        space |= varied
        imports = ["import hashlib"] if kernel.unfinished else []
        imports += ["import tempfile", "from pathlib import Path"]
        launch = (_UNFINISHED_IR if kernel.unfinished else _IR).format(name=name, form=kernel.form)
        constant = f"OPTIONS = {_literal(options)}"
        data = "IR = " + string_literal(kernel.content)
    return CaseFile(
        about=[f"{name}, imported as {FORM_NAMES[kernel.form]}. It is compiled, and never run."],
        imports=[*imports, "", "import triton"],
        settings=[f"COMPILE_ONLY = {json.dumps(facts)}", f"SPACE = {_literal(space)}", constant],
        blocks=[function_text("make_inputs(n, device)", ["return None"]), launch, data],
    ).text()


def _literal(table: Mapping[str, object]) -> str:
    """Write a dict whose strings are plain words."""
    return dict_text({name: repr(value) for name, value in table.items()}).replace("'", '"')


def string_literal(text: str) -> str:
    """Write a literal in ASCII, with a line for each line. Nothing in the text can end it."""
    lines = (line.encode("unicode_escape").decode() for line in text.rstrip("\n").split("\n"))
    return '"""\\\n' + "\n".join(lines).replace('"""', r"\"\"\"") + '\n"""'
