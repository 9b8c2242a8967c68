"""Search for workarounds: `python benchmarks/workarounds.py TARGET [CASE.py | HUNT_FOLDER ...]`.

Each case is swept over its own grid, with an empty kernel cache. The time is that of `workaround`,
which includes the diagnosis. With no files, it takes the faults of the recorded hunt on that target.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import xnb

HUNTS = Path(__file__).parents[1] / "data" / "hunts"


def cases_in(path: Path) -> list[Path]:
    return [Path(each.case) for each in xnb.Hunt(path).findings] if path.is_dir() else [path]


def outcome(sweep: xnb.Sweep) -> str:
    stored = sweep.run.workaround
    if not stored["found"]:
        return f"no patch after {len(stored['tried'])} changes. {stored['note']}"
    return "; ".join(change["what"] for change in stored["found"][0]["changes"])


def main(target: str, *paths: str) -> None:
    print("| Case | Failures | Time | Like | Patch |\n|---|---|---|---|---|")
    for case in (case for path in paths or [HUNTS / target] for case in cases_in(Path(path))):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITON_CACHE_DIR"] = folder
            sweep = xnb.sweep(case, target=target, progress=False)
            began = time.monotonic()
            sweep.workaround(progress=False)
            seconds = time.monotonic() - began
        name = case.parent.name if case.stem == "case" else case.stem
        failures = f"{sum(each.count for each in sweep.findings)} of {len(sweep)}"
        like = ", ".join(sorted({each.known for each in sweep.findings if each.known}))
        print(f"| {name} | {failures} | {seconds:.0f} s | {like} | {outcome(sweep)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
