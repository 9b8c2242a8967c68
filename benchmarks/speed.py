"""xnb beside its baselines, in one run. Each side starts with an empty kernel cache.

python benchmarks/speed.py [ROW...]     the rows are the keys of ROWS

Some rows run the released xnb too. It is taken from git, or from the folder in XNB_RELEASED.
"""

import contextlib
import functools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS, timed

import xnb
from xnb import probes
from xnb.engine.pool import machine, recipe
from xnb.engine.pool.warm import KEEPER
from xnb.targets import catalog

HERE = Path(__file__).resolve().parent
RELEASE = "2c07794"
CORES = machine.default_jobs()


def cold(work):
    """Seconds, and the result, with no compiled kernel and no process from an earlier call."""
    KEEPER.shut_down()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        return timed(work)


def plain_loop(case, target, configs):
    """One process. On a GPU-free target it borrows xnb's stand-in driver, and nothing else."""
    live = target.abilities.on_device
    command = [sys.executable] if live else recipe.script_command(target)
    command += [HERE / "plain_loop.py", case, "cuda" if live else "cpu", json.dumps(configs)]
    # With a worker's environment, it too has cached bytecode where the machine has none.
    return subprocess.run(
        command, env=recipe.environment(target, {}), capture_output=True, check=live
    )


def warm_up(case, target):
    """So that the side that goes first does not pay for reading the toolchain from the disk."""
    axes = {name: values[:1] for name, values in runpy.run_path(str(case))["SPACE"].items()}
    cold(lambda: xnb.sweep(case, axes, target=target))


def report(work, baseline_s, xnb_s, sweep):
    counts = sweep.df.status.value_counts().to_dict()
    ratio = baseline_s / xnb_s
    print(f"{work}: baseline {baseline_s:.2f} s, xnb {xnb_s:.2f} s, {ratio:.1f}x; {counts}")


def report_compile_bound(seconds, sweep):
    ideal = sweep.df.compile_s.sum() / CORES
    print(f"  compile time / {CORES} cores = {ideal:.1f} s; xnb took {seconds / ideal:.2f}x that")


def gpu():
    case = HERE / "cases" / "matmul.py"
    warm_up(case, "cuda")
    seconds, sweep = cold(lambda: xnb.sweep(case, target="cuda"))
    configs = [record.config for record in sweep.records]
    baseline, _ = cold(lambda: plain_loop(case, catalog.resolve("cuda"), configs))
    report(f"256 cold cells on {sweep.run.header['environment']['gpu']}", baseline, seconds, sweep)
    report_compile_bound(seconds, sweep)


def against_fresh_processes(work, axes):
    case, target = HERE / "cases" / "scale.py", catalog.resolve("intel-cpu")
    warm_up(case, "intel-cpu")
    seconds, sweep = cold(lambda: xnb.sweep(case, axes, target="intel-cpu"))
    baseline, _ = cold(lambda: [plain_loop(case, target, [r.config]) for r in sweep.records])
    report(work, baseline, seconds, sweep)


def cold_cells():
    against_fresh_processes("64 cold cells on intel-cpu", {})


def crashes():
    against_fresh_processes("32 cells, 1 in 4 crashing", {"CRASH": [True], "num_warps": [2, 4]})


def edge():
    """The serial grid would take hours, so it is stopped at seven times xnb's time."""
    axes = {"TILE": xnb.pow2(8, 17), "num_warps": xnb.pow2(0, 5)}
    seconds, sweep = cold(lambda: probes.register_spill("intel-bmg", axes=axes, search="boundary"))
    print(f"The edge of fault A, from {len(sweep)} cells in {seconds:.0f} s: {sweep.verdict}")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "serial.jsonl")
        command = [sys.executable, "-m", "xnb", "probe", "register-spill", "--target=intel-bmg"]
        command += [f"--axis={name}={values}" for name, values in axes.items()]
        command += ["--jobs=1", "--timeout=36000", f"--out={out}"]

        def serial():
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(command, timeout=7 * seconds, capture_output=True, check=True)

        baseline, _ = cold(serial)
        left = xnb.load(out).run.unmeasured
    report(
        f"  against the full grid, with {left} of its cells still to do", baseline, seconds, sweep
    )


def compile_bound():
    axes = {"TILE": xnb.pow2(11, 14), "num_warps": [4, 8], "dtype": ["float32", "float16"]}
    seconds, sweep = cold(lambda: probes.register_spill("intel-bmg", axes=axes))
    print(f"{len(sweep)} cells on intel-bmg: {seconds:.1f} s")
    report_compile_bound(seconds, sweep)


def overhead():
    case, axes = HERE / "cases" / "hostile.py", {"n": range(0, 4000, 2)}  # these all pass
    with tempfile.TemporaryDirectory() as folder:
        options = {"target": "interpreter", "out": Path(folder, "out.jsonl"), "jobs": 1}
        xnb.sweep(case, {"n": [0]}, target="interpreter")  # imports torch
        start_up, _ = timed(lambda: xnb.sweep(case, {"n": [0]}, **options))
        seconds, sweep = timed(lambda: xnb.sweep(case, axes, **options))
        print(f"xnb's own cost: {1000 * (seconds - start_up) / len(sweep):.1f} ms for a cell")
        reruns = [timed(lambda: xnb.sweep(case, axes, **options))[0] for _ in range(5)]
        print(f"Rerunning those {len(sweep)} finished cells: {statistics.median(reruns):.2f} s")
        command = [sys.executable, "-m", "xnb", "sweep", str(case), "--target", "interpreter"]
        command += ["--axis", "n=0,2,4", "--out", str(options["out"])]
        shell, _ = timed(lambda: subprocess.run(command, capture_output=True, check=True))
        print(f"Rerunning from a shell, Python's start included: {shell:.2f} s")


def beside_the_release(workload):
    with tempfile.TemporaryDirectory() as folder:
        released = os.environ.get("XNB_RELEASED")
        if not released:
            released = tempfile.mkdtemp(dir=folder)
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parent)
            subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        for name, root in ((RELEASE, Path(released).resolve()), ("this", HERE.parent)):
            path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
            command = [sys.executable, HERE / "workloads.py", workload]
            said = subprocess.check_output(
                command, cwd=folder, env=os.environ | {"PYTHONPATH": path}
            )
            figures = ", ".join(f"{k} {value:.2f}" for k, value in json.loads(said).items())
            print(f"{workload}, {name}: {figures}", flush=True)


ROWS = {row.__name__: row for row in (cold_cells, crashes, compile_bound, overhead, edge, gpu)}
ROWS |= {name: functools.partial(beside_the_release, name) for name in WORKLOADS}

if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in ROWS if not name.startswith("gpu")]:
        ROWS[name]()
