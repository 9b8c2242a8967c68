"""Generated kernels a second: `python benchmarks/hunting.py [TARGET [KERNELS]]`.

Beside a plain loop, which checks nothing, and the compile time divided by the cores. Both sides leave
out the kernels that the target refuses, or that would kill the loop. On Intel's CPU runtime many
that scan or sort do, so none of those is tried.
"""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from speed import CORES, cold, plain_loop

from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.hunting import case_text
from xnb.hunting.program import INPUT_LENGTH
from xnb.hunting.screen import HuntPlan, run_all
from xnb.hunting.steps import DEFAULT_TIMEOUT_S
from xnb.targets import catalog

PLAN = HuntPlan(seed=0, added=(), options=Options(DEFAULT_TIMEOUT_S))


def kernels(count):
    every = ((number, PLAN.kernel(number)) for number in itertools.count())
    risky = {"scan", "sort"}
    safe = (n for n, p in every if risky.isdisjoint(s.operation.family for s in p.parts))
    return list(itertools.islice(safe, count))


def with_xnb(evaluator, numbers):
    programs = {number: PLAN.kernel(number) for number in numbers}
    with evaluator:
        return list(run_all(evaluator, programs, PLAN.clock(3600)))


def with_loop(target, numbers):
    programs = {number: PLAN.kernel(number) for number in numbers}
    cells = [config | {"kernel": n} for n, each in programs.items() for config in each.configs]
    shown = ("M", "N", "kernel")
    configs = [c | {"n": INPUT_LENGTH, "inputs": {name: c[name] for name in shown}} for c in cells]
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder, "generated.py")
        case.write_text(case_text.batch(programs))
        plain_loop(case, target, configs).check_returncode()  # an early end would look fast


def main(name="intel-cpu", count=50):
    target, numbers = catalog.resolve(name), kernels(int(count))
    # As the loop runs them, with no emulator. This also warms the disk for both sides.
    _, first = cold(lambda: with_xnb(Evaluator(target, PLAN.options, many_sources=True), numbers))
    refused = {number for number, record in first if not (record.good or record.status == "wrong")}
    taken = [number for number in numbers if number not in refused]
    seconds, tried = cold(lambda: with_xnb(PLAN.evaluator(target), taken))
    count, records = len(taken), [record for _, record in tried]
    floor = sum(record.metrics.get("compile_s", 0) for record in records) / CORES
    print(f"{count} kernels on {CORES} cores: {dict(Counter(r.status for r in records))}")
    print(f"xnb: {count / seconds:.2f} kernels/s ({seconds:.1f} s)")
    print(f"compile time / cores: {count / floor:.2f} kernels/s ({floor:.1f} s)", flush=True)
    loop, _ = cold(lambda: with_loop(target, taken))
    print(f"plain loop: {count / loop:.2f} kernels/s ({loop:.1f} s)")


if __name__ == "__main__":
    main(*sys.argv[1:])
