"""A launch with its kernel's source and a copy of its memory, which any worker can make again."""

from __future__ import annotations

import ast
import dataclasses
import linecache
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from xnb.model.axes import Config, is_int
from xnb.model.launches import FrozenFacts
from xnb.model.program import Piece
from xnb.model.stamps import fingerprint
from xnb.model.strays import Place
from xnb.worker import tensors
from xnb.worker.capture.recorder import as_tensor, layers
from xnb.worker.compare import tolerance_for_interpreter
from xnb.worker.freezing.copies import Copies


def run_piece(piece: Piece, namespace: dict[str, Any], tree: ast.Module | None = None) -> None:
    """Run source under its own file's name and line numbers. `tree` is a changed form of it."""
    file, text = piece_file(piece), padded(piece)
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)  # Triton reads it there
    exec(compile(tree or text, file, "exec", dont_inherit=True), namespace)


def piece_file(piece: Piece) -> str:
    """Return a path that ends in its file's name. No user's folder is compiled into a binary."""
    return f"{fingerprint(piece)}/{piece['file']}"


def padded(piece: Piece) -> str:
    return "\n" * (piece["line"] - 1) + piece["source"].rstrip() + "\n"


@dataclass
class Frozen:
    name: str  # of the kernel, in the user's code
    alias: str  # and in `definitions`
    imports: list[str]
    definitions: list[Piece]  # the constants and the functions. A constant has no file
    arguments: dict[str, str]  # as source, in the kernel's order. A tensor is inputs["name"]
    numbers: dict[str, int]  # the arguments that are whole numbers
    tiles: list[str]  # those of them that are constexprs
    options: dict[str, Any]
    grid: tuple[int, ...]
    memory: dict[str, torch.Tensor]  # on the host, as it was before the launch
    caller: Place

    @classmethod
    def of(
        cls, kernel: Any, grid: Any, given: Mapping[str, Any], caller: Place | None = None
    ) -> Frozen:
        """`kernel` is a bare JITFunction, and `given` has its arguments and the launch's options."""
        copies = Copies()
        alias = copies.name_for(kernel.fn.__name__, kernel)
        values = {p.name: p.default for p in kernel.params if p.has_default} | dict(given)
        values = {name: as_tensor(value) for name, value in values.items()}
        arguments = {name: copies.literal(name, values[name]) for name in kernel.arg_names}
        numbers = {name: values[name] for name in arguments if is_int(values[name])}
        return cls(
            name=kernel.fn.__name__,
            alias=alias,
            imports=sorted(copies.imports),
            definitions=copies.pieces(),
            arguments=arguments,
            numbers=numbers,
            tiles=[p.name for p in kernel.params if p.is_constexpr and p.name in numbers],
            options={k: v for k, v in given.items() if k not in arguments and v is not None},
            grid=tuple(map(int, grid(values) if callable(grid) else grid)),
            memory=tensors.to_host({k: t.detach() for k, t in copies.tensors.items()}, fresh=True),
            caller=caller or {"file": "", "line": 0, "source": ""},
        )

    def save(self, file: Path) -> None:
        partial = file.with_suffix(".partial")  # the process may be killed meanwhile
        tensors.save(
            {each.name: vars(self)[each.name] for each in dataclasses.fields(self)}, partial
        )
        partial.replace(file)

    @classmethod
    def load(cls, file: str | Path) -> Frozen:
        return cls(**torch.load(file, weights_only=False))  # a worker of this call wrote it

    @property
    def plain_options(self) -> Config:
        return {k: v for k, v in self.options.items() if isinstance(v, int | float | str)}

    def facts(self, number: int) -> FrozenFacts:
        return {
            "number": number,
            "kernel": self.name,
            "caller": self.caller,
            "functions": [each for each in self.definitions if each["file"]],
            "options": self.plain_options,
            "size": max((each.numel() for each in self.memory.values()), default=0),
        }

    @property
    def tol(self) -> dict[str, float]:
        return tolerance_for_interpreter(self.memory.values())

    def define(self, namespace: dict[str, Any]) -> None:
        exec("\n".join(self.imports), namespace)
        for piece in self.definitions:
            run_piece(piece, namespace)

    def inputs(self, device: str) -> dict[str, torch.Tensor]:
        """Return a new copy of the memory, with its strides and its aliasing."""
        storages: dict[int, Any] = {}

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in storages:
                as_bytes = torch.empty(0, dtype=torch.uint8).set_(storage)
                storages[storage.data_ptr()] = as_bytes.to(device, copy=True).untyped_storage()
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            view = torch.empty(0, dtype=tensor.dtype, device=device)
            return view.set_(storages[storage.data_ptr()], *layout)

        return {name: moved(tensor) for name, tensor in self.memory.items()}

    def launch(
        self, namespace: dict[str, Any], inputs: dict[str, Any], **options: Any
    ) -> dict[str, torch.Tensor]:
        """Make the launch with the kernel that `define` put in the namespace."""
        values = [eval(text, namespace, {"inputs": inputs}) for text in self.arguments.values()]
        kernel = layers(namespace[self.alias])[-1]
        kernel[self.grid](*values, **self.options | options)
        return outputs_of(inputs)


def outputs_of(memory: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return each storage once. A kernel has only an address, so it may write outside a view."""
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in memory.items():
        storage = tensor.untyped_storage()
        if tensor.numel() * tensor.element_size() != storage.nbytes():
            tensor = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
        if storage.nbytes():
            found.setdefault(storage.data_ptr(), (name, tensor))
    return dict(found.values())


def write_back(given: list[torch.Tensor], outputs: Mapping[str, torch.Tensor]) -> None:
    """Copy what a frozen launch left into the tensors that it was frozen from."""
    here = outputs_of({str(at): tensor for at, tensor in enumerate(given)})
    for ours, theirs in zip(here.values(), outputs.values()):
        ours.untyped_storage().copy_(theirs.untyped_storage())
