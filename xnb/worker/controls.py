"""The jobs that only the interpreter does."""

from __future__ import annotations

import torch

from xnb.axes import Config
from xnb.records import Json
from xnb.targets.backends.interpreter.trace import Trace
from xnb.targets.backends.interpreter.variants import VARIANTS
from xnb.worker import tensors
from xnb.worker.cell import Bench


class InterpreterBench(Bench):
    def oracle(self, config: Config, handover: str) -> Json:
        """Judge another worker's output by what the interpreter makes of the same inputs."""
        inputs, got = torch.load(handover, weights_only=False)
        return self.judge(got, self.launch(inputs, config)[0], config, {})

    def experiment(self, config: Config, variant: str) -> Json:
        """A cell with the interpreter changed for good, so the process must not be used again."""
        inputs = self.make_inputs(config)
        want = None
        if self.case.reference:
            want = self.reference(inputs, config)
        elif variant != "traced":
            want = self.launch(tensors.to_host(inputs, fresh=True), config)[0]
        trace = Trace(self.backend) if variant == "traced" else VARIANTS[variant]()
        try:
            got, _ = self.launch(inputs, config)
        except Exception:
            if trace and trace.facts.get("out_of_bounds"):
                return {"status": "runtime_error", "message": "out of bounds", "facts": trace.facts}
            raise
        verdict = self.judge(got, want or got, config, {})
        verdict["checksum"] = tensors.checksum([tensor.clone() for tensor in got.values()])
        return verdict | ({"facts": trace.finish()} if trace else {})
