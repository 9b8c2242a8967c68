"""A frozen launch as a case that stands alone, in forms from the plainest to the most exact.

None is known to show the fault. The parent takes the first that does.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

import torch

from xnb.model.axes import Config, is_pow2
from xnb.model.launches import Sketch
from xnb.pysource.live import dict_text, function_text, listed, tuple_text
from xnb.worker.freezing.data import Data
from xnb.worker.freezing.frozen import Frozen
from xnb.worker.tiles.flow import KernelFlow

_DEFAULTS = {"num_ctas": 1, "debug": False}


def sketches(frozen: Frozen, flow: KernelFlow) -> Iterator[Sketch]:
    tiles = [n for n in frozen.tiles if is_pow2(frozen.numbers[n]) and flow.sizes_lanes(n)]
    written = flow.written()
    outputs = [key for key in frozen.memory if key in written or key not in frozen.arguments]
    form = _Form(frozen, tiles, outputs or list(frozen.memory))
    storages = {each.untyped_storage().data_ptr() for each in frozen.memory.values()}
    if len(storages) == len(frozen.memory):  # drawn values would not keep the aliasing
        size, tile = _size_and_tile(frozen, tiles)
        n = frozen.numbers[size] if size else 0
        step = frozen.numbers[tile] if tile else 16
        inputs = {k: _drawn(t, n, k in flow.only_written()) for k, t in frozen.memory.items()}
        has_size = size is not None and "n" not in inputs
        making = [f"return {dict_text(inputs | ({'n': 'n'} if has_size else {}))}"]
        for cut in sorted({min(n, n % step + step), n}):  # it keeps the size of the last tile
            yield form.sketch(making, [], (size if has_size else None, tile), cut)
    data = Data(frozen.memory, flow.only_written())
    yield form.sketch(data.body(), data.appendix(), (None, None), 0)


def _size_and_tile(frozen: Frozen, tiles: list[str]) -> tuple[str | None, str | None]:
    """Return the argument that is a tensor's length, and the tile by which the grid covers it."""
    lengths = {each.numel() for each in frozen.memory.values()}
    sizes = [
        k for k, v in frozen.numbers.items() if k not in frozen.tiles and v > 1 and v in lengths
    ]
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
    if is_output or not values.any():
        text = f"torch.zeros({shape})"
    elif not tensor.is_floating_point() or torch.equal(values, values.round()):
        low, high = (int(each.clamp(-(2**62), 2**62)) for each in values.aminmax())
        text = f"torch.randint({low}, {high + 1}, {shape})"
    else:
        text = f"torch.{'randn' if (values < 0).any() else 'rand'}({shape})"
    is_right = tensor.dtype == torch.float32 and "randint" not in text
    kind = "" if is_right else f", {tensor.dtype}"
    offset = f"[{tensor.storage_offset()}:]" if tensor.storage_offset() else ""
    return f"{text}.to(device{kind}){offset}"


class _Form:
    """With no reference, any configuration in which the kernel is well defined is a fair test."""

    def __init__(self, frozen: Frozen, tiles: list[str], outputs: list[str]) -> None:
        self._frozen, self._outputs = frozen, outputs
        options = {k: v for k, v in frozen.plain_options.items() if _DEFAULTS.get(k) != v}
        self._axes: Config = {name: frozen.numbers[name] for name in tiles} | options
        self._options = list(options)

    def sketch(
        self,
        making: list[str],
        appendix: list[str],
        cover: tuple[str | None, str | None],
        n: int,
    ) -> Sketch:
        frozen, (size, tile) = self._frozen, cover
        config = self._axes | {"n": n or max([1, *(t.numel() for t in frozen.memory.values())])}
        imports = [*["import base64", "import zlib"] * bool(appendix), *frozen.imports]
        text, lines = "\n".join(imports), []
        for piece in frozen.definitions:
            text += "\n\n\n"
            count = piece["source"].count("\n") + 1 if piece["file"] else 0
            lines += [(text.count("\n") + 1 + at, piece["line"] + at) for at in range(count)]
            text += piece["source"]
        settings = [f"SPACE = { {name: [value] for name, value in self._axes.items()} }"]
        settings += [f"SIZES = [{config['n']}]", *[f"TOL = {frozen.tol}"] * bool(frozen.tol)]
        blocks = ["\n".join(settings), function_text("make_inputs(n, device)", making)]
        blocks += [self._launch(size, tile)]
        blocks = [each if '"' in each else each.replace("'", '"') for each in blocks] + appendix
        return {"text": "\n\n\n".join([text, *blocks]) + "\n", "config": config, "lines": lines}

    def _launch(self, size: str | None, tile: str | None) -> str:
        frozen, grid = self._frozen, [str(each) for each in self._frozen.grid]
        texts = frozen.arguments | {name: name for name in self._axes if name in frozen.arguments}
        if size:
            texts[size] = "inputs['n']"
            grid[0] = f"triton.cdiv(inputs['n'], {tile})" if tile else grid[0]
        arguments = [*texts.values(), *(f"{name}={name}" for name in self._options), "**options"]
        body = [
            f"{frozen.alias}[{tuple_text(grid)}]{listed('()', arguments)}",
            f"return {dict_text({key: f'inputs[{key!r}]' for key in self._outputs})}",
        ]
        signature = ", ".join(["inputs", *self._axes, "**options"])
        return f"def launch({signature}):\n" + textwrap.indent("\n".join(body), "    ")
