"""What it costs to sweep code as it is, each beside its baseline.

python benchmarks/own_code.py script TARGET        a script, against the same as a case
python benchmarks/own_code.py tests PYTEST_ARGS    tests on a GPU, against plain pytest
python benchmarks/own_code.py line                 the first wrong line, against shrinking
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import timed

import xnb

CASES = Path(__file__).resolve().parents[1] / "tests" / "cases"
CALL = """
inputs = make_inputs(8192, "cuda")
BLOCK = 64
torch.testing.assert_close(launch(inputs, BLOCK=BLOCK), reference(inputs))
"""


def script(target: str) -> None:
    """Each run is of an edited file, so that it compiles anew. The first only warms the workers."""
    case = (CASES / "unmasked_tail.py").read_text()
    plain = (case + CALL).replace("make_inputs", "inputs_of").replace("launch(", "start(")
    axes = {"BLOCK": [32, 64, 128, 256, 512], "num_warps": [1, 2, 4, 8]}
    seconds: dict[str, list[float]] = {"script": [], "case": []}
    with tempfile.TemporaryDirectory() as folder:
        for run in range(4):
            for side, text, more in (("script", plain, {}), ("case", case, {"n": 8192})):
                file = Path(folder, f"{side}_{run}.py")
                file.write_text("\n" * (2 * run + len(more)) + text)
                took, sweep = timed(xnb.sweep, file, axes | more, target=target, progress=False)
                assert len(sweep) == 20 and {r.status for r in sweep.records} == {"pass"}, sweep
                seconds[side] += [took] if run else []
    ours, theirs = (statistics.median(each) for each in seconds.values())
    print(
        f"20 configurations: {ours:.2f} s as a script, {theirs:.2f} s as a case: {ours / theirs:.2f} times"
    )


def tests(*words: str) -> None:
    """Both start with an empty kernel cache."""
    files = [word for word in words if not word.startswith("-")]
    options = [word for word in words if word.startswith("-")]
    with tempfile.TemporaryDirectory() as folder:
        sweep = [
            "xnb",
            "sweep",
            *files,
            "--axis",
            "num_warps=4",
            "--out",
            f"{folder}/r.jsonl",
            "--",
        ]
        for name, command in (("xnb", sweep), ("pytest", ["pytest", "-q", *files])):
            env = os.environ | {
                "TRITON_CACHE_DIR": f"{folder}/{name}",
                "FLAGGEMS_CACHE_DIR": f"{folder}/{name}-gems",
            }
            command = [sys.executable, "-m", *command, *options]
            took, done = timed(subprocess.run, command, env=env, capture_output=True, text=True)
            print(
                f"{name}: {took:.1f} s. {done.stdout.splitlines()[0 if name == 'xnb' else -1]}",
                flush=True,
            )


def line() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        sweep = xnb.sweep(CASES / "buried_miscompile.py", target="intel-cpu", progress=False)
        spent = [0.0]
        plain = xnb.engine.launches.Suspect.first_wrong_line

        def first_wrong_line(suspect):
            took, found = timed(plain, suspect)
            spent.append(took)
            return found

        xnb.engine.launches.Suspect.first_wrong_line = first_wrong_line
        whole, _ = timed(sweep.diagnose, progress=False)
        sweep.isolate(triton=[], progress=False)
    shrinking = next(iter(sweep.run.isolations.values()))["shrinking"]
    print(
        f"Line {sweep.findings()[0].line} in {max(spent):.1f} s, of {whole:.1f} s for all of diagnose. "
        f"Shrinking to {shrinking['statements_after']} statements took {shrinking['seconds']:.1f} s."
    )


if __name__ == "__main__":
    {"script": script, "tests": tests, "line": line}[sys.argv[1]](*sys.argv[2:])
