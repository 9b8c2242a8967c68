"""How much of others' code capture reaches: how many kernels get a verdict, and can move a tile.

Each distinct kernel runs as captured, then with its tiles halved, and with one doubled.
"""

import argparse
import hashlib
import json
import math
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import xnb
from xnb.cases.case import setting
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.model.axes import Config, is_tile_name
from xnb.model.source import Source
from xnb.targets import catalog
from xnb.targets.target import Target

LIBRARIES = ("flaggems", "liger", "tutorials")
NARROWEST = 16  # that tl.dot takes
VERDICTS = {"pass", "wrong"}
BUNDLE = """import functools
import importlib.util

PATHS = {paths}
SPACE = {{"num_warps": [4]}}
SIZES = [0]


@functools.cache
def case(n):
    spec = importlib.util.spec_from_file_location(f"case_{{n}}", PATHS[n])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def make_inputs(n, device):
    return n, case(n)["make_inputs"](case(n)["SIZES"][0], device)


def launch(inputs, **config):
    try:
        return case(inputs[0])["launch"](inputs[1], **config)
    except NotImplementedError as error:  # only the swept file can rule a configuration out
        raise NotImplementedError(str(error)) from None
"""


@dataclass
class Kernel:
    name: str
    has_tile: bool
    results: list[list[str]]  # each configuration's tiles, status and message

    @property
    def has_verdict(self) -> bool:
        return self.results[0][1] in VERDICTS

    @property
    def is_wrong(self) -> bool:
        return any(status == "wrong" for _, status, _ in self.results)

    @property
    def moves(self) -> bool:
        return any(status in VERDICTS for _, status, _ in self.results[1:])


def configurations(case: Path) -> tuple[list[Config], bool]:
    """The captured one first. Also whether the kernel has a tile."""
    space, limits = setting(case, "SPACE", {}), setting(case, "LIMITS", {})
    tuned, numbers = setting(case, "AUTOTUNE_CONFIGS", []), setting(case, "CAPTURED", {})
    names = [*space, *limits, *(tuned or [{}])[0]]
    tiles = [name for name in dict.fromkeys(names) if name in limits or is_tile_name(name)]
    tiles = tiles or [name for name in space if name != "num_warps"]
    # With no GPU a tuner has not chosen, so its lightest configuration counts as the captured one.
    options = [numbers | choice for choice in tuned or [{}]]
    best = min(options, key=lambda each: math.prod(each[t] for t in tiles) / each["num_warps"])
    captured = {name: best[name] for name in [*tiles, "num_warps"]}
    captured |= {n: best[n] for n in (tuned or [{}])[0] if isinstance(best[n], str)}  # grf_mode
    ends = {name: limits.get(name, (1, math.inf)) for name in tiles}
    down = {t: best[t] // 2 for t in tiles if best[t] // 2 >= max(ends[t][0], NARROWEST)}
    up = [
        {t: best[t] * 2} for t in sorted(tiles, key=best.__getitem__) if best[t] * 2 <= ends[t][1]
    ]
    up = [] if tuned and down else up  # large matmul tiles take minutes to build for a CPU
    return [captured, *(captured | moved for moved in [down, *up[:1]] if moved)], bool(tiles)


class Measurer:
    """Cases with no reference run through one file, since a new case imports its library anew."""

    def __init__(self, folder: Path, target: Target, timeout: float, jobs: int) -> None:
        self.cases = sorted(folder.glob("*/*.py"))
        bundle = folder / "bundle.py"
        bundle.write_text(BUNDLE.format(paths=[*map(str, self.cases)]))
        self.bundle = xnb.Case.from_file(bundle).read()
        self.evaluator = Evaluator(target, Options(timeout=timeout, jobs=jobs), many_sources=True)

    def measure(self, case: Path, configs: list[Config]) -> list[list[str]]:
        text = case.read_text()
        if "\ndef reference(" not in text:
            results = self._run(self.bundle, self.cases.index(case), configs)
            if all(status != "wrong" for _, status, _ in results):  # it lacks the case's TOL
                return results
        size = setting(case, "SIZES", [])[0]
        return self._run(xnb.Case.from_file(case).read(), size, configs)

    def _run(self, source: Source, n: int, configs: list[Config]) -> list[list[str]]:
        records = []
        for config in configs:
            records.append(self.evaluator.evaluate(source, {"n": n} | config).record)
            if records[1:] and records[0].status not in VERDICTS:  # a larger tile is no easier
                break
        return [[str(c), r.status, r.message or ""] for c, r in zip(configs, records)]


def kernels_of(folder: Path, names: list[str], measurer: Measurer, again: bool) -> list[Kernel]:
    """Results are kept by the case's text, so only what changed is measured anew."""
    cases: dict[str, Path] = {}
    for case in measurer.cases:
        text = case.read_text()
        name = re.findall(r"A launch of\s+(\w+)", text)[0]
        definition = re.search(rf"(?s)\ndef {name}\(.*?\n\n\n|\nfrom \S+ import {name}\b", text)
        if not names or case.parent.name in names:
            cases.setdefault(definition[0] if definition else name, case)

    def measured(case: Path) -> Kernel:
        configs, has_tile = configurations(case)
        code, target = case.read_text().split('"""', 2)[2], measurer.evaluator.target.name
        checksum = hashlib.sha256(f"{code}{configs}{target}".encode()).hexdigest()[:16]
        kept = folder.parent / "results" / f"{checksum}.json"
        results = json.loads(kept.read_text()) if kept.exists() else []
        if not results or (again and any(status != "pass" for _, status, _ in results)):
            results = measurer.measure(case, configs)
            kept.parent.mkdir(exist_ok=True)
            kept.write_text(json.dumps(results))
        kernel = Kernel(f"{case.parent.name}/{case.name}", has_tile, results)
        for config, status, message in (each for each in results if each[1] != "pass"):
            print(f"{kernel.name}: {status} at {config}: {message[-400:]}", file=sys.stderr)
        if has_tile and len(configs) == 1:
            print(f"{kernel.name}: its tile is fixed", file=sys.stderr)
        return kernel

    with ThreadPoolExecutor(measurer.evaluator.jobs) as threads:
        return list(threads.map(measured, cases.values()))


def row(title: str, kernels: list[Kernel], stopped: int) -> str:
    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(1, len(flags)):.0%})"

    verdicts = share([kernel.has_verdict for kernel in kernels])
    moving = share([kernel.moves for kernel in kernels if kernel.has_tile])
    wrong = sum(kernel.is_wrong for kernel in kernels)
    return f"| {title} | {stopped} | {verdicts} | {wrong} | {moving} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flaggems", type=Path, help="a checkout of FlagGems")
    parser.add_argument("intel", type=Path, help="a checkout of intel-xpu-backend-for-triton")
    parser.add_argument("--out", type=Path, default=Path("reach"), help="for cases and results")
    parser.add_argument("--library", choices=LIBRARIES, nargs="+", default=LIBRARIES)
    parser.add_argument("--only", nargs="+", default=[], metavar="OPERATOR")
    parser.add_argument("--no-capture", action="store_true", help="keep the cases of the last run")
    parser.add_argument("--again", action="store_true", help="measure anew what did not pass")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for a configuration")
    parser.add_argument("--target", default="intel-cpu")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    target = catalog.resolve(options.target)
    paths = filter(None, [target.overlay, os.environ.get("PYTHONPATH")])
    intel_triton = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    rows, everything, all_stopped = [], [], 0
    for library in options.library:
        folder = options.out.absolute() / library
        if not options.no_capture:
            checkout = options.flaggems if library == "flaggems" else options.intel
            script = Path(__file__).with_name("reach_operators.py")
            command = [sys.executable, script, library, checkout.absolute(), folder, *options.only]
            subprocess.run(command, env=intel_triton, stdout=subprocess.DEVNULL, check=True)
        errors = sorted(folder.glob("*/error.txt"))
        stopped = [each for each in errors if not options.only or each.parent.name in options.only]
        for error in stopped:
            print(f"{error.parent.name} stopped: {error.read_text()[:400]}", file=sys.stderr)
        measurer = Measurer(folder, target, options.timeout, options.jobs)
        with measurer.evaluator:
            kernels = kernels_of(folder, options.only, measurer, options.again)
        rows.append(row(library, kernels, len(stopped)))
        everything += kernels
        all_stopped += len(stopped)
    print("| Code | Calls that stopped | Kernels with a verdict | `wrong` | Can move a tile |")
    print("|---|---|---|---|---|", *rows, row("all", everything, all_stopped), sep="\n")


if __name__ == "__main__":
    main()
