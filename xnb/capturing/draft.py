"""Write the case of a captured launch. It holds the launch's own data, and no reference."""

from __future__ import annotations

import gc
import math
from pathlib import Path
from typing import Any

import torch

from xnb.model.axes import Config, is_int
from xnb.pysource.writing import CaseFile, dict_text, function_text, listed
from xnb.worker.compare import tolerance_for_interpreter
from xnb.worker.freezing.copies import KernelWriter
from xnb.worker.freezing.data import Data
from xnb.worker.hook.recorder import Launch, Meta, layers
from xnb.worker.tiles.call_site import following_tiles
from xnb.worker.tiles.flow import KernelFlow
from xnb.worker.tiles.formula import Function, evaluated
from xnb.worker.tiles.space import LARGEST_TILE, Space, dimensions, grid_text

_MAX_ADDRESSES = 1024  # in one table
_MAX_TUNED_PRODUCT = 32  # above this, only autotune's own configurations are in the default grid
_NO_ADDRESSES = "The kernel makes pointers of numbers. Captured addresses do not carry over."
_ABOUT = (
    "Any name in CAPTURED can be an axis. The interpreter's result counts as the right one. "
    "For the code's own check, or another size, sweep the code itself."
)
_WHY_LIMITS = "# Outside these bounds the launch would be wrong through no fault of the compiler."
_CHECK_LIMITS = """for name, (low, high) in LIMITS.items():
    if not low <= meta[name] <= high:
        raise NotImplementedError(f"{name} must be from {low} to {high}: see the case's notes")"""


def layout_of(launch: Launch) -> str:
    """Describe the forms of a launch's tensors, and which of them share memory."""
    storages = [tensor.untyped_storage().data_ptr() for tensor in launch.tensors]
    forms = [(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in launch.tensors]
    blocks = [getattr(value, "block_shape", None) for value in launch.arguments.values()]
    return repr((forms, [storages.index(each) for each in storages], [*filter(None, blocks)]))


def settings_of(launch: Launch) -> Meta:
    """Return a launch's constants and whole numbers, without what autotune chose."""
    whole = {k: v for k, v in launch.arguments.items() if isinstance(v, int | None)}
    given = {"num_warps": 4} | whole | launch.constants
    return {name: value for name, value in given.items() if name not in launch.tuned}


class CapturedCase:
    """The case of one launch, and of later ones that differ only in their tiles or num_warps."""

    def __init__(self, launch: Launch, users_grid: Function | None) -> None:
        self._name, self._layout = launch.kernel.__name__, layout_of(launch)
        self._settings = settings_of(launch)
        flow = KernelFlow(launch.kernel, {k: v for k, v in launch.constants.items() if layers(v)})
        launch = following_tiles(launch, flow, launch.caller)
        self._space = space = Space(launch, flow, users_grid)
        self._tiles = [n for n in (*space.tiles, "num_warps") if is_int(self._settings.get(n))]
        self._launched = [[self._settings[name] for name in self._tiles]]
        self._tuned = _tuned_configs(launch, space)
        self._axes = {
            k: v for k, v in space.axes.items() if not self._tuned or k not in self._tuned[0]
        }
        self._limits = {k: ends for k, ends in space.limits.items() if ends != (1, LARGEST_TILE)}
        self.notes = list(space.notes)

        writer = KernelWriter(imports_libraries=True)
        kernel, tensors = writer.literal(self._name, launch.kernel), writer.tensors
        arguments = {name: writer.literal(name, value) for name, value in launch.arguments.items()}
        fixed = {k: v for k, v in space.captured.items() if k not in space.derived}
        self._constants = {name: writer.literal(name, value) for name, value in fixed.items()}
        outputs = flow.outputs(tensors, arguments)
        if flow.makes_pointers:  # what its tables point to is added, and compared
            tables, targets = _address_tables(tensors)
            arguments |= tables
            tensors |= {key: torch.zeros_like(tensors[key]) for key in tables} | targets
            outputs = [key for key in outputs if key not in tables] + list(targets)
            self.notes += [] if tables else [_NO_ADDRESSES]
        self._data = Data(
            {k: tensor.detach() for k, tensor in tensors.items()}, flow.only_written()
        )
        self.notes += self._data.notes
        self._imports, self._definitions = writer.imports | {*self._data.imports}, writer.blocks
        self._tol = tolerance_for_interpreter(tensors[key] for key in outputs)
        n = launch.arguments.get("n")  # another number under that name would mislead
        self._n = n if is_int(n) and n >= 0 else max(map(torch.numel, tensors.values()), default=0)
        names = list(arguments)
        unnamed = names[: names.index("self") + 1] if "self" in names else []  # run() has a self
        written = [text if k in unnamed else f"{k}={text}" for k, text in arguments.items()]
        self._launch = [
            *(f"meta.setdefault({name!r}, {text})" for name, text in space.derived.items()),
            f"grid = {grid_text(space.grid)}",
            f"{kernel}[grid]{listed('()', [*written, '**meta'])}",
            f"return {dict_text({key: f'inputs[{key!r}]' for key in outputs})}",
        ]

    def take(self, launch: Launch) -> bool:
        """Add another launch's tiles to the axes, if the case makes that launch with them."""
        settings = settings_of(launch)
        if layout_of(launch) != self._layout or settings.keys() != self._settings.keys():
            return False
        values = [settings[name] for name in self._tiles]
        if not all(map(is_int, values)) or values in self._launched:
            return False
        changes = {k: v for k, v in zip(self._tiles, values) if v != self._settings[k]}
        if not self._makes(changes, settings, dimensions(launch.grid, launch.given)):
            return False
        self._launched.append(values)
        for name, value in changes.items():
            self._axes[name] = sorted({*self._axes.get(name, ()), self._settings[name], value})
            low, high = self._limits.get(name, (value, value))
            if not low <= value <= high:
                self._limits[name] = min(low, value), max(high, value)
                self.notes.append(f"{name} may also be {value}, since the code launched it so.")
        return True

    def _makes(self, changes: Meta, settings: Meta, sizes: tuple[int, ...]) -> bool:
        space, meta = self._space, self._space.captured | changes
        try:
            for name, text in space.derived.items():
                meta[name] = evaluated(text, meta)
            grid = [evaluated(text, meta) for text in space.grid]
        except (ArithmeticError, NameError):
            return False
        if any(repr(meta.get(k, v)) != repr(settings[k]) for k, v in self._settings.items()):
            return False
        # A grid that was guessed from numbers may have programs to spare, which the masks stop.
        is_safe = all(
            low <= meta[k] <= high for k, (low, high) in space.limits.items() if k in changes
        )
        return all(
            ours == theirs or (ours > theirs and is_safe and axis in space.guessed)
            for axis, (ours, theirs) in enumerate(zip(grid, sizes))
        )

    def text(self) -> str:
        settings = [f"SPACE = {self._axes}", f"SIZES = [{self._n}]"]
        if self._tuned:
            settings += ["AUTOTUNE_CONFIGS = [", *(f"    {each}," for each in self._tuned), "]"]
        if self._tol:
            settings.append(f"TOL = {self._tol}")
        settings.append(f"CAPTURED = {dict_text(self._constants)}")
        start = ["meta = {**CAPTURED, **config}"]
        if self._limits:
            settings.append(_WHY_LIMITS)
            start.append(_CHECK_LIMITS)
        problem = f"n must be {self._n}: the shapes are those of the captured launch"
        making = [f"if n != {self._n}:", f"    raise ValueError({problem!r})", *self._data.body]
        text = CaseFile(
            about=[
                f"A launch of {self._name}, captured by xnb.",
                _ABOUT,
                *dict.fromkeys(self.notes),
            ],
            imports=sorted(self._imports, key=lambda line: (line.startswith("from"), line)),
            blocks=[
                *self._definitions,
                "\n".join([*settings, f"LIMITS = {self._limits}"]),
                function_text("make_inputs(n, device)", making),
                function_text("launch(inputs, **config)", start + self._launch),
                *self._data.appendix,
            ],
        ).text()
        return text.replace(f"{Path.home()}/", "~/") if Path.home().name else text


def _tuned_configs(launch: Launch, space: Space) -> list[Config]:
    """Return the tuner's configurations, if every combination of their values would be too many."""
    varied: dict[str, Any] = {
        name: values
        for name, values in launch.tuned.items()
        if all(isinstance(value, int | float | str) for value in values)
        and (name in space.axes or len(set(values)) > 1)
    }
    configs = [dict(zip(varied, values)) for values in zip(*varied.values())]
    product = math.prod(map(len, space.axes.values()))
    return configs if configs[1:] and product > _MAX_TUNED_PRODUCT else []


def _address_tables(arguments: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return an expression for each table of addresses, and the tensors that those point to."""
    plain = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    alive = [*arguments.values(), *(each for each in plain if each.layout == torch.strided)]

    def owner_of(address: int) -> Any:
        """Return the largest tensor whose memory holds it, so that all of that is compared."""
        storages = ((tensor, tensor.untyped_storage()) for tensor in alive)
        owners = (t for t, memory in storages if 0 <= address - memory.data_ptr() < memory.nbytes())
        return max(owners, key=torch.numel, default=None)

    tables, targets = {}, dict[str, Any]()
    for key, table in arguments.items():
        is_table = table.dtype in (torch.int64, torch.uint64) and table.numel() <= _MAX_ADDRESSES
        addresses = table.flatten().tolist() if is_table else []
        owners = {at: owner_of(address) for at, address in enumerate(addresses) if address}
        if not owners or any(owner is None for owner in owners.values()):
            continue
        entries = ["0"] * len(addresses)
        for at, owner in owners.items():
            name = next((k for k, each in targets.items() if each is owner), f"{key}_{at}")
            targets[name], offset = owner, addresses[at] - owner.data_ptr()
            entries[at] = f"inputs[{name!r}].data_ptr()" + (f" + {offset}" if offset else "")
        tables[key] = f"inputs[{key!r}].new_tensor([{', '.join(entries)}])"
    return tables, targets
