"""The case of one captured launch. It holds the launch's own data, and no reference."""

from __future__ import annotations

import gc
import math
from typing import Any

import torch

from xnb.model.axes import Config, is_int
from xnb.worker.capture.addresses import Tables
from xnb.worker.capture.call_site import follow_tiles
from xnb.worker.capture.data import Data
from xnb.worker.capture.flow import KernelFlow
from xnb.worker.capture.formula import Function
from xnb.worker.capture.kernel_writer import KernelWriter
from xnb.worker.capture.parts import CaseParts, binding
from xnb.worker.capture.recorder import Launch, layers
from xnb.worker.capture.space import Space
from xnb.worker.compare import tolerance_for_interpreter

MAX_TUNED_PRODUCT = 32  # above this, only autotune's own configurations are in the default grid
NO_ADDRESSES = "The kernel makes pointers of numbers. Captured addresses do not carry over."


def draft(launch: Launch, grid: Function | None) -> tuple[CaseParts, Space]:
    flow = KernelFlow(launch.kernel, {k: v for k, v in launch.constants.items() if layers(v)})
    if launch.caller:
        follow_tiles(launch, flow, launch.caller)
    space, writer = Space(launch, flow, grid), KernelWriter()
    kernel = writer.literal("", launch.kernel)
    arguments = {name: writer.literal(name, value) for name, value in launch.arguments.items()}
    constants = {
        k: writer.literal(k, v) for k, v in space.captured.items() if k not in space.derived
    }
    written, notes = flow.written(), list(space.notes)
    outputs = [key for key in writer.tensors if key in written or key not in arguments]
    outputs = outputs or list(writer.tensors)
    if flow.makes_pointers:  # what its tables point to is added, and compared
        alive = (each for each in gc.get_objects() if type(each) is torch.Tensor)
        tables = Tables(writer.tensors, (each for each in alive if each.layout == torch.strided))
        arguments |= tables.texts
        writer.tensors |= {key: torch.zeros_like(writer.tensors[key]) for key in tables.texts}
        writer.tensors |= tables.targets
        outputs = [key for key in outputs if key not in tables.texts] + list(tables.targets)
        notes += [NO_ADDRESSES] * (not tables.texts)
    data = Data({k: tensor.detach() for k, tensor in writer.tensors.items()}, flow.only_written())
    tuned = _tuned_configs(launch, space)
    own_n = launch.arguments.get("n")  # another number under that name would mislead
    largest = max((tensor.numel() for tensor in writer.tensors.values()), default=0)
    parts = CaseParts(
        kernel=kernel,
        imports=writer.imports | data.imports,
        definitions=writer.blocks,
        axes={k: values for k, values in space.axes.items() if not tuned or k not in tuned[0]},
        tuned=tuned,
        constants=constants,
        limits=binding(space.limits),
        derived=space.derived,
        grid=space.grid,
        arguments=arguments,
        outputs=outputs,
        notes=notes + data.notes,
        n=own_n if is_int(own_n) and own_n >= 0 else largest,
        tol=tolerance_for_interpreter(writer.tensors[key] for key in outputs),
        data=data,
    )
    return parts, space


def _tuned_configs(launch: Launch, space: Space) -> list[Config]:
    varied: dict[str, Any] = {
        name: values
        for name, values in launch.tuned.items()
        if all(isinstance(value, int | float | str) for value in values)
        and (name in space.axes or len(set(values)) > 1)
    }
    configs = [dict(zip(varied, values)) for values in zip(*varied.values())]
    product = math.prod(map(len, space.axes.values()))
    return configs if configs[1:] and product > MAX_TUNED_PRODUCT else []
