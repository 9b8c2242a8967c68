"""repro.py: a small harness and the case. The harness, harness.py.in, judges as a worker does."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import string
from collections import Counter
from pathlib import Path

from xnb.export.python_text import identifiers_in, parsed
from xnb.model.axes import Config, for_launch, switches_of
from xnb.model.grf import has_numeric_grf_modes, spell_grf_mode
from xnb.model.records import Record, Run
from xnb.model.switches import switches_in
from xnb.model.vendors import INTEL
from xnb.model.versions import is_version
from xnb.version import __version__

PATIENCE_S = 600  # for imports, inputs and the reference
_SWEEP_ONLY = ("SPACE", "SIZES", "FAULTS", "CHECKUP", "METRIC")


def uses_interpreter(run: Run, failing: Record) -> bool:
    """With no reference, the script asks Triton's own interpreter, which lacks xnb's fixes."""
    return failing.status == "wrong" and not run.header["case"].get("has_reference")


def script(run: Run, failing: Record, passing: Config | None, file: str = "repro.py") -> str:
    """`run` is no joined one: it has the source and the target that the cell was measured with."""
    case = run.header["case"]
    future, source = _split_source(case["source"])
    for_inputs = [name for name in failing.config if name in case.get("input_axes", [])]
    launch_axes = list(for_launch(failing.config, for_inputs, case.get("launch_axes", [])))
    reference, oracle = bool(case.get("has_reference")), uses_interpreter(run, failing)
    flaky = failing.status == "flaky"
    # Intel renamed these two options. A name that the case spells out is a parameter of its own.
    grf = "grf_mode" in launch_axes and any(
        config["grf_mode"] != "default" for config in (failing.config, passing or failing.config)
    )
    warp_size = [
        name
        for name in ("warp_size", "threads_per_warp")
        if name in launch_axes and name not in identifiers_in(source)
    ]
    is_intel = bool(run.abilities.vendor and run.abilities.vendor.has_grf_modes)
    respell = grf or (is_intel and bool(warp_size))
    changed = {name for name, value in (passing or {}).items() if value != failing.config[name]}
    same_inputs = bool(changed) and changed <= set(launch_axes) - {"n", *for_inputs}
    parts = {
        "future": bool(future),
        "triton": bool(_needed_triton(run, failing)),
        "switches": bool(switches_of(failing.config) or _ambient_switches(run)),
        "reference": reference,
        "oracle": oracle,
        "flaky": flaky,
        "compare": reference or oracle or flaky,
        "not compare": not (reference or oracle or flaky),
        "grf": grf,
        "warp_size": is_intel and bool(warp_size),
        "respell": respell,
        "second opinion": oracle and same_inputs and not respell,
    }
    judgement = f"_difference(got, want, tol{', want_is_sound=False' * oracle})"
    fails_early = failing.phase in ("inputs", "reference")
    harness = string.Template(_harness(parts)).substitute(
        file=file,
        version=__version__,
        future=future,
        triton=_needed_triton(run, failing),
        failing=repr(failing.config),
        passing=repr(passing),
        device=repr(_torch_device(run)),
        switches=repr(_ambient_switches(run)),
        own_switches=repr([switches_of(failing.config), switches_of(passing or {})]),
        launch_axes=repr(launch_axes),
        input_arguments="".join(f", {n}=config[{n!r}]" for n in for_inputs if n.isidentifier()),
        warp_size=repr(min(warp_size, default="")),
        grf=f"{inspect.getsource(has_numeric_grf_modes)}\n\n{inspect.getsource(spell_grf_mode).rstrip()}",
        preparing=f'"running", {time_limit(failing)}'
        if fails_early
        else '"make_inputs or reference failed"',
        patience=max(PATIENCE_S, time_limit(failing)),
        timeout=time_limit(failing),
        first_judgement=judgement if reference or oracle else "None",
        from_oracle=" from the interpreter's" if oracle else "",
    )
    return f"{harness}{source.strip()}\n"


def _harness(parts: dict[str, bool]) -> str:
    """The template, less what stands between `#if NAME` and `#end` for each part that is off."""
    kept, inside = [], []
    for line in Path(__file__).with_name("harness.py.in").read_text("utf-8").splitlines(True):
        if line.startswith("#if "):
            inside.append(parts[line.removeprefix("#if ").strip()])
        elif line.startswith("#end"):
            inside.pop()
        elif all(inside):
            kept.append(line)
    return "".join(kept)


def _needed_triton(run: Run, failing: Record) -> str:
    version = run.triton_of(failing.config)
    if not is_version(version):  # it goes into a comment, and the file may be someone else's
        return ""
    maker = "Intel's " if run.abilities.vendor is INTEL else ""
    return f"{maker}Triton {version}"


def _ambient_switches(run: Run) -> dict[str, str]:
    """Those that the whole sweep ran under. A path would mean nothing on another machine."""
    switches = switches_in(run.header["environment"])
    return {name: value for name, value in switches if not re.search(r"[/\\~]", value)}


def _torch_device(run: Run) -> str:
    if run.abilities.vendor:
        return run.abilities.vendor.torch_device
    return "cuda" if run.abilities.compiles else "cpu"


def time_limit(record: Record) -> int:
    """For one launch. It compiles anew, which the sweep may not have had to."""
    compiling = 10
    return compiling + int(
        record.metrics.get("timeout_s") or 300 + 4 * record.metrics.get("cell_s", 0)
    )


@functools.lru_cache(8)  # each finding asks
def _split_source(source: str) -> tuple[str, str]:
    """The `__future__` imports, which must come first, and the rest that the harness needs."""
    tree = parsed(source)
    if tree is None:
        return "", source
    read = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    on_line = Counter(line for node in tree.body for line in {node.lineno, node.end_lineno})
    lines, future = source.split("\n"), []
    for node in reversed(tree.body):
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        alone = on_line[node.lineno] == on_line[node.end_lineno] == 1  # no semicolons
        if alone and (is_future or _is_for_sweeping(node, read)):
            future += [ast.unparse(node)] if is_future else []
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(future), "\n".join(lines)


def _is_for_sweeping(node: ast.stmt, read: Counter[str]) -> bool:
    """The default axes, or a main block."""
    if isinstance(node, ast.Assign):
        return all(
            name in _SWEEP_ONLY and read[name] == 1 for name in map(ast.unparse, node.targets)
        )
    if isinstance(node, ast.If):
        return ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse
    return False
