"""Generated kernels a second: `python benchmarks/hunting.py [TARGET [KERNELS]]`.

Beside a plain loop, which checks nothing, and the compile time divided by the cores. Kernels that
scan or sort are left out on both sides, since Intel's CPU runtime would kill the loop.
"""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from speed import CORES, cold, plain_loop

from xnb.engine.options import Options
from xnb.hunting import case_text
from xnb.hunting.program import INPUT_LENGTH
from xnb.hunting.screen import Plan, run_all
from xnb.targets import catalog

PLAN = Plan(seed=0, added=(), options=Options())


def kernels(count):
    every = ((number, PLAN.kernel(number)) for number in itertools.count())
    risky = {"scan", "sort"}
    safe = ((n, p) for n, p in every if risky.isdisjoint(s.operation.family for s in p.parts))
    return dict(itertools.islice(safe, count))


def with_xnb(target, count):
    with PLAN.evaluator(target) as evaluator:
        return [record for _, record in run_all(evaluator, kernels(count), PLAN.clock(3600))]


def with_loop(target, count):
    programs = kernels(count)
    cells = [config | {"kernel": n} for n, each in programs.items() for config in each.configs]
    shown = ("M", "N", "kernel")
    configs = [c | {"n": INPUT_LENGTH, "inputs": {name: c[name] for name in shown}} for c in cells]
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder, "generated.py")
        case.write_text(case_text.batch(programs))
        plain_loop(case, target, configs)


def main(name="intel-cpu", count=100):
    target, count = catalog.resolve(name), int(count)
    cold(lambda: with_xnb(target, 1))  # so that neither side pays for a cold disk
    seconds, records = cold(lambda: with_xnb(target, count))
    floor = sum(record.metrics.get("compile_s", 0) for record in records) / CORES
    print(f"{count} kernels on {CORES} cores: {dict(Counter(r.status for r in records))}")
    print(f"xnb: {count / seconds:.2f} kernels/s ({seconds:.1f} s)")
    print(f"compile time / cores: {count / floor:.2f} kernels/s ({floor:.1f} s)", flush=True)
    loop, _ = cold(lambda: with_loop(target, count))
    print(f"plain loop: {count / loop:.2f} kernels/s ({loop:.1f} s)")


if __name__ == "__main__":
    main(*sys.argv[1:])
