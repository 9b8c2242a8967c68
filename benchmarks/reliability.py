"""The long checks. The tests hold short forms of the first two.

python benchmarks/reliability.py [soak] [kills] [scaling]
"""

import collections
import json
import random
import runpy
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import psutil

import xnb
from xnb.engine.pool import reaper
from xnb.model.axes import grid, key_of
from xnb.model.records import Record
from xnb.store import journal
from xnb.store.lines import lines_of

HOSTILE = Path(__file__).parent / "cases" / "hostile.py"


def start(out, cells):
    script = f"import xnb; xnb.sweep({str(HOSTILE)!r}, {{'n': range({cells})}}, target='interpreter', timeout=1, out={str(out)!r})"
    return psutil.Popen([sys.executable, "-c", script])


def cell_lines(out):
    lines = out.read_text().split("\n")[:-1] if out.exists() else []
    return [line for line in lines if line.startswith('{"kind":"cell"')]


def check(out, cells):
    expected = runpy.run_path(str(HOSTILE))["expected"]
    records = [json.loads(line) for line in cell_lines(out)]
    assert sorted(r["config"]["n"] for r in records) == list(range(cells)), "lost or doubled"
    odd = [r for r in records if r["status"] != expected(r["config"]["n"])]
    assert not odd, odd[:3]
    assert not reaper.tagged(), "processes are left"
    return dict(collections.Counter(record["status"] for record in records))


def soak(folder):
    out, began = folder / "soak.jsonl", time.monotonic()
    parent, sizes = start(out, 10_000), []
    while parent.poll() is None:
        sizes.append(parent.memory_info().rss >> 20)
        time.sleep(1)
    marks = [sizes[len(sizes) * percent // 100] for percent in (10, 50, 90)]
    print(f"soak: {check(out, 10_000)} in {time.monotonic() - began:.0f} s")
    print(f"  the parent's MiB at 10%, 50% and 90% of the time: {marks}")
    tracemalloc.start()
    loaded = xnb.load(out)
    print(
        f"  its {len(loaded):,} records alone take {tracemalloc.get_traced_memory()[0] >> 20} MiB"
    )
    tracemalloc.stop()


def kills(folder):
    out, chance, cells = folder / "kills.jsonl", random.Random(0), 6000
    for _ in range(50):
        before, parent = cell_lines(out), start(out, cells)
        time.sleep(chance.uniform(0.2, 4))
        assert parent.poll() is None, "it finished before it was killed"
        parent.kill()
        parent.wait()
        deadline = time.monotonic() + 5
        while reaper.tagged() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not reaper.tagged(), "a worker outlived its parent"
        assert cell_lines(out)[: len(before)] == before, "a finished record changed"
    done = len(cell_lines(out))
    start(out, cells).wait()
    print(f"kills: 50, over the first {done} cells; then {check(out, cells)}")


def scaling(folder):
    template = xnb.sweep(HOSTILE, {"n": [0]}, target="interpreter").run
    for sizes in (100, 1000):
        axes = {"BLOCK": xnb.pow2(4, 23), "num_warps": xnb.pow2(0, 4), "n": list(range(sizes))}
        header = template.header | {"axes": list(axes)}
        run = type(template)(header, [axes])
        for config in grid(axes):
            fails = config["BLOCK"] / config["num_warps"] > 4096
            run.cells[key_of(config)] = Record(config, "wrong" if fails else "pass")
        file = folder / f"{sizes}.jsonl"
        file.write_text(journal.dump(*lines_of(run)))
        sweep, seconds = None, {}
        for name in ("load", "findings", "plot", "export"):
            began = time.perf_counter()
            if name == "load":
                sweep = xnb.load(file)
            elif name == "findings":
                assert sweep.findings()[0].rule == "BLOCK / num_warps > 4096"
            elif name == "plot":
                sweep.plot().png()
            else:
                sweep.export(folder / "export", run_repro=False)
            seconds[name] = round(time.perf_counter() - began, 2)
        print(f"scaling: {len(sweep):,} records, seconds: {seconds}")


if __name__ == "__main__":
    for part in (soak, kills, scaling):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
