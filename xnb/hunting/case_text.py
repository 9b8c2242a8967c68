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

_HEAD = '''"""{about}"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {space}
SIZES = [{length}]
TOL = {{"rtol": 0.0, "atol": 0.0}}
'''
_FUNCTIONS = """

@triton.jit
def generated{suffix}({parameters}):
{kernel}

def launch{suffix}(inputs, M, N, {option}):
{launch}

def reference{suffix}(inputs):
{reference}
"""
_CHOOSE = """

FAULTS = []  # as in a probe, what the vendor never implemented is skipped


def launch(inputs, kernel, M, N, **option):
    return globals()[f"launch_{kernel}"](inputs, M, N, **option)


def reference(inputs):
    return globals()[f"reference_{inputs['kernel']}"](inputs)
"""


def single(program: GeneratedKernel, space: Axes, about: str) -> str:
    text = _head([program], space, about) + _functions(program, "")
    return text + _inputs(_dtypes(program) or ["int32"], ["M", "N"])


def batch(programs: Mapping[int, GeneratedKernel]) -> str:
    """Write one case for many kernels, so that one worker serves them and opens the device once."""
    text = _head(programs.values(), {}, "Generated kernels.")
    text += "".join(_functions(program, f"_{number}") for number, program in programs.items())
    return text + _inputs(list(DTYPES), ["M", "N", "kernel"]) + _CHOOSE


def _words(program: GeneratedKernel) -> set[str]:
    return set(re.findall(r"\w+", render(program.statements, "triton")))


def _dtypes(program: GeneratedKernel) -> list[str]:
    words = _words(program)
    return [dtype for dtype in DTYPES if f"src_{dtype}" in words]


def _head(programs: Iterable[GeneratedKernel], space: Axes, about: str) -> str:
    helpers = dict.fromkeys(each.operation.helper for p in programs for each in p.parts)
    text = _HEAD.format(about=about, space=space, length=INPUT_LENGTH)
    return text + "".join(f"\n\n{helper}" for helper in helpers if helper)


def _inputs(dtypes: list[str], axes: list[str]) -> str:
    lines = [f"inputs = dict({', '.join(f'{name}={name}' for name in axes)})"]
    for dtype in dtypes:
        tensor = f"torch.tensor({drawing(dtype, 'n')}).to(torch.{dtype})"
        lines.append(f'inputs["src_{dtype}"] = {tensor}.to(device)')
    body = _indented([*lines, "return inputs"])
    return f"\n\ndef make_inputs(n, device, {', '.join(axes)}):\n{body}\n"


def _functions(program: GeneratedKernel, suffix: str) -> str:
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
        _indented([render(program.statements, "numpy").rstrip()]),
        "return {" + ", ".join(results) + "}",
    ]
    parameters = [*sources, *names, *scalars, "M: tl.constexpr", "N: tl.constexpr"]
    return _FUNCTIONS.format(
        suffix=suffix,
        option=program.option,
        parameters=", ".join(parameters),
        kernel=_indented(["pid = tl.program_id(0)", render(program.statements, "triton")]),
        launch=_indented(launch) + "\n",
        reference=_indented(reference),
    )


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
