"""Write a launch's tensors as the statements that build them again, storage by storage."""

from __future__ import annotations

import base64
import zlib
from typing import Any

import torch

from xnb.pysource.writing import dict_text
from xnb.worker.poison import is_poison

_MAX_FLOAT_BYTES = 128 << 10  # of one tensor, compressed
_MAX_BYTES = 5 << 19  # in all, compressed. As text that is under 3.5 MiB.
_MAX_LISTED = 32  # whole numbers that are written out
_LINE = 96  # characters
_UNPACK = """def unpack(name, dtype):
    raw = bytearray(zlib.decompress(base64.b85decode("".join(DATA[name].split()))))
    return torch.frombuffer(raw, dtype=dtype).clone()"""


class Data:
    """The source of some tensors. Whole storages are kept, with strides, offsets and aliasing."""

    def __init__(self, tensors: dict[str, Any], only_written: set[str]) -> None:
        self.notes: list[str] = []
        self._statements: list[str] = []
        self._views: dict[str, str] = {}
        self._packed: dict[str, str] = {}  # the entries of DATA
        self._room = _MAX_BYTES
        groups: dict[int, dict[str, Any]] = {}
        for name, tensor in tensors.items():
            groups.setdefault(tensor.untyped_storage().data_ptr(), {})[name] = tensor
        for group in sorted(groups.values(), key=_priority):
            self._add(group, blank=group.keys() <= only_written)
        seed = ["seed = torch.Generator().manual_seed(0)"] if self.notes else []
        self.body = [*seed, *self._statements, f"return {dict_text(self._views)}"]  # of make_inputs
        self.imports = ["import base64", "import zlib"] if self._packed else []
        entries = "".join(self._packed.values())
        self.appendix = [_UNPACK, f"DATA = {{\n{entries}}}"] if entries else []

    def _add(self, group: dict[str, Any], blank: bool) -> None:
        # An integer view decides how the storage is kept, since it may hold indices.
        name, first = min(group.items(), key=lambda item: item[1].is_floating_point())
        buffer, dtype = f"{name}_memory", first.dtype
        flat = torch.empty(0, dtype=dtype).set_(first.untyped_storage().cpu())
        exact = self._exact(name, flat, blank)
        self._statements.append(f"{buffer} = {exact or self._seeded(name, flat)}.to(device)")
        for key, tensor in group.items():
            start, shape, strides = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
            end = start + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
            part = not exact and tensor.dtype == dtype and 0 < end - start < len(flat)
            text = self._exact(key, flat[start:end], False) if part else None
            if text:
                self._statements.append(f"{buffer}[{start}:{end}] = {text}.to(device)  # exact")
            typed = buffer if tensor.dtype == dtype else f"{buffer}.view({tensor.dtype})"
            self._views[key] = f"{typed}.as_strided({shape}, {strides}, {start})"

    def _exact(self, name: str, flat: Any, blank: bool) -> str | None:
        """Return an expression for these very values, if there is room for it."""
        dtype, size = flat.dtype, flat.element_size()
        nothing = float("nan") if dtype.is_floating_point else 0
        mark_is_rare = size >= (2 if dtype.is_floating_point else 4)
        if mark_is_rare and is_poison(flat).any():
            flat = flat.masked_fill(is_poison(flat), nothing)
        raw = flat.view(torch.uint8)
        uniform = torch.equal(raw[size:], raw[:-size]) and len(flat)
        if uniform or blank or not len(flat):  # an old result must not pass for a new one
            value = flat[0].item() if uniform else nothing
            literal = f'float("{value}")' if str(value).endswith(("nan", "inf")) else repr(value)
            return f"torch.full(({len(flat)},), {literal}, dtype={dtype})"
        if len(flat) <= _MAX_LISTED and not dtype.is_floating_point:
            return f"torch.tensor({flat.tolist()}, dtype={dtype})"
        limit = min(self._room, _MAX_FLOAT_BYTES) if dtype.is_floating_point else self._room
        packer, packed = zlib.compressobj(), b""
        for chunk in raw.split(1 << 20):
            if len(packed) <= limit:
                packed += packer.compress(chunk.numpy())
        packed += packer.flush()
        if len(packed) > limit:
            return None
        self._room -= len(packed)
        text = base64.b85encode(packed).decode()
        lines = "\n".join(text[at : at + _LINE] for at in range(0, len(text), _LINE))
        self._packed[name] = f'    {name!r}: """\n{lines}\n""",\n'
        return f"unpack({name!r}, {dtype})"

    def _seeded(self, name: str, flat: Any) -> str:
        note = f"{name} is too large to keep, and is drawn from a seed within its captured range"
        if flat.is_floating_point():
            values = flat[:: len(flat) // 1_000_000 + 1].double()
            finite = values[values.isfinite()] if values.isfinite().any() else torch.zeros(1)
            note += "" if len(finite) == len(values) else ", without its NaNs and infinities"
            spread, low, high = finite.std(correction=0), finite.min(), finite.max()
            text = f"torch.randn({len(flat)}, generator=seed) * {spread:.6g} + {finite.mean():.6g}"
            text = f"({text}).clamp({low:.6g}, {high:.6g})"
        else:
            values = flat.long()
            low, high = int(values.min()), min(int(values.max()) + 1, 2**63 - 1)
            text = f"torch.randint({low}, {high}, ({len(flat)},), generator=seed)"
            if (values[1:] >= values[:-1]).all():
                text += ".sort().values"
            note += ". Its values may now repeat, so stores through it may race"
        self.notes.append(f"{note}.")
        return f"{text}.to({flat.dtype})"


def _priority(group: dict[str, Any]) -> tuple[bool, int]:
    """Give indices the first claim on the file's room, and small tensors the next."""
    floats = all(tensor.is_floating_point() for tensor in group.values())
    return floats, next(iter(group.values())).untyped_storage().nbytes()
