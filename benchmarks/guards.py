"""What guards cost, and tilelens' sanitizer on the same kernels.

python benchmarks/guards.py TARGET     intel-cpu or cuda
python benchmarks/guards.py tilelens   needs `pip install tilelens`
"""

import os
import runpy
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from workloads import peak_memory, timed

import xnb
from xnb.model.axes import grid
from xnb.targets import releases

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent / "tests" / "cases"
RUNS = 5
# xnb has no switch for this. With no room for copies, every tensor stays where it is.
WITHOUT = '\nimport sys\nsys.modules["xnb.worker.guards"].MAX_COPIED_BYTES = -1\n'
SANITIZER = """
import runpy, sys, time, tilelens, triton
plain = triton.jit
triton.jit = lambda function: tilelens.trace("sanitizer")(plain(function))
case, config = runpy.run_path(sys.argv[1]), eval(sys.argv[2])
inputs, start = case["make_inputs"](config.pop("n"), "cpu"), time.perf_counter()
try:
    case["launch"](inputs, **config)
finally:
    print("seconds", time.perf_counter() - start)
"""


def cost(name: str, case: Path, target: str, axes: dict[str, object], is_cold: bool) -> None:
    """The two sides take turns, so that a change in the machine's speed hits both."""
    with tempfile.TemporaryDirectory() as folder:
        sides = {"guards": Path(folder, "guarded.py"), "none": Path(folder, "unguarded.py")}
        seconds: dict[str, list[float]] = {side: [] for side in sides}
        peaks = {}
        for run in range(1 + RUNS):
            for side, file in sides.items():
                edit = f"# run {run}\n" if is_cold else ""  # any edit compiles every kernel anew
                file.write_text(case.read_text() + (WITHOUT if side == "none" else "") + edit)
                took, sweep = timed(xnb.sweep, file, axes, target=target, progress=False)
                assert not sweep.failed and ("unguarded_tensors" in sweep.df) == (side == "none")
                seconds[side] += [took] if run else []
        for side, file in sides.items():
            with peak_memory() as peak:  # apart, since sampling takes time
                xnb.sweep(file, axes, target=target, progress=False)
            peaks[side] = peak["bytes"] / 1e9
    with_them, without = (statistics.median(each) for each in seconds.values())
    print(
        f"{name}: {with_them:.2f} s against {without:.2f} s, {with_them / without - 1:+.0%}; "
        f"host memory {peaks['guards']:.2f} GB against {peaks['none']:.2f} GB",
        flush=True,
    )


def beside_tilelens() -> None:
    """tilelens 3.1.1 raises a TypeError on Triton 3.9, so both sides get Triton 3.6."""
    triton = releases.install("3.6.0", releases.UPSTREAM, sysconfig.get_python_version())
    paths = os.pathsep.join([str(triton.folder), *sys.path])
    tiles = {"M": 64, "N": 64, "K": 64, "num_warps": 4, "num_stages": 2}
    for case, config in (
        (TESTS / "stray_store.py", {"BLOCK": 64, "num_warps": 4, "n": 1000}),
        (TESTS / "stray_load.py", {"BLOCK": 64, "num_warps": 4, "n": 1000}),
        (TESTS / "stray_store.py", {"BLOCK": 1024, "num_warps": 4, "n": 1_000_000}),
        (HERE / "cases" / "matmul.py", tiles | {"n": 512}),
    ):
        command = [sys.executable, "-c", SANITIZER, case, repr(config)]
        env = os.environ | {"PYTHONPATH": paths}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        is_found = "ILLEGAL MEMORY ACCESS" in done.stdout
        assert is_found or done.returncode == 0, done.stderr
        seconds = float(done.stdout.rpartition("seconds")[2])
        for _ in range(2):  # the first starts a worker
            sweep = xnb.sweep(case, config, target="interpreter", triton="3.6.0", progress=False)
        print(
            f"{case.stem}, n={config['n']}: tilelens {'finds it' if is_found else 'is quiet'} in "
            f"{seconds:.2f} s; xnb says {sweep.cell().cause or sweep.cell().status} in "
            f"{sweep.cell().metrics['cell_s']:.2f} s",
            flush=True,
        )


def main(target: str) -> None:
    if target == "tilelens":
        return beside_tilelens()
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
    case = HERE / "cases" / ("matmul.py" if target == "cuda" else "scale.py")
    count = len(list(grid(runpy.run_path(str(case))["SPACE"])))
    cost(f"{count} cold configurations", case, target, {}, is_cold=True)
    cost("the same, compiled already", case, target, {}, is_cold=False)
    large = HERE / "cases" / "large_output.py"
    cost("two tensors of 400 MB", large, target, {"right_lanes": 4096}, is_cold=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
