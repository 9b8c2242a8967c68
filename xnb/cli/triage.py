"""xnb triage."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator

import xnb
from xnb.cli.axes import parse_axes

ABOUT = "go from a pasted thread, or its attachments, to an answer"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="the thread as text, logs, scripts, IR, SPIR-V or a cache",
    )
    add("--trust", action="store_true", help="run the report's code without asking")
    add(
        "--target",
        default="auto",
        help="where to compile and run (default: the nearest to the reporter's GPU)",
    )
    add(
        "--triton",
        metavar="VERSION",
        help="the Triton to use (default: the nearest to the reporter's)",
    )
    add(
        "--axis",
        action="append",
        metavar="NAME=V1,V2",
        help="values to try (default: around those that failed)",
    )
    add(
        "--kernel",
        metavar="NAME",
        help="its name or its number (default: the one that the log names)",
    )
    add("--jobs", type=int, metavar="N", help="processes to use (default: one for each core)")
    add("--timeout", type=float, metavar="S", help="time limit for one configuration, in seconds")
    add(
        "--form",
        help="follow the bug form of intel-xpu-backend-for-triton, torch-xpu-ops or flaggems",
    )


def run(args: argparse.Namespace) -> None:
    names = ("out", "target", "kernel", "triton", "python", "timeout", "form", "jobs")
    options = {
        name: value for name, value in vars(args).items() if name in names and value is not None
    }
    options["axes"] = parse_axes(args.axis or ())
    with _stdout_as_stderr():
        result = xnb.triage(args.files, trust=args.trust, **options)
        if result.untrusted and _user_agrees(result):
            result = xnb.triage(args.files, trust=True, **options)
    print(json.dumps(result.to_json(), indent=1) if args.json else result)


def _user_agrees(result: xnb.Triage) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print("The report holds a stranger's code:", *result.untrusted, sep="\n  ", file=sys.stderr)
    print("Have you read it, and may xnb run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextlib.contextmanager
def _stdout_as_stderr() -> Iterator[None]:
    """What the report's script prints must not mix with the answer."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
