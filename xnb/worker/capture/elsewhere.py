"""One launch as a case that takes its memory from a file, and gives all of it back."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from xnb.worker.capture.kernel_writer import KernelWriter
from xnb.worker.capture.recorder import Launch, tensors_in

_FUNCTIONS = """def make_inputs(n, device):
    return [each.to(device) for each in torch.load({file!r})]


def launch(memory):
    def view(number, dtype, *layout):
        storage = memory[number].untyped_storage()
        return torch.empty(0, dtype=dtype, device=memory[number].device).set_(storage, *layout)

    inputs = {{{views}}}
    {kernel}[{grid}]({arguments})
    return memory
"""


def _memory(launch: Launch) -> dict[int, Any]:
    """Each storage as bytes, by its address."""
    storages = [t.untyped_storage() for t in tensors_in([*launch.arguments.values()])]
    return {
        s.data_ptr(): torch.empty(0, dtype=torch.uint8, device=s.device).set_(s) for s in storages
    }


def case_text(launch: Launch, file: Path) -> str:
    writer, memory, given = KernelWriter(), _memory(launch), launch.arguments | launch.constants
    kernel = writer.literal("", launch.kernel)
    texts = {name: writer.literal(name, value) for name, value in given.items()}
    in_order = [texts.pop(name) for name in launch.kernel.arg_names]  # one may be called self
    arguments = ", ".join([*in_order, *(f"{name}={text}" for name, text in texts.items())])
    views = []
    for key, tensor in writer.tensors.items():
        number = list(memory).index(tensor.untyped_storage().data_ptr())
        layout = f"{tensor.storage_offset()}, {tuple(tensor.shape)}, {tensor.stride()}"
        views.append(f"{key!r}: view({number}, {tensor.dtype}, {layout})")
    torch.save([each.cpu() for each in memory.values()], file)
    grid = tuple(map(int, launch.grid(given) if callable(launch.grid) else launch.grid))
    functions = _FUNCTIONS.format(
        file=str(file), views=", ".join(views), kernel=kernel, grid=grid, arguments=arguments
    )
    return "\n".join([*sorted(writer.imports), *writer.blocks, functions])


def write_back(launch: Launch, result: list[Any]) -> None:
    for here, there in zip(_memory(launch).values(), result):
        here.copy_(there)
