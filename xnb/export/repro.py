"""repro.py: the case and a small harness, which need only torch and Triton."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections import Counter

from xnb.model.axes import Config, for_launch
from xnb.model.grf import has_numeric_grf_modes, spell_grf_mode
from xnb.model.records import Record, Run
from xnb.version import __version__

WRONG_ANSWER = 3
_SWEEP_ONLY = ("SPACE", "SIZES", "FAULTS", "CHECKUP", "METRIC")
_HARNESS = """

# Usage: python repro.py [--passing] [--device xpu|cuda|cpu]; cpu is Triton's interpreter.
# Exits 1 while the fault is there, 0 once it is gone, and 125 if it cannot be tested,
# as `git bisect run` expects. Written by xnb {version}.
FAILING = {failing!r}
PASSING = {passing!r}


def _attempt(config, device):
    import io, random

{prepare}    random.seed(0), torch.manual_seed(0)
    inputs = make_inputs(config["n"], device{input_arguments})
    config = {{name: config[name] for name in {launch_axes!r}}}
    saved = io.BytesIO()
    torch.save(inputs, saved)  # a copy on the CPU, with strides and slack
    saved.seek(0)
{expect}
{attempt}    return 0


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
    import tempfile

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
    import pathlib, triton

    intel = pathlib.Path(triton.__file__).parent / "backends" / "intel" / "compiler.py"
    numeric = intel.exists() and has_numeric_grf_modes(intel.read_text("utf-8"))
    config["grf_mode"] = spell_grf_mode(config["grf_mode"], numeric)
"""
_LAUNCH = """\
    got = launch(inputs, **config)
    if device != "cpu":
        getattr(torch, device).synchronize()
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
_REPEAT = """\
    for _ in range(20):  # it does not fail every time
        inputs = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
"""


def script(run: Run, failing: Record, passing: Config | None) -> str:
    case = run.header["case"]
    flaky = failing.status == "flaky"
    uses_oracle = (flaky or failing.status == "wrong") and not case.get("has_reference")
    digests = failing.lanes
    # A cell that died was never compared, so only the case's own tolerances are known.
    tolerance = {"rtol": 1e-2, "atol": 1e-2} | case.get("tol", {})
    rtol = float(max((digest["rtol"] for digest in digests), default=tolerance["rtol"]))
    atol = float(max((digest["atol"] for digest in digests), default=tolerance["atol"]))
    unwritten = any("never_written" in digest["patterns"] for digest in digests)
    for_inputs = [name for name in failing.config if name in case.get("input_axes", [])]
    pins_grf = any(
        c.get("grf_mode", "default") != "default" for c in (failing.config, passing or {})
    )
    attempt, expect = _LAUNCH, ""
    if uses_oracle or case.get("has_reference"):
        attempt += _COMPARE.format(rtol=rtol, atol=atol, code=WRONG_ANSWER)
        expect = _INTERPRETER if uses_oracle else _REFERENCE
    harness = _HARNESS.format(
        version=__version__,
        failing=failing.config,
        passing=passing,
        prepare=(_MARK_UNWRITTEN if unwritten else "") + (_RESPELL_GRF if pins_grf else ""),
        input_arguments="".join(f", {n}=config[{n!r}]" for n in for_inputs if n.isidentifier()),
        launch_axes=list(for_launch(failing.config, for_inputs, case.get("launch_axes", []))),
        expect=expect,
        attempt=_REPEAT + textwrap.indent(attempt, "    ") if flaky else attempt,
        device=_torch_device(run),
        oracle=_ORACLE if uses_oracle else "",
        timeout=time_limit(failing),
    )
    helpers = (has_numeric_grf_modes, spell_grf_mode) if pins_grf else ()
    copied = "".join(f"\n\n{inspect.getsource(helper)}" for helper in helpers)
    return _without_sweep_parts(case["source"]).rstrip() + "\n" + copied + harness


def _torch_device(run: Run) -> str:
    if run.abilities.vendor:
        return run.abilities.vendor.torch_device
    return "cuda" if run.abilities.compiles else "cpu"


def time_limit(record: Record) -> int:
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
    read = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    statements = Counter(node.lineno for node in tree.body)
    lines = source.split("\n")
    for node in reversed(tree.body):
        name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else None
        is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        alone = statements[node.lineno] == 1  # no semicolons
        if alone and (is_main or (name in _SWEEP_ONLY and read[name] == 1)):
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines)
