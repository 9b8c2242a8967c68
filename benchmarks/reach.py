"""How much of others' code capture reaches: how many kernels get a verdict, and can move a tile.

Each distinct kernel runs on intel-cpu as captured, then with its tiles a step down and a step up.
"""

import argparse
import ast
import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xnb
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.model.axes import Config
from xnb.targets import catalog
from xnb.targets.target import Target

LIBRARIES = ("flaggems", "liger", "tutorials")
VERDICTS = {"pass", "wrong"}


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


def setting(text: str, name: str, default: Any) -> Any:
    for node in ast.parse(text).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return node.value
    return ast.parse(repr(default), mode="eval").body


def configurations(text: str) -> tuple[list[Config], bool]:
    """The captured one first. Also whether the kernel has a tile."""
    space, limits, tuned = (
        ast.literal_eval(setting(text, name, empty))
        for name, empty in (("SPACE", {}), ("LIMITS", {}), ("AUTOTUNE_CONFIGS", []))
    )
    constants = setting(text, "CAPTURED", {})
    numbers = {
        key.value: value.value
        for key, value in zip(constants.keys, constants.values)
        if isinstance(value, ast.Constant)
    }
    offered = {name: [each[name] for each in tuned] for name in (tuned or [{}])[0]} | space
    tiles = [name for name in offered | limits if not name.startswith(("num_", "GROUP"))]
    captured = {name: numbers[name] for name in [*tiles, "num_warps"]}
    configs = [captured]
    for sign in (-1, 1):
        moved = {
            name: min(others, key=lambda value: sign * value)
            for name in tiles
            if (others := [v for v in offered.get(name, ()) if sign * v > sign * captured[name]])
        }
        configs += [captured | moved] * bool(moved)
    return configs, bool(tiles)


def measure(case: Path, configs: list[Config], target: Target) -> list[list[str]]:
    source, text = xnb.Case.from_file(case).read(), case.read_text()
    size = {"n": ast.literal_eval(setting(text, "SIZES", []))[0]}
    try:
        with Evaluator(target, Options(timeout=120, jobs=1)) as evaluator:
            records = [evaluator.evaluate(source, size | config).record for config in configs]
    except xnb.XnbError as error:
        return [[str(configs[0]), "not loaded", str(error)]]
    return [[str(c), r.status, r.message or ""] for c, r in zip(configs, records)]


def kernels_of(folder: Path, names: list[str], target: Target, again: bool) -> list[Kernel]:
    """Results are kept by the case's text, so only what changed is measured anew."""
    kernels: dict[str, Kernel] = {}
    for case in sorted(folder.glob("*/*.py")):
        text = case.read_text()
        name = re.findall(r"A launch of\s+(\w+)", text)[0]
        definition = re.search(rf"(?s)\ndef {name}\(.*?\n\n\n|\nfrom \S+ import {name}\b", text)
        identity = definition[0] if definition else name
        if identity in kernels or (names and case.parent.name not in names):
            continue
        configs, has_tile = configurations(text)
        digest = hashlib.sha256(f"{text}{configs}".encode()).hexdigest()[:16]
        kept = folder.parent / "results" / f"{digest}.json"
        results = json.loads(kept.read_text()) if kept.exists() else []
        if not results or (again and any(status != "pass" for _, status, _ in results)):
            results = measure(case, configs, target)
            kept.parent.mkdir(exist_ok=True)
            kept.write_text(json.dumps(results))
        kernels[identity] = kernel = Kernel(f"{case.parent.name}/{case.name}", has_tile, results)
        for config, status, message in (each for each in results if each[1] != "pass"):
            print(f"{kernel.name}: {status} at {config}: {message[-400:]}", file=sys.stderr)
        if has_tile and len(configs) == 1:
            print(f"{kernel.name}: its tile is fixed", file=sys.stderr)
    return list(kernels.values())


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
    options = parser.parse_args()
    target = catalog.resolve("intel-cpu")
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
        kernels = kernels_of(folder, options.only, target, options.again)
        rows.append(row(library, kernels, len(stopped)))
        everything += kernels
        all_stopped += len(stopped)
    print("| Code | Calls that stopped | Kernels with a verdict | `wrong` | Can move a tile |")
    print("|---|---|---|---|---|", *rows, row("all", everything, all_stopped), sep="\n")


if __name__ == "__main__":
    main()
