"""The case of one captured launch. It holds the launch's own data, and no reference."""

from __future__ import annotations

import gc
import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from xnb.model.axes import Config, is_int
from xnb.pysource.live import dict_text, function_text, listed, tuple_text
from xnb.worker.compare import tolerance_for_interpreter
from xnb.worker.freezing.copies import KernelWriter
from xnb.worker.freezing.data import Data
from xnb.worker.hook.recorder import Launch, layers
from xnb.worker.tiles.call_site import follow_tiles
from xnb.worker.tiles.flow import KernelFlow
from xnb.worker.tiles.formula import Function
from xnb.worker.tiles.space import LARGEST_TILE, Space

MAX_ENTRIES = 1024


class Tables:
    def __init__(self, arguments: dict[str, Any], alive: Iterable[Any]) -> None:
        self.targets: dict[str, Any] = {}  # the tensors that are pointed to
        self.texts: dict[str, str] = {}  # by argument, an expression for its table
        self._alive = [*arguments.values(), *alive]
        for key, table in arguments.items():
            if table.dtype in (torch.int64, torch.uint64) and 0 < table.numel() <= MAX_ENTRIES:
                self._add(key, table)

    def _add(self, key: str, table: Any) -> None:
        addresses = table.flatten().tolist()
        owners = [self._owner(address) for address in addresses]
        if not any(addresses) or any(a and o is None for a, o in zip(addresses, owners)):
            return
        entries = []
        for address, owner in zip(addresses, owners):
            if owner is None:
                entries.append("0")
                continue
            new = f"{key}_{len(entries)}"
            name = next((k for k, each in self.targets.items() if each is owner), new)
            self.targets[name], offset = owner, address - owner.data_ptr()
            entries.append(f"inputs[{name!r}].data_ptr()" + f" + {offset}" * bool(offset))
        self.texts[key] = f"inputs[{key!r}].new_tensor([{', '.join(entries)}])"

    def _owner(self, address: int) -> Any:
        """The largest tensor whose memory holds it, so that all of that is compared."""
        owners = [
            tensor
            for tensor in self._alive
            if 0 <= address - (memory := tensor.untyped_storage()).data_ptr() < memory.nbytes()
        ]
        return max(owners, key=torch.numel, default=None)


@dataclass
class CaseParts:
    """Every string is Python source."""

    kernel: str
    imports: set[str]
    definitions: list[str]
    axes: dict[str, list[int]]
    tuned: list[Config]
    constants: dict[str, str]
    limits: dict[str, tuple[int, int]]
    derived: dict[str, str]
    grid: list[str]
    arguments: dict[str, str]
    outputs: list[str]
    notes: list[str]
    n: int
    tol: dict[str, float]
    data: Data

    def text(self) -> str:
        answer = (
            "Any name in CAPTURED can be an axis. The interpreter's result counts as the right one. "
            "For the code's own check, or another size, sweep the code itself."
        )
        paragraphs = [
            f"A launch of {self.kernel}, captured by xnb.",
            answer,
            *dict.fromkeys(self.notes),
        ]
        docstring = "\n\n".join(textwrap.fill(each, 96) for each in paragraphs)
        docstring = docstring.replace("\\", "\\\\").replace('"""', "'''")
        imports = "\n".join(sorted(self.imports, key=lambda line: (line[0] == "f", line)))
        blocks = [f'"""{docstring}\n"""\n\n{imports}', *self.definitions, self._settings()]
        blocks += [self._make_inputs(), self._launch()]
        text, home = "\n\n\n".join(blocks + self.data.appendix()) + "\n", Path.home()
        return text.replace(f"{home}/", "~/") if home.name else text  # as in a comment

    def _settings(self) -> str:
        lines = [f"SPACE = {self.axes}", f"SIZES = [{self.n}]"]
        if self.tuned:
            lines += ["AUTOTUNE_CONFIGS = [", *(f"    {each}," for each in self.tuned), "]"]
        if self.tol:
            lines.append(f"TOL = {self.tol}")
        lines.append(f"CAPTURED = {dict_text(self.constants)}")
        if self.limits:
            lines.append(
                "# Outside these bounds the launch would be wrong through no fault of the compiler."
            )
        return "\n".join([*lines, f"LIMITS = {self.limits}"])

    def _make_inputs(self) -> str:
        problem = f"n must be {self.n}: the shapes are those of the captured launch"
        body = [f"if n != {self.n}:", f"    raise ValueError({problem!r})", *self.data.body()]
        return function_text("make_inputs(n, device)", body)

    def _launch(self) -> str:
        guard = [
            "for name, (low, high) in LIMITS.items():",
            "    if not low <= meta[name] <= high:",
            '        raise NotImplementedError(f"{name} must be from {low} to {high}: see the case\'s notes")',
        ]
        grid = list(self.grid)
        while grid[1:] and grid[-1] == "1":
            grid.pop()
        names = list(self.arguments)
        unnamed = names[: names.index("self") + 1] if "self" in names else []  # run() has a self
        arguments = [v if k in unnamed else f"{k}={v}" for k, v in self.arguments.items()]
        arguments.append("**meta")
        body = [
            "meta = {**CAPTURED, **config}",
            *guard * bool(self.limits),
            *(f"meta.setdefault({name!r}, {text})" for name, text in self.derived.items()),
            f"grid = {tuple_text(grid)}",
            f"{self.kernel}[grid]{listed('()', arguments)}",
            f"return {dict_text({key: f'inputs[{key!r}]' for key in self.outputs})}",
        ]
        return function_text("launch(inputs, **config)", body)


def binding(limits: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """Less those that allow every tile."""
    return {name: ends for name, ends in limits.items() if ends != (1, LARGEST_TILE)}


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
