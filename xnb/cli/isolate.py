"""xnb isolate."""

from __future__ import annotations

import argparse
import json

import xnb
from xnb.export.folder import check_folder
from xnb.files import user_path
from xnb.findings.isolated import isolated_findings
from xnb.isolate.steps import DEFAULT_SECONDS, write_case
from xnb.model.records import Json
from xnb.notes import say

ABOUT = "find the smallest kernel, the passes and the versions for each failure of a sweep"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="RESULTS", help="a results file, which also gets what is found")
    add(
        "--triton",
        metavar="V1,V2",
        help="the versions to try, or none (default: the newest, and enough to find the edges)",
    )
    add(
        "--seconds",
        type=float,
        default=DEFAULT_SECONDS,
        metavar="S",
        help=f"time limit for the search (default: {DEFAULT_SECONDS:g})",
    )
    add("--trust", action="store_true", help="run the code in someone else's results")
    add("--scheduler", metavar="ADDRESS", help="the Dask scheduler, if a cluster made the results")
    add("--run", type=int, metavar="N", help="which sweep in the file; 0 is the oldest")


def run(args: argparse.Namespace) -> None:
    check_folder(args.out)
    user_path(args.out).mkdir(parents=True, exist_ok=True)  # so that a bad name costs no search
    sweep = xnb.load(args.file, run=args.run, trust=args.trust, scheduler=args.scheduler)
    if isinstance(sweep, xnb.Suite):
        failing = [each for each in sweep.sweeps.values() if each.failed]
        sweep = (failing or [*sweep.sweeps.values()])[-1]
        if len(failing) > 1:
            say(
                f"{len(failing)} cases fail. This isolates {sweep.run.name}; --run chooses another."
            )
    try:
        sweep.isolate(triton=[] if args.triton == "none" else args.triton, seconds=args.seconds)
    except KeyboardInterrupt:
        if found := _write_cases(sweep, args.out):
            say(f"interrupted. The smallest so far: {', '.join(each['case'] for each in found)}")
        raise
    found = _write_cases(sweep, args.out)
    in_time = not any(each["stopped"] for each in found)
    exported = sweep.export(args.out, run_repro=in_time) if found else ""
    if args.json:
        print(json.dumps({"findings": found}, indent=1))
    else:
        print(sweep, *(f"The small case: {each['case']}" for each in found), exported, sep="\n")


def _write_cases(sweep: xnb.Sweep, folder: str) -> list[Json]:
    return [
        {"case": str(write_case(each.small, each.number, folder)), **each.to_json()}
        for each in isolated_findings(sweep.run)
    ]
