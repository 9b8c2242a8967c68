"""Bring what an older xnb wrote up to date, as it is loaded. The file stays as it is.

This only derives what follows from the record. Where an older xnb did not measure something, such
as undefined operations or the first wrong values, the key stays absent.
"""

from __future__ import annotations

import math

from xnb.model.lanes import LaneDigest
from xnb.model.records import Json, Record


def upgraded_line(line: Json) -> Json:
    """Give trials and isolations their own kinds of line. Format 1 kept them in plans."""
    for kind in ("trials", "isolation"):
        if line["kind"] == "plan" and kind in line:
            return {"kind": kind, "run": line["run"], kind: line[kind]}
    return line


def upgrade(record: Record) -> None:
    if record.stage == "opencl":  # the stand-in for a GPU could not build it, which is no fault
        record.status, record.cause = "invalid", "cpu_runtime"
    record.lanes = [_with_bounds(digest) for digest in record.lanes]


def _with_bounds(digest: LaneDigest) -> LaneDigest:
    """Add the first and last wrong index in each dimension, if the runs list every wrong value."""
    shape, runs = digest["shape"], digest["runs"]
    has_all_runs = sum(last - first + 1 for first, last in runs) == digest["count"]
    if "bounds" in digest or digest["total"] == 1 or not has_all_runs:
        return digest
    bounds = []
    for dim, size in enumerate(shape):
        stride = math.prod(shape[dim + 1 :])
        spans = [(first // stride, last // stride) for first, last in runs]
        if any(first // size != last // size for first, last in spans):
            bounds.append((0, size - 1))
        else:
            bounds.append((min(a % size for a, _ in spans), max(b % size for _, b in spans)))
    return digest | {"bounds": bounds}
