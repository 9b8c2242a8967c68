"""Status, rule and blame of cases, as a table: `python benchmarks/blame.py TARGET [CASE.py...]`.

With no file it takes the tests' look-alikes, and exits 1 if one of them gets the wrong blame.
"""

import runpy
import sys
from pathlib import Path

import xnb

LOOK_ALIKES = Path(__file__).parents[1] / "tests" / "cases" / "look_alikes.py"


def rows(name: str, case: Path, target: str, axes: dict[str, str]) -> set[str]:
    sweep = xnb.sweep(case, axes, target=target, timeout=20, progress=False).diagnose()
    for finding in sweep.findings():
        status = f"{finding.status}, {finding.count} of {len(sweep)}"
        print(f"| {name} | {status} | {finding.rule or 'none'} | {finding.blame} |")
        print(f"{name}: {finding.text}", file=sys.stderr)
    if not sweep.failed:
        print(f"| {name} | {', '.join(sorted({r.status for r in sweep.records}))} | | |")
    return {finding.blame for finding in sweep.findings()}


def main(target: str, *files: str) -> int:
    print("| Case | Status | Rule | Blame |\n|---|---|---|---|")
    for file in map(Path, files):
        rows(file.stem, file, target, {})
    culprits = {} if files else runpy.run_path(str(LOOK_ALIKES))["CULPRITS"]
    missed = [
        kind
        for kind, blame in culprits.items()
        if rows(kind, LOOK_ALIKES, target, {"kind": kind}) - {blame}
    ]
    if missed:
        print(f"Wrong blame: {', '.join(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
