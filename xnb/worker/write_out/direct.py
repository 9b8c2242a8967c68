"""A new case that makes one launch by itself, on the values that the launch was given."""

from __future__ import annotations

from typing import Any

from xnb.model.axes import Config, for_launch
from xnb.model.source_writer import tuple_text
from xnb.worker.capture.data import Data
from xnb.worker.capture.flow import Flow
from xnb.worker.capture.parts import dict_text, function_text, listed
from xnb.worker.capture.recorder import as_tensor, layers
from xnb.worker.capture.space import dimensions
from xnb.worker.write_out.copies import Copies
from xnb.worker.write_out.edits import Edits
from xnb.worker.write_out.launches import Seen


def direct(seen: Seen, config: Config) -> str:
    """It has no reference, so the interpreter judges it. Only the launch's own axes can move."""
    axes = {k: v for k, v in for_launch(config, (), ()).items() if seen.has(k, v)}
    fixed = {k: v for k, v in for_launch(config, (), ["n"]).items() if k not in axes}
    copies = Copies(Edits(""), {})
    kernel = copies.name_for(seen.kernel.fn.__name__, seen.kernel)
    arguments = [
        f"{name}={name if name in axes else copies.literal(name, as_tensor(value))}"
        for name, value in seen.final.items()
    ]
    written = Flow(seen.kernel, {k: v for k, v in seen.final.items() if layers(v)}).written()
    outputs = [key for key in copies.tensors if key in written or key not in seen.final]
    data = Data({key: tensor.detach() for key, tensor in copies.tensors.items()}, set())
    problem = f"the inputs are those of one launch, at {fixed}"
    make_inputs = [
        "if " + " or ".join(f"{k} != {copies.literal(k, v)}" for k, v in fixed.items()) + ":",
        f"    raise ValueError({problem!r})",
        *["seed = torch.Generator().manual_seed(0)"] * bool(data.notes),
        *data.statements,
        f"return {dict_text(data.views)}",
    ]
    launch = [
        f"{kernel}[{_grid(seen, axes)}]{listed('()', arguments)}",
        f"return {dict_text({key: f'inputs[{key!r}]' for key in outputs or copies.tensors})}",
    ]
    imports = copies.imports | ({"import base64", "import zlib"} if data.packed else set())
    others = [name for name in fixed if name != "n"]
    blocks = [
        "\n".join(sorted(imports)),
        *copies.blocks,
        function_text(f"make_inputs({', '.join(['n', 'device', *others])})", make_inputs),
        function_text(f"launch({', '.join(['inputs', *axes])})", launch),
        *data.appendix(),
    ]
    return "\n\n\n".join(blocks) + "\n"


def _grid(seen: Seen, axes: Config) -> str:
    def along(axis: int) -> str:
        def size(meta: dict[str, Any]) -> Any:
            return dimensions(seen.grid, meta)[axis]

        return seen.formula(size, {name: name for name in axes}) or str(size(seen.arguments))

    sizes = [along(axis) for axis in range(3)]
    while sizes[1:] and sizes[-1] == "1":
        sizes.pop()
    return tuple_text(sizes)
