"""Shrinking a kernel, beside C-Vise on its repro.py: `python benchmarks/shrinking.py [CASE.py]`.

Both have all cores and an empty kernel cache. C-Vise is stopped when its kernel is as small as
xnb's, or after ten times xnb's time. It needs Debian's package cvise.
"""

import ast
import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import xnb
from xnb.engine.pool.machine import cores
from xnb.engine.pool.recipe import environment, script_command
from xnb.pysource.trees import count_statements
from xnb.targets import catalog

BURIED = Path(__file__).parents[1] / "tests" / "cases" / "buried_miscompile.py"
TARGET, FACTOR = "intel-cpu", 10


def with_cvise(script: Path, goal: int, seconds: float) -> tuple[int, float]:
    """Its test is the one that a user would write: still wrong, and the good configuration right."""
    target = catalog.resolve(TARGET)
    run = f"{shlex.join(script_command(target))} {script.name} --child --device cpu"
    test = script.with_name("interesting.sh")
    test.write_text(
        "#!/bin/sh\n"
        f"{shlex.quote(sys.executable)} -m py_compile {script.name} || exit 1\n"
        f"{run} 2>&1 | grep -q 'Mismatched elements' && {run} --passing\n"
    )
    test.chmod(0o755)
    began = time.monotonic()
    command = ["cvise", "--not-c", "--tidy", "--n", str(cores()), test.name, script.name]
    reducer = psutil.Popen(
        command, cwd=script.parent, env=environment(target, {}), stdin=subprocess.DEVNULL
    )
    left, reached = count_statements(ast.parse(script.read_text())), 0.0
    while left > goal and time.monotonic() - began < seconds and reducer.poll() is None:
        time.sleep(1)
        with contextlib.suppress(SyntaxError):  # it is being written
            now = count_statements(ast.parse(script.read_text())) or left
            if now < left:
                left, reached = now, time.monotonic() - began
                print(f"C-Vise: {left} statements after {reached:.0f} s", flush=True)
    for process in [*reducer.children(recursive=True), reducer] if reducer.poll() is None else []:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return left, time.monotonic() - began


def main(case: str | Path = BURIED) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = str(Path(folder, "kernels"))
        sweep = xnb.sweep(case, target=TARGET, progress=False).diagnose(progress=False)
        sweep.export(Path(folder, "issue"), run_repro=False)
        began = time.monotonic()
        sweep.isolate(triton=[], progress=False)
        whole = time.monotonic() - began
        ours = next(iter(sweep.run.isolations.values()))["shrinking"]
        print(
            f"xnb: from {ours['statements_before']} statements to {ours['statements_after']} in "
            f"{ours['seconds']:.0f} s, with {ours['candidates']} candidates; with the passes, {whole:.0f} s",
            flush=True,
        )
        left, seconds = with_cvise(
            Path(folder, "issue", "repro.py"), ours["statements_after"], FACTOR * ours["seconds"]
        )
        print(
            f"C-Vise: {left} statements at {seconds:.0f} s: {seconds / ours['seconds']:.1f} times"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
