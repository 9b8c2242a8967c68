"""A worker's answer as a record: with the cause that its words give, and of a bounded size."""

from __future__ import annotations

import math
import os
import re

from xnb.findings import known_errors, triton_versions
from xnb.findings.signature import SILENT_DEATHS
from xnb.model.axes import Config
from xnb.model.jobs import Answer
from xnb.model.records import Record
from xnb.targets.target import Target

_RUNTIME_GIVES_UP = "execution breaks subgroup semantics"  # the CPU runtime, as it aborts a launch
_VAGUE_CAUSES = (None, "case_error", "build_failure", *SILENT_DEATHS)


def record_of(config: Config, answer: Answer, target: Target) -> Record:
    record = Record(
        config,
        answer.status,
        answer.cause,
        answer.message,
        phase=answer.phase,
        stage=answer.stage,
        metrics=answer.metrics | {"cell_s": round(answer.seconds, 4)},
        log=answer.log,
        lanes=answer.lanes,
        kernels=answer.kernels,
        inject=target.inject,
        device=answer.device,
        kernel=answer.kernel,
        stray=answer.stray,
    )
    if record.failed and record.cause in _VAGUE_CAUSES:
        _recognise(record)
    if not record.stray and (placed := _error_in_kernel(record.log)):
        record.message = placed
    if record.failed:
        _rule_out(record)
    metrics = record.metrics
    limit = metrics.pop("scratch_limit_bytes", None) or target.settings.get("scratch_bytes")
    if limit and "spill_bytes" in metrics:
        used = metrics["spill_bytes"] + metrics.get("private_bytes", 0)
        metrics["scratch_headroom_bytes"] = limit - used
    record.metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
    record.message = _shorten(record.message, 1000, 1000)
    log = re.sub(r"\nExtension modules: .*", "", record.log)  # faulthandler's
    record.log = _shorten(log, 3000, 5000) if record.failed else _shorten(log, 500, 1000)
    return record


def _error_in_kernel(log: str) -> str | None:
    """The worker's words for it, if the log ends with them."""
    log = log.replace(os.linesep, "\n").rstrip()
    found = [match for match in known_errors.PLACED.finditer(log) if match.end() == len(log)]
    return found[0][0] if found else None


def _recognise(record: Record) -> None:
    match = known_errors.recognise(f"{record.message}\n{record.log}")
    if match is None or (record.cause, match.cause) == ("case_error", "undefined_name"):
        return
    record.cause, record.status = match.cause, match.status or record.status
    record.metrics |= {name: v for name, v in match.figures.items() if isinstance(v, int)}
    if match.line.strip() not in record.message:
        record.message += f"\n{match.line.strip()}"


def _rule_out(record: Record) -> None:
    """Failures that say nothing of the kernel or of the target's compiler."""
    if record.stage == "opencl" or _RUNTIME_GIVES_UP in record.log:
        record.status, record.cause = "invalid", "cpu_runtime"
        record.message += (
            "\nThe CPU runtime that stands in for the GPU cannot take this kernel. A GPU does not "
            "use that runtime, so try intel-bmg or a GPU."
        )
    elif record.stage == "parse" and record.status != "timeout":
        said = re.search(r"error: (.{1,200})", record.log)
        record.status, record.cause = "invalid", "triton_version"
        record.message = (
            "This Triton cannot read the IR, which is probably from another version or vendor, or "
            "was edited. Choose the Triton that wrote it with --triton."
        ) + (f" The parser says: {said[1]}" if said else "")
    elif record.status in ("compile_error", "runtime_error"):
        _, _, raised = record.log.partition("Traceback (most recent call last)")
        if mismatch := triton_versions.explain(f"{record.message}\n{raised}"):
            if placed := known_errors.PLACED.match(record.message):
                mismatch = f"{placed['place']}: {mismatch}{placed['calls']}"
            record.status, record.cause, record.message = "invalid", "triton_version", mismatch


def _shorten(text: str, head: int, tail: int) -> str:
    text = text.replace(os.linesep, "\n").strip()
    if len(text) <= head + tail:
        return text
    return f"{text[:head]}\n[... cut ...]\n{text[-tail:]}"
