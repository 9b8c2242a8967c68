"""The jobs that a worker does. Each answers with the fields of a Record, or with controls."""

from __future__ import annotations

import math
import traceback
from pathlib import Path
from typing import Any

import torch

from xnb.axes import Config, is_int, is_tile_name
from xnb.errors import XnbError
from xnb.records import Json
from xnb.targets.backends.base import Backend, Refusal
from xnb.worker import compare, references, tensors
from xnb.worker.compare import Outputs
from xnb.worker.digest import digest
from xnb.worker.loaded_case import LoadedCase

MAX_DIGESTS = 4


class Bench:
    def __init__(self, backend: Backend, setup: Json) -> None:
        self.backend = backend
        self.watch = backend.watch
        self.scratch = Path(setup["scratch"])
        with backend.tensor_mode():
            self.case = LoadedCase(**setup["case"])
        backend.adopt(self.case.module)

    def describe(self) -> Json:
        accepted = self.backend.accepted_names(self.case.module)
        return {"case": self.case.describe(accepted), **self.backend.describe()}

    def do(self, job: Json) -> Json:
        """`job["do"]` names a method, and the rest are its arguments."""
        self.watch.reset()
        self.backend.settings |= job.pop("settings", {})
        method = job.pop("do")
        try:
            answer = getattr(self, method)(**job)
        except Exception as error:
            answer = self._failure(error)
        if method != "cell":
            return answer
        answer["metrics"] = self.watch.summary() | answer.get("metrics", {})
        keep_binary = answer["status"] not in ("pass", "built", "invalid")
        return answer | self.watch.kernels_and_artifacts(keep_binary)

    def cell(self, config: Config, repeats: int, handover: str) -> Json:
        """Run and judge one cell. With no reference, leave it at `handover` for the oracle."""
        inputs = self.make_inputs(config)
        if not self.backend.runs:
            return self._build(inputs, config)
        want = self.reference(inputs, config) if self.case.reference else None
        pristine = None if self.case.reference else tensors.to_host(inputs, fresh=True)
        got, metrics = self.launch(inputs, config)
        for _ in range(repeats - 1):
            got = tensors.to_host(got, fresh=True)
            again, _ = self.launch(self.make_inputs(config), config)
            if not compare.agree(again, got, self.case.tol) and got:
                worse = again if want and compare.agree(got, want, self.case.tol) else got
                verdict = self.judge(worse, want or again, config, metrics)
                message = f"Repeats of the same launch disagree. {verdict.get('message', '')}"
                return verdict | {"status": "flaky", "cause": "varies", "message": message}
        if want is not None:
            return self.judge(got, want, config, metrics)
        torch.save((pristine, got), handover)
        return {"status": "unjudged", "metrics": metrics}

    def _build(self, inputs: Any, config: Config) -> Json:
        try:
            self.launch(inputs, config)
        except Exception as error:
            if self.watch.phase != "run" or not self.watch.launches:
                raise
            # Nothing ran, so code that reads a kernel's result may well object.
            message = f"launch raised after {self.watch.launches} kernel(s) built: {error!r}"
            return {"status": "built", "cause": "stopped_early", "message": message}
        if not self.watch.launches:
            raise Refusal("no_kernel", "launch started no Triton kernel, so nothing was compiled.")
        return {"status": "built"}

    def float64(self, config: Config) -> Json:
        """Is the output right, and the reference the one that lost precision?"""
        inputs = self.make_inputs(config)
        wide = tensors.map_leaves(tensors.to_host(inputs, fresh=True), _widen)
        want = self._call_reference(wide)
        got, _ = self.launch(inputs, config)
        want = {name: tensor.to(got[name].dtype) for name, tensor in want.items()}
        return {"status": "pass" if compare.agree(got, want, self.case.tol) else "wrong"}

    def make_inputs(self, config: Config) -> Any:
        self.watch.enter("inputs")
        with self.backend.tensor_mode():
            return self.case.make_inputs(config, self.backend.device)

    def launch(self, inputs: Any, config: Config) -> tuple[Outputs, Json]:
        self.watch.begin_launch()
        with self.backend.tensor_mode(), self.backend.faulty_torch():
            returned = self.case.launch(inputs, config)
        self.backend.synchronize()
        metrics = {}
        if isinstance(returned, dict) and isinstance(returned.get("metrics"), dict):
            returned = dict(returned)
            metrics = {str(k): _plain(v) for k, v in returned.pop("metrics").items()}
        return (tensors.named_outputs(returned) if self.backend.runs else {}), metrics

    def reference(self, inputs: Any, config: Config) -> Outputs:
        self.watch.enter("reference")
        inputs = tensors.to_host(inputs)
        named = [config["n"], self.case.inputs_config(config)]
        return references.shared(
            self.scratch / f"reference-{tensors.checksum(named)}-{tensors.checksum(inputs)}",
            lambda: self._call_reference(tensors.to_host(inputs, fresh=True)),
        )

    def _call_reference(self, inputs: Any) -> Outputs:
        with self.backend.tensor_mode():
            want = tensors.named_outputs(self.case.module.reference(inputs))
        if not want:
            raise XnbError("reference returned no tensor. Return the right answer.")
        return want

    def judge(self, got: Outputs, want: Outputs, config: Config, metrics: Json) -> Json:
        self.watch.enter("compare")
        if mismatch := compare.mismatch_in_form(got, want):
            return {"status": "wrong", "cause": mismatch[0], "message": mismatch[1]}
        sound = self.case.reference is not None
        found = compare.differences(got, want, self.case.tol, want_is_sound=sound)
        wrong = [d for d in found if d.wrong.any()]
        metrics = metrics | {
            "max_abs_error": max((d.max_abs_error for d in found), default=0.0),
            "wrong_elements": sum(int(d.wrong.sum()) for d in wrong),
        }
        if not wrong:
            return {"status": "pass", "metrics": metrics}
        tiles = [v for name, v in config.items() if is_tile_name(name) and is_int(v) and v > 1]
        others = self.watch.other_values()
        lanes = [digest(d, tiles[-1] if tiles else None, others) for d in wrong[:MAX_DIGESTS]]
        first = lanes[0]
        index, value, right = first["samples"][0]
        unwritten = all(d.unwritten[d.wrong].all() for d in wrong)
        return {
            "status": "wrong",
            "cause": "never_written" if unwritten else "mismatch",
            "message": f"{first['count']:,} of {first['total']:,} values of {first['output']} "
            + ("were never written" if unwritten else "differ")
            + f"; at index {index} it is {value}, and should be {right}.",
            "metrics": metrics,
            "lanes": lanes,
        }

    def _failure(self, error: Exception) -> Json:
        """The outcome by where the error arose. The parent refines it by what it says."""
        frames = traceback.extract_tb(error.__traceback__)
        ours = [i for i, frame in enumerate(frames) if frame.filename == self.case.filename]
        skipped = error.__traceback__
        for _ in range(ours[0] if ours else 0):
            skipped = skipped and skipped.tb_next
        traceback.print_exception(type(error), error, skipped)
        phase = self.watch.phase
        status, cause = self.backend.classify(error, phase)
        raised_by_case = bool(frames) and frames[-1].filename == self.case.filename
        if isinstance(error, Refusal):
            status, cause = error.status, error.cause
        elif (phase == "inputs" and isinstance(error, ValueError)) or (
            raised_by_case and isinstance(error, NotImplementedError)
        ):
            status, cause = "invalid", "ruled_out"
        elif phase in ("inputs", "reference"):
            cause = "case_error"
        kind = "" if isinstance(error, Refusal | XnbError) else f"{type(error).__name__}: "
        return {
            "status": status,
            "cause": cause,
            "message": f"{kind}{error}",
            "phase": phase,
            "stage": self.watch.stage,
            "launches": self.watch.launches,
            # After an error at run time, neither the device nor the process can be trusted.
            "spoilt": (status == "runtime_error" and cause not in ("case_error", "cpu_tensor"))
            or not self.backend.is_healthy(),
        }


def _widen(leaf: Any) -> Any:
    return leaf.double() if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() else leaf


def _plain(value: Any) -> float:
    number = float(value)
    return int(number) if math.isfinite(number) and number.is_integer() else number
