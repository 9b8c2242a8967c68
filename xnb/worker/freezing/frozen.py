"""Freeze a launch with its kernel's source and its memory, so that any worker can make it again."""

from __future__ import annotations

import ast
import contextlib
import json
import linecache
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from xnb.model.axes import Config, is_int
from xnb.model.launches import FrozenFacts
from xnb.model.program import Piece
from xnb.model.strays import Place
from xnb.stamps import fingerprint
from xnb.worker import tensors
from xnb.worker.compare import tolerance_for_interpreter
from xnb.worker.freezing.copies import KernelWriter
from xnb.worker.hook.recorder import as_tensor, compilable, layers, tensors_in, users_frames
from xnb.worker.overrides import own_work
from xnb.worker.sites import site_of

_MAX_LAUNCHES = 256
_MAX_REPEATS = 8  # of a launch that differs only in its data
_MAX_BYTES = 2 << 30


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

    @classmethod
    def of(cls, kernel: Any, grid: Any, given: Mapping[str, Any]) -> Frozen:
        """Freeze a launch of a bare JITFunction. `given` has its arguments and its options."""
        writer = KernelWriter()
        alias = writer.literal(kernel.fn.__name__, kernel)
        values = {p.name: p.default for p in kernel.params if p.has_default} | dict(given)
        values = {name: as_tensor(value) for name, value in values.items()}
        arguments = {name: writer.literal(name, values[name]) for name in kernel.arg_names}
        numbers = {name: values[name] for name in arguments if is_int(values[name])}
        return cls(
            name=kernel.fn.__name__,
            alias=alias,
            imports=sorted(writer.imports),
            definitions=writer.pieces(),
            arguments=arguments,
            numbers=numbers,
            tiles=[p.name for p in kernel.params if p.is_constexpr and p.name in numbers],
            options={k: v for k, v in given.items() if k not in arguments and v is not None},
            grid=tuple(map(int, grid(values) if callable(grid) else grid)),
            memory=tensors.to_host(writer.tensors, fresh=True),
        )

    def save(self, file: Path) -> None:
        partial = file.with_suffix(".partial")  # the process may be killed meanwhile
        tensors.save(vars(self), partial)
        partial.replace(file)

    @classmethod
    def load(cls, file: str | Path) -> Frozen:
        return cls(**torch.load(file, weights_only=False))  # a worker of this call wrote it

    @property
    def plain_options(self) -> Config:
        return {k: v for k, v in self.options.items() if isinstance(v, int | float | str)}

    def facts(self, number: int, caller: Place) -> FrozenFacts:
        return {
            "number": number,
            "kernel": self.name,
            "caller": caller,
            "functions": [each for each in self.definitions if each["file"]],
            "options": self.plain_options,
            "size": self.size,
        }

    @property
    def size(self) -> int:
        return max((each.numel() for each in self.memory.values()), default=0)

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


def place_of(frame: Any) -> Place:
    return place_in(frame.f_code.co_filename, frame.f_lineno)


def place_in(file: str, line: int) -> Place:
    source = linecache.getline(file, line).strip()[:200]
    return {"file": PurePath(file).name, "line": line, "source": source}


class Recording:
    """Freezes each launch into a folder. One that cannot be frozen gets a file that says why."""

    def __init__(self, folder: str) -> None:
        self._folder, self._count, self._room = Path(folder), 0, _MAX_BYTES
        self._seen: Counter[str] = Counter()
        self._folder.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def around(self, kernel: Any, grid: Any, given: Mapping[str, Any]) -> Iterator[None]:
        self._count += 1
        file = self._folder / f"{self._count}.before"
        if self._count <= _MAX_LAUNCHES:
            site = site_of(compilable(kernel), given)
            file.with_suffix(".site").write_text(json.dumps(site), "utf-8")
        live = tensors_in([as_tensor(given[k]) for k in kernel.arg_names if k in given])
        with own_work(), _disable_current_modes():
            frozen = self._freeze(compilable(kernel), grid, given, live, file)
        yield
        if frozen:
            with own_work(), _disable_current_modes():
                after = tensors.to_host([each.detach() for each in live])
                tensors.save(dict(zip(frozen.memory, after)), file.with_suffix(".after"))

    def _freeze(
        self, kernel: Any, grid: Any, given: Mapping[str, Any], live: list[Any], file: Path
    ) -> Frozen | None:
        settings = [v.shape if torch.is_tensor(v) else v for v in given.values()]
        key = repr([kernel.fn, *(each for each in settings if isinstance(each, int | tuple))])
        self._seen[key] += 1
        if self._seen[key] > _MAX_REPEATS:
            return None
        size = 2 * sum(each.untyped_storage().nbytes() for each in live)
        if size > self._room or len(self._seen) > _MAX_LAUNCHES:
            problem = "the launches are too many or too large to keep"
        elif "pointer_type" in kernel.src and tensors.addresses_in(live).any():
            problem = "it takes a table of addresses"
        else:
            try:
                callers = map(place_of, users_frames(sys._getframe()))
                caller = next(callers, Place(file="", line=0, source=""))
                frozen = Frozen.of(kernel, grid, given)
                frozen.save(file)
                file.with_suffix(".json").write_text(json.dumps(frozen.facts(self._count, caller)))
                self._room -= size
                return frozen
            except Exception as error:  # the user's code goes on
                problem = traceback.format_exception_only(error)[-1].strip()
        file.with_suffix(".skipped").write_text(f"{kernel.fn.__name__}: {problem}", "utf-8")
        return None
