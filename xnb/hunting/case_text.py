"""Write generated kernels as case files: one alone, or a batch in which an axis chooses."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping

from xnb.hunting.program import (
    DTYPES,
    INPUT_LENGTH,
    PROGRAMS,
    SCALARS,
    GeneratedKernel,
    drawing,
    render,
)
from xnb.model.axes import Axes
from xnb.pysource.writing import CaseFile, function_text

_IMPORTS = ["import numpy as np", "import torch", "import triton", "import triton.language as tl"]
_CHOOSE = """FAULTS = []  # as in a probe, what the vendor never implemented is skipped


def launch(inputs, kernel, M, N, **option):
    return globals()[f"launch_{kernel}"](inputs, M, N, **option)


def reference(inputs):
    return globals()[f"reference_{inputs['kernel']}"](inputs)
"""


def single(program: GeneratedKernel, space: Axes, about: str) -> str:
    blocks = [*_functions(program, ""), _inputs(_dtypes(program) or ["int32"], ["M", "N"])]
    return _case([program], space, about, blocks)


def batch(programs: Mapping[int, GeneratedKernel]) -> str:
    """Write one case for many kernels, so that one worker serves them and opens the device once."""
    blocks = [text for number, each in programs.items() for text in _functions(each, f"_{number}")]
    blocks += [_inputs(list(DTYPES), ["M", "N", "kernel"]), _CHOOSE]
    return _case(programs.values(), {}, "Generated kernels.", blocks)


def _words(program: GeneratedKernel) -> set[str]:
    return set(re.findall(r"\w+", render(program.statements, "triton")))


def _dtypes(program: GeneratedKernel) -> list[str]:
    words = _words(program)
    return [dtype for dtype in DTYPES if f"src_{dtype}" in words]


def _case(programs: Iterable[GeneratedKernel], space: Axes, about: str, blocks: list[str]) -> str:
    helpers = dict.fromkeys(each.operation.helper for p in programs for each in p.parts)
    settings = [f"SPACE = {space}", f"SIZES = [{INPUT_LENGTH}]", 'TOL = {"rtol": 0.0, "atol": 0.0}']
    return CaseFile([about], _IMPORTS, settings, [*helpers, *blocks]).text()


def _inputs(dtypes: list[str], axes: list[str]) -> str:
    lines = [f"inputs = dict({', '.join(f'{name}={name}' for name in axes)})"]
    for dtype in dtypes:
        tensor = f"torch.tensor({drawing(dtype, 'n')}).to(torch.{dtype})"
        lines.append(f'inputs["src_{dtype}"] = {tensor}.to(device)')
    return function_text(f"make_inputs(n, device, {', '.join(axes)})", [*lines, "return inputs"])


def _functions(program: GeneratedKernel, suffix: str) -> list[str]:
    words = _words(program)
    sources = [f"src_{dtype}" for dtype in _dtypes(program)]
    outputs = [each.output for each in program.parts if each.output]
    scalars = {name: value for name, value in SCALARS.items() if name in words}
    names = [output.name for output in outputs]
    arguments = [*(f'inputs["{name}"]' for name in sources), *names, *map(str, scalars.values())]
    launch = [
        f'device = inputs["{(sources or ["src_int32"])[0]}"].device',
        *filter(None, dict.fromkeys(each.operation.setup for each in program.parts)),
        *(
            f"{o.name} = torch.zeros({o.shape[0]}, dtype=torch.{o.dtype}, device=device)"
            for o in outputs
        ),
        f"generated{suffix}[({PROGRAMS},)]({', '.join(arguments)}, M, N, {program.option}={program.option})",
        "return {" + ", ".join(f'"{name}": {name}' for name in names) + "}",
    ]
    results = (f'"{o.name}": torch.tensor({o.name}).to(torch.{o.dtype})' for o in outputs)
    reference = [
        'M, N = inputs["M"], inputs["N"]',
        *(f"{name} = {value}" for name, value in scalars.items()),
        *(f'{name} = inputs["{name}"].long().numpy()' for name in sources),
        *(f"{output.name} = np.zeros({output.shape[0]}, int)" for output in outputs),
        f"for pid in range({PROGRAMS}):",
        textwrap.indent(render(program.statements, "numpy").rstrip(), "    "),
        "return {" + ", ".join(results) + "}",
    ]
    parameters = [*sources, *names, *scalars, "M: tl.constexpr", "N: tl.constexpr"]
    kernel = ["pid = tl.program_id(0)", render(program.statements, "triton")]
    return [
        "@triton.jit\n" + function_text(f"generated{suffix}({', '.join(parameters)})", kernel),
        function_text(f"launch{suffix}(inputs, M, N, {program.option})", launch),
        function_text(f"reference{suffix}(inputs)", reference),
    ]
