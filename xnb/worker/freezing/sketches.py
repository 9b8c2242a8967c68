"""Write a frozen launch as a case that stands alone, in forms from the plainest to the most exact.

None is known to show the fault. The parent takes the first that does. They have no reference, so
any configuration in which the kernel is well defined is a fair test.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch

from xnb.model.axes import Config, is_pow2
from xnb.model.launches import Sketch
from xnb.pysource.writing import CaseFile, dict_text, function_text, listed, tuple_text
from xnb.worker.freezing.data import Data
from xnb.worker.freezing.frozen import Frozen
from xnb.worker.tiles.flow import KernelFlow

_DEFAULTS = {"num_ctas": 1, "debug": False}
_USUAL_STEP = 16  # by which a size is cut, if no tile covers it


def sketches(frozen: Frozen, flow: KernelFlow) -> Iterator[Sketch]:
    tiles = [n for n in frozen.tiles if is_pow2(frozen.numbers[n]) and n in flow.lanes]
    options = {k: v for k, v in frozen.plain_options.items() if _DEFAULTS.get(k) != v}
    axes: Config = {name: frozen.numbers[name] for name in tiles} | options
    outputs = flow.outputs(frozen.memory, frozen.arguments)
    storages = {each.untyped_storage().data_ptr() for each in frozen.memory.values()}
    if len(storages) == len(frozen.memory):  # drawn values would not keep the aliasing
        size, tile = _size_and_tile(frozen, tiles)
        n = frozen.numbers[size] if size else 0
        step = frozen.numbers[tile] if tile else _USUAL_STEP
        inputs = {k: _drawn(t, n, k in flow.only_written()) for k, t in frozen.memory.items()}
        size = None if "n" in inputs else size
        making = [f"return {dict_text(inputs | ({'n': 'n'} if size else {}))}"]
        for cut in sorted({min(n, n % step + step), n}):  # it keeps the size of the last tile
            yield _sketch(frozen, axes, cut, making, _launch(frozen, axes, outputs, size, tile))
    data = Data(frozen.memory, flow.only_written())
    yield _sketch(frozen, axes, 0, data.body, _launch(frozen, axes, outputs, None, None), data)


def _sketch(
    frozen: Frozen, axes: Config, n: int, making: list[str], launch: str, data: Data | None = None
) -> Sketch:
    n = n or max(1, frozen.size)
    imports, blocks, lines = (data.imports if data else []) + frozen.imports, list[str](), []
    for piece in frozen.definitions:
        first = CaseFile(imports=imports, blocks=blocks).text().count("\n") + 3  # after a gap of 2
        count = piece["source"].count("\n") + 1 if piece["file"] else 0
        lines += [(first + at, piece["line"] + at) for at in range(count)]
        blocks.append(piece["source"])
    settings = f"SPACE = { {name: [value] for name, value in axes.items()} }\nSIZES = [{n}]"
    if frozen.tol:
        settings += f"\nTOL = {frozen.tol}"
    for block in (settings, function_text("make_inputs(n, device)", making), launch):
        blocks.append(block if '"' in block else block.replace("'", '"'))
    text = CaseFile(imports=imports, blocks=blocks + (data.appendix if data else [])).text()
    return {"text": text, "config": axes | {"n": n}, "lines": lines}


def _launch(
    frozen: Frozen, axes: Config, outputs: list[str], size: str | None, tile: str | None
) -> str:
    """Write the launch. The argument `size` follows n, and so does the grid if `tile` covers it."""
    grid, texts = [str(each) for each in frozen.grid], dict(frozen.arguments)
    texts |= {name: name if name in frozen.arguments else f"{name}={name}" for name in axes}
    if size:
        texts[size] = "inputs['n']"
        grid[0] = f"triton.cdiv(inputs['n'], {tile})" if tile else grid[0]
    call = f"{frozen.alias}[{tuple_text(grid)}]{listed('()', [*texts.values(), '**options'])}"
    result = f"return {dict_text({key: f'inputs[{key!r}]' for key in outputs})}"
    return function_text(f"launch({', '.join(['inputs', *axes, '**options'])})", [call, result])


def _size_and_tile(frozen: Frozen, tiles: list[str]) -> tuple[str | None, str | None]:
    """Return the argument that is a tensor's length, and the tile by which the grid covers it."""
    lengths = {each.numel() for each in frozen.memory.values()} - {0, 1}
    sizes = [k for k, v in frozen.numbers.items() if k not in frozen.tiles and v in lengths]
    size = max(sizes, key=frozen.numbers.__getitem__, default=None)
    if size is None:
        return None, None
    covering = (t for t in tiles if -(-frozen.numbers[size] // frozen.numbers[t]) == frozen.grid[0])
    return size, next(covering, None)


def _drawn(tensor: torch.Tensor, n: int, is_output: bool) -> str:
    """Return a call that makes values of the same kind and range."""
    flat = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    is_whole = tensor.is_contiguous() and len(flat) == tensor.numel()
    sides = [*tensor.shape] if is_whole else [len(flat)]
    shape = "(n,)" if n and len(flat) == n else tuple_text([str(each) for each in sides])
    values = flat[:: len(flat) // 100_000 + 1].double()
    values = values[values.isfinite()]
    dtype = torch.float32
    if is_output or not values.any():
        text = f"torch.zeros({shape})"
    elif not tensor.is_floating_point() or torch.equal(values, values.round()):
        low, high = (int(each.clamp(-(2**62), 2**62)) for each in values.aminmax())
        text, dtype = f"torch.randint({low}, {high + 1}, {shape})", None
    else:
        text = f"torch.{'randn' if (values < 0).any() else 'rand'}({shape})"
    kind = "" if tensor.dtype == dtype else f", {tensor.dtype}"
    offset = f"[{tensor.storage_offset()}:]" if tensor.storage_offset() else ""
    return f"{text}.to(device{kind}){offset}"
