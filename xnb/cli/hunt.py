"""xnb hunt."""

from __future__ import annotations

import argparse
import json
import runpy

import xnb
from xnb.hunting.steps import DEFAULT_SECONDS, DEFAULT_TIMEOUT_S
from xnb.model.abilities import INJECTIONS
from xnb.model.errors import XnbError

ABOUT = "generate kernels, and report the distinct faults that they show in the compiler"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", default="auto", help="where to compile and run (default: auto)")
    add(
        "--seconds",
        type=float,
        default=DEFAULT_SECONDS,
        metavar="S",
        help=f"time limit for this call; the next one goes on (default: {DEFAULT_SECONDS:g})",
    )
    add("--seed", type=int, default=0, metavar="N", help="the same one gives the same kernels")
    add("--kernels", type=int, metavar="N", help="stop once so many have been generated")
    add("--operations", metavar="FILE.py", help="add this file's list OPERATIONS to the table")
    add("--triton", metavar="VERSION", help="the Triton to use: a version, latest or a wheel")
    add(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="S",
        help=f"time limit for one configuration (default: {DEFAULT_TIMEOUT_S:g})",
    )
    add("--jobs", type=int, metavar="N", help="processes to use (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="hunt on the workers of this Dask scheduler")
    add("--inject", metavar="FAULT", help=f"simulate a fault: {', '.join(INJECTIONS)}")


def run(args: argparse.Namespace) -> None:
    names = [
        "seconds",
        "seed",
        "out",
        "kernels",
        "timeout",
        "jobs",
        "python",
        "triton",
        "inject",
        "scheduler",
    ]
    operations = _operations_in(args.operations) if args.operations else []
    found = xnb.hunt(args.target, operations=operations, **{n: getattr(args, n) for n in names})
    print(json.dumps(found.to_json(), indent=1) if args.json else found)


def _operations_in(file: str) -> list[xnb.Operation]:
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise XnbError(f"Cannot run {file}: {type(error).__name__}: {error}") from None
    if not names.get("OPERATIONS"):
        raise XnbError(f"{file} has no operations. Set OPERATIONS = [xnb.Operation(...)] in it.")
    return names["OPERATIONS"]
