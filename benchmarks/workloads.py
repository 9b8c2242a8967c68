"""Work that speed.py times on this xnb and on the released one, so it uses public names only.

python workloads.py NAME     prints the figures as JSON, for the xnb on PYTHONPATH
"""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import xnb
from xnb.files import bundled

HERE = Path(__file__).resolve().parent
RUNS = 3


def timed(work, *args, **options):
    """Seconds, and the result."""
    start = time.perf_counter()
    result = work(*args, **options)
    return time.perf_counter() - start, result


def empty_the_kernel_cache():
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())


def edit():
    page = (HERE.parent / "docs" / "write-a-case.md").read_text()
    source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]

    def investigate(factor):
        Path("case.py").write_text(source.replace("2 *", f"{factor} *"))
        sweep = xnb.sweep("case.py", target="intel-cpu").diagnose()
        assert [finding.blame for finding in sweep.findings()] == ["kernel"]

    first, *edited = (timed(investigate, factor)[0] for factor in range(2, 3 + RUNS))
    return {"first_s": first, "after_an_edit_s": statistics.median(edited)}


def sum_lanes():
    axes = {"BLOCK": 1024, "num_warps": 4, "n": 25_000_000}
    xnb.probes.sum_lanes("intel-cpu", axes=axes)
    xnb.probes.sum_lanes("interpreter", axes=axes | {"n": 1024})
    calls = [timed(xnb.probes.sum_lanes, "intel-cpu", axes=axes) for _ in range(RUNS)]
    interpreter_s, interpreted = timed(xnb.probes.sum_lanes, "interpreter", axes=axes)
    assert {sweep.cell().status for _, sweep in calls} == {interpreted.cell().status} == {"pass"}
    seconds = statistics.median(seconds for seconds, _ in calls)
    return {"call_s": seconds, "interpreter_s": interpreter_s, "ratio": interpreter_s / seconds}


def combiners():
    case = HERE / "cases" / "combiners.py"
    sweep = xnb.sweep(case, target="interpreter", jobs=1, timeout=3600)
    assert {record.status for record in sweep.records} == {"pass"}
    return {f"{record.config['kind']}_ms": record.metrics["run_ms"] for record in sweep.records}


def later_sweeps_on_a_gpu(make_cold):
    case, cores = Path("matmul.py"), len(os.sched_getaffinity(0))
    case.write_text((HERE / "cases" / "matmul.py").read_text())
    xnb.sweep(case, {"M": 16, "N": 16, "K": 16, "num_warps": 4, "num_stages": 2}, target="cuda")
    runs = []
    for _ in range(RUNS):
        make_cold(case)
        seconds, sweep = timed(xnb.sweep, case, target="cuda")
        assert len(sweep) == 256 and not sweep.failed
        ideal = sweep.df.compile_s.sum() / cores
        runs.append({"sweep_s": seconds, "compile_s_over_cores": ideal, "ratio": seconds / ideal})
    return sorted(runs, key=lambda run: run["ratio"])[RUNS // 2]


def gpu_emptied():
    """Triton then builds its own C helpers again too."""
    return later_sweeps_on_a_gpu(lambda case: empty_the_kernel_cache())


def gpu_edited():
    """Any edit makes every kernel compile anew."""
    return later_sweeps_on_a_gpu(lambda case: case.write_text(case.read_text() + "# edited\n"))


@contextlib.contextmanager
def peak_memory():
    """Of this process and all below it, with shared pages counted in each that maps them."""
    peak, done = {"bytes": 0}, threading.Event()

    def sample():
        while not done.wait(0.02):
            with contextlib.suppress(psutil.Error):
                tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
                peak["bytes"] = max(peak["bytes"], sum(each.memory_info().rss for each in tree))

    threading.Thread(target=sample, daemon=True).start()
    yield peak
    done.set()


def large_output():
    def cell(**axes):
        case = HERE / "cases" / "large_output.py"
        return xnb.sweep(case, axes, target="intel-cpu", jobs=1).cell()

    cell(n=4096)  # compiles
    figures = {}
    for name, right_lanes in (("right", 4096), ("quarter_wrong", 3072), ("all_wrong", 0)):
        records = [cell(right_lanes=right_lanes) for _ in range(RUNS)]
        assert records[0].status == ("pass" if name == "right" else "wrong")
        figures[f"{name}_s"] = statistics.median(record.metrics["cell_s"] for record in records)
        with peak_memory() as peak:  # apart, since sampling takes time
            cell(right_lanes=right_lanes)
        figures[f"{name}_gb"] = peak["bytes"] / 1e9
    return figures


def demo():
    notebook = bundled("notebooks") / "register_spill.ipynb"
    command = [sys.executable, "-m", "papermill", notebook, "done.ipynb", "-p", "out", "demo"]
    seconds, _ = timed(subprocess.run, command, check=True, capture_output=True)
    assert xnb.load("demo/results.jsonl").faults()[0].state == "present"
    return {"seconds": seconds}


WORKLOADS = {
    each.__name__: each
    for each in (edit, sum_lanes, combiners, large_output, demo, gpu_emptied, gpu_edited)
}

if __name__ == "__main__":
    assert Path(xnb.__file__).parents[1] == Path(os.environ["PYTHONPATH"].split(os.pathsep)[0])
    empty_the_kernel_cache()
    print(json.dumps(WORKLOADS[sys.argv[1]]()))
