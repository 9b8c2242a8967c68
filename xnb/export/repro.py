"""repro.py: the case and a small harness, which need only torch and Triton."""

from __future__ import annotations

import ast
import json
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any

from xnb import known_errors
from xnb.axes import ENV_PREFIX, Config
from xnb.case import Source
from xnb.errors import XnbError
from xnb.markdown import code as code_span
from xnb.records import Record, Run
from xnb.session import identity, swept_here
from xnb.targets import catalog
from xnb.version import __version__
from xnb.worker import pool, reaper

_WRONG_ANSWER = 3
_SWEEP_ONLY = ("SPACE", "SIZES", "FAULTS", "CHECKUP", "METRIC")
_HARNESS = """

# Usage: python repro.py [--passing] [--device xpu|cuda|cpu]; cpu is Triton's interpreter.
# Exits 1 while the fault is there, 0 once it is gone, and 125 if it cannot be tested,
# as `git bisect run` expects. Written by xnb {version}.
FAILING = {failing!r}
PASSING = {passing!r}


def _attempt(config, device):
    import io, random, tempfile, torch

{prepare}    random.seed(0), torch.manual_seed(0)
    inputs = make_inputs(config["n"], device{input_arguments})
    config = {{name: config[name] for name in {launch_axes!r}}}
    torch.save(inputs, saved := io.BytesIO())  # a copy on the CPU, with strides and slack
    saved.seek(0)
{expect}
    for _ in range({repeats}):
        got = launch(inputs, **config)
        if device != "cpu":
            getattr(torch, device).synchronize()
{compare}{again}    return 0


if __name__ == "__main__":
    import os, subprocess, sys, torch

    config = PASSING if "--passing" in sys.argv else FAILING
    device = sys.argv[sys.argv.index("--device") + 1] if "--device" in sys.argv else {device!r}
{oracle}    if "--child" in sys.argv:
        sys.exit(_attempt(config, device))
    if config is None or (device != "cpu" and not getattr(torch, device).is_available()):
        print(f"Cannot test: no such configuration, or no {{device}} device.")
        sys.exit(125)
    env = {{k[4:]: str(int(v) if type(v) is bool else v) for k, v in config.items() if k[:4] == "env."}}
    env = {{**os.environ, **env, "TRITON_INTERPRET": str(int(device == "cpu"))}}
    env["TRITON_ALWAYS_COMPILE"] = "1"
    try:  # in a child, so that a crash or a hang is an ordinary failure
        code = subprocess.run([sys.executable, *sys.argv, "--child"], env=env, timeout={timeout}).returncode
    except subprocess.TimeoutExpired:
        code = "timeout"
    print(f"FAILS ({{code}}):" if code else "passes:", config)
    sys.exit(1 if code else 0)
"""
_REFERENCE = '    want = reference(torch.load(saved, map_location="cpu", weights_only=False))'
_INTERPRETER = """\
    with tempfile.TemporaryDirectory() as folder:  # the interpreter gives the right answer
        file = os.path.join(folder, "tensors.pt")
        torch.save((torch.load(saved, map_location="cpu", weights_only=False), config), file)
        env = {**os.environ, "TRITON_INTERPRET": "1"}
        subprocess.run([sys.executable, __file__, "--oracle", file], env=env, check=True)
        want = torch.load(file, weights_only=False)"""
_ORACLE = """\
    if "--oracle" in sys.argv:
        inputs, config = torch.load(sys.argv[-1], weights_only=False)
        sys.exit(torch.save(launch(inputs, **config), sys.argv[-1]))
"""
_MARK_UNWRITTEN = (
    "    torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty\n"
)
_RESPELL_GRF = """\
    names = [("small", "128"), ("large", "256")]  # Triton 3.6 renamed the GRF modes
    new = tuple(map(int, __import__("triton").__version__.split(".")[:2])) >= (3, 6)
    mode = str(config["grf_mode"])
    config["grf_mode"] = next((pair[new] for pair in names if mode in pair), mode)
"""
_COMPARE = """\
        if isinstance(got, dict):
            got.pop("metrics", None)
        try:
            torch.testing.assert_close(
                got, want, rtol={rtol!r}, atol={atol!r}, check_device=False, equal_nan=True
            )
        except (AssertionError, TypeError) as error:
            print(error)
            return {code}
"""
_AGAIN = "        saved.seek(0)\n        inputs = torch.load(saved, weights_only=False)\n"


def script(run: Run, failing: Record, passing: Config | None) -> str:
    case, target = run.header["case"], run.header["target"]
    flaky = failing.status == "flaky"
    uses_oracle = (flaky or failing.status == "wrong") and not case.get("has_reference")
    compares = uses_oracle or bool(case.get("has_reference"))
    digests = failing.lanes
    # A cell that died was never compared, so only the case's own tolerances are known.
    tolerance = {"rtol": 1e-2, "atol": 1e-2} | case.get("tol", {})
    tolerance |= {name: max(d[name] for d in digests) for name in tolerance if digests}
    rtol, atol = float(tolerance["rtol"]), float(tolerance["atol"])
    unwritten = any("never_written" in digest["patterns"] for digest in digests)
    intel = target["name"] == "xpu" or target["kind"].startswith("intel")
    for_inputs = [name for name in failing.config if name in case.get("input_axes", [])]
    taken = {"n", *for_inputs} - set(case.get("launch_axes", []))
    for_launch = [n for n in failing.config if n not in taken and not n.startswith(ENV_PREFIX)]
    pins_grf = any(
        c.get("grf_mode", "default") != "default" for c in (failing.config, passing or {})
    )
    harness = _HARNESS.format(
        version=__version__,
        failing=failing.config,
        passing=passing,
        prepare=_MARK_UNWRITTEN * unwritten + _RESPELL_GRF * pins_grf,
        input_arguments="".join(f", {n}=config[{n!r}]" for n in for_inputs if n.isidentifier()),
        launch_axes=for_launch,
        expect=(_INTERPRETER if uses_oracle else _REFERENCE) * compares,
        repeats=20 if flaky else 1,
        compare=_COMPARE.format(rtol=rtol, atol=atol, code=_WRONG_ANSWER) * compares,
        again=_AGAIN * flaky,
        device="xpu" if intel else "cpu" if target["kind"] == "interpreter" else "cuda",
        oracle=_ORACLE * uses_oracle,
        timeout=_time_limit(failing),
    )
    return _without_sweep_parts(case["source"]).rstrip() + "\n" + harness


def _time_limit(record: Record) -> int:
    start_up = 20
    return start_up + int(
        record.metrics.get("timeout_s") or 300 + 4 * record.metrics.get("cell_s", 0)
    )


def _without_sweep_parts(source: str) -> str:
    """Less the default axes, and less a main block, which would run in the harness's place."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source
    read = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    lines = source.split("\n")
    for node in reversed(tree.body):
        name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else None
        is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        alone = [other.lineno for other in tree.body].count(node.lineno) == 1  # no semicolons
        if alone and (is_main or (name in _SWEEP_ONLY and read.count(name) == 1)):
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines)


def try_it(run: Run, failing: Record, text: str) -> str:
    """Run the script where that is possible and safe, and say what happened.

    `run` is the unscrubbed one, which knows its Python and its case's folder.
    """
    header = run.header
    if not swept_here(header).exists():  # opening someone's results must not run their code
        return "It was not run: these results were made elsewhere."
    if failing.metrics.get("timeout_s", 0) > 30:
        return "It was not run: it would wait for the whole time limit."
    case, named = header["case"], header["target"]
    source = Source(case["name"], case["source"], case["path"])
    try:
        target = catalog.resolve(
            named["name"], source, python=named["python"], inject=named["inject"]
        )
    except XnbError:
        return "It was not run: its target does not work here."
    if identity(source, target) != header["identity"]:
        return "It was not run: the toolchain has changed since the sweep."
    code, output = _run(target, failing, text)
    match = known_errors.recognise(output)
    if failing.status in ("wrong", "flaky"):
        same = code == _WRONG_ANSWER
    elif known_errors.meaning(failing.cause):
        same = match is not None and match.cause == failing.cause
    elif failing.status in ("crash", "timeout"):
        same = (
            code != 0
            and (code is None) == (failing.status == "timeout")
            and "Traceback" not in output
        )
    else:
        same = code != 0 and failing.message.strip().rpartition("\n")[2] in output
    where = f"on the target {code_span(target.name)}" + ", with the fault injected" * bool(
        target.inject
    )
    if same:
        return f"xnb ran it {where}, and it reproduced the failure."
    if code == 0 or (code == _WRONG_ANSWER and target.kind in ("intel-gpu", "cuda-sm")):
        return f"xnb ran it {where}, and it did NOT reproduce the failure."
    last_line = output.strip().rpartition("\n")[2]
    return f"xnb ran it {where}, and it failed in ANOTHER way: {code_span(last_line)}"


def _run(target: catalog.Target, failing: Record, text: str) -> tuple[int | None, str]:
    """The exit status, or None on a timeout, and the end of the output."""
    tag = uuid.uuid4().hex
    env = pool.worker_env(target, failing.config) | {reaper.TAG: tag}
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+b") as log:
        Path(folder, "repro.py").write_text(text, encoding="utf-8")
        command = [target.python, "repro.py", "--child"]
        if target.kind != "live" or target.inject:
            boot = catalog.boot_command(target.python, "script", target.overlay)
            command = [*boot, json.dumps(pool.worker_setup(target)), *command[1:]]
            command += ["--device", "cpu"] * (target.kind != "live")
        try:
            limit = _time_limit(failing)
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            code = subprocess.run(command, cwd=folder, env=env, timeout=limit, **streams).returncode
        except subprocess.TimeoutExpired:
            code = None
        finally:
            reaper.kill_tagged(tag)
        log.seek(max(0, log.seek(0, 2) - (1 << 20)))
        return code, log.read().decode(errors="replace")
