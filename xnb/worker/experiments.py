"""A cell in the interpreter, changed in one way, to test one explanation of its failure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xnb.axes import Config
from xnb.targets.backends.interpreter_variants import VARIANTS
from xnb.targets.backends.trace import Trace
from xnb.worker import tensors

if TYPE_CHECKING:
    from xnb.worker.cell import Bench


def run_experiment(bench: Bench, config: Config, variant: str) -> dict[str, Any]:
    """This changes the interpreter for good, so the process must not be used again."""
    inputs = bench.make_inputs(config)
    want = None
    if bench.case.reference:
        want = bench.reference(inputs, config)
    elif variant != "traced":
        want = bench.launch(tensors.to_host(inputs, fresh=True), config)[0]
    trace = Trace(bench.backend) if variant == "traced" else VARIANTS[variant]()
    try:
        got, _ = bench.launch(inputs, config)
    except Exception:
        if trace and trace.facts.get("out_of_bounds"):
            return {"status": "runtime_error", "message": "out of bounds", "facts": trace.facts}
        raise
    verdict = bench.judge(got, want or got, config, {})
    verdict["checksum"] = tensors.checksum([tensor.clone() for tensor in got.values()])
    return verdict | ({"facts": trace.finish()} if trace else {})
