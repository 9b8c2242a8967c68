"""repro.py: the case, and then a check for one failure. repro.py.in is its outline."""

from __future__ import annotations

import re
import string
import textwrap

from xnb.export import case_code, script_text, shell, verification
from xnb.export.needs import Needs
from xnb.export.running import WITH_FIXES, place_of
from xnb.export.script_text import block, keywords, literal, wrapped
from xnb.model.axes import Config, describe, switches_of
from xnb.model.files import PACKAGE
from xnb.model.header import what_ran_where
from xnb.model.records import Record, Run
from xnb.model.statuses import Status
from xnb.model.switches import switches_in
from xnb.model.vendors import INTEL, KUNLUNXIN
from xnb.model.versions import is_version

REPEATS = 20
WHAT_HAPPENS: dict[Status, str] = {
    "wrong": "gives a wrong result",
    "flaky": "gives a result that varies",
    "compile_error": "does not compile",
    "out_of_resources": "exceeds a hardware limit",
    "runtime_error": "raises an error",
    "crash": "crashes the process",
    "timeout": "does not finish in time",
}


def script(needs: Needs, file: str = "repro.py", *, needs_fixes: bool = False) -> str:
    """`needs_fixes` is for a failure that Triton's interpreter shows only with xnb's fixes."""
    run, failing, passing = needs.run, needs.failing, needs.passing
    target = run.header["target"]
    seen_on = place_of(target["name"], run.abilities, target["inject"])
    seen_on += WITH_FIXES if needs_fixes else ""
    parts = _parts(needs, seen_on)
    tuned = [name for name in needs.tuned if re.fullmatch(r"[\w.]+", name)]
    launching = [f"pin(__TUNED_{number}__, config)" for number in range(len(tuned))]
    options = keywords(needs.launch_axes)
    form = needs.case["compile_only"]["form"] if "compile_only" in needs.case else None
    if form != "spirv" and (needs.grf or needs.warp_size):
        launching += [f"options = {wrapped('respell(', options, ')')}"]
        options = ["**options"]
    launch = wrapped("launch(", ["inputs", *options], ")")
    if form in ("ttir", "ttgir") and run.abilities.builds_for_gpu:
        launch += "._init_handles()  # the driver builds it"
    preparing, testing = _steps(needs, parts, launching, launch)
    command = _in_docstring(shell.join(verification.command(needs, file, plain=False)))
    gpu_free = not run.abilities.on_device
    values = {
        **_docstring(needs, file, seen_on),
        "failing": literal(failing.config),
        "passing": literal(passing),
        "seen_on": literal(seen_on),
        "ambient": literal(ambient_switches(run)),
        "switch_names": literal(list(switches_of(failing.config))),
        "device": literal(_torch_device(run)),
        "seeds": block(_seeds(needs), 1),
        "make_inputs": block([_make_inputs(needs)], 1),
        "input_axes": "".join(f", {each}" for each in keywords(needs.input_axes)),
        "launching": block([*launching, f"return {launch}"], 1),
        "preparing": block(preparing, 1),
        "testing": block(testing, 2),
        "finished": "FINISHED" if parts["silent exit"] else "0",
        "argv": "ARGUMENTS" if parts["argv"] else "",
        "arguments": "ARGUMENTS" if parts["argv"] else "sys.argv[1:]",
        "command": command,
        "hint": f" This needs no GPU: {command}" if parts["needs xnb"] and gpu_free else "",
        "same_process": "" if parts["switches"] else ', "--child"',
        "unchecked": "" if needs.compares else " (the result is not checked)",
    }
    outline = script_text.template("repro.py.in", parts)
    library = [script_text.template("helpers.py.in", parts)]
    library += [(PACKAGE / "model" / "grf.py").read_text("utf-8")]
    library += [(PACKAGE / "worker" / "autotune.py").read_text("utf-8")] if tuned else []
    without_helpers = string.Template(outline.replace("$helpers\n\n\n", "")).substitute(values)
    helpers = script_text.helpers_for(without_helpers, "\n".join(library))
    harness = string.Template(outline).substitute(values, helpers=helpers)
    return script_text.assemble(harness if helpers else without_helpers, needs.source, tuned)


def _parts(needs: Needs, seen_on: str) -> dict[str, bool]:
    """Which parts of the templates are on."""
    failing, passing = needs.failing, needs.passing
    unknown_inputs = case_code.function_named(needs.source, "make_inputs") is None
    second_opinion = needs.oracle and bool(passing) and needs.same_inputs and not needs.repeats
    said = failing.message + failing.log
    compile_only = "compile_only" in needs.case
    return {
        "needs xnb": True not in verification.ways(needs) or seen_on.endswith(WITH_FIXES),
        "passing": bool(passing),
        "no passing": not passing,
        "argv": needs.mentions("^argv$|^argparse$"),
        "ambient": bool(ambient_switches(needs.run)),
        "switches": bool(switches_of(failing.config)),
        "silent exit": failing.cause == "exit",
        "unknown inputs": unknown_inputs,
        "new inputs": unknown_inputs or second_opinion or needs.repeats,
        "run": needs.oracle or needs.repeats,
        "fails late": failing.phase not in ("inputs", "reference"),
        "refuses": needs.mentions("NotImplementedError") and "NotImplementedError" not in said,
        # Where nothing runs, a launch that checks its own result always objects.
        "own check": not needs.run.abilities.runs
        and needs.mentions("^assert")
        and "AssertionError" not in said,
        "seen elsewhere": not seen_on.startswith("interpreter") and not compile_only,
        "compile only": compile_only,
        "reference": not needs.oracle,
        "no reference": needs.oracle,
        "oracle": needs.oracle,
        "oracle and passing": needs.oracle and bool(passing),
        "second opinion": second_opinion,
        "caches": needs.run.abilities.vendor is KUNLUNXIN
        or needs.imports_others
        or needs.mentions("kernel_cache|libentry"),
        "marks": needs.marks,
        "tol": bool(needs.case.get("tol")),
        "metrics": "metrics" in needs.source or needs.imports_others,
        "complex": needs.mentions("(?i)complex|cfloat|cdouble|polar|fft") or needs.imports_others,
        "grf": needs.grf,
        "warp size": needs.warp_size,
    }


def _steps(
    needs: Needs, parts: dict[str, bool], launching: list[str], launch: str
) -> tuple[list[str], list[str]]:
    """The lines of `check`: those whose errors mean "cannot test", and those that may fail."""
    preparing = ["inputs = new_inputs(config, device)"]
    if not parts["new inputs"]:
        preparing = [*_seeds(needs), f"inputs = {_make_inputs(needs)}"]
    if needs.reference and needs.careful_copy:
        preparing += ["expected = reference(to_cpu(inputs, {}))"]
    elif needs.reference:
        preparing += [
            'on_cpu = tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), inputs)',
            "expected = reference(on_cpu)",
        ]
    elif needs.oracle:
        preparing += ["expected = interpret(inputs, config)"]

    limit = f"faulthandler.dump_traceback_later({time_limit(needs.failing)}, exit=True)  # a hang"
    if needs.repeats:
        launching, launch = [], "run(new_inputs(config, device), config)"
    elif parts["run"]:
        launching, launch = [], "run(inputs, config)"
    testing = [*launching, f"result = {launch}" if needs.compares else launch]
    testing += [] if needs.tolerance else ["getattr(torch, device).synchronize()"]
    if needs.compares and needs.run.abilities.vendor is KUNLUNXIN:
        testing += ["result = to_cpu(result, {})"]
    if tolerance := needs.tolerance:
        testing += [_assert_close(needs.only_key, *tolerance)]
    elif needs.compares:
        testing += ["compare(result, expected)"]
    if not parts["fails late"]:
        return [], [limit, *preparing, *testing]
    if not needs.repeats:
        return preparing, [limit, *testing]
    loop = f"for _ in range({REPEATS}):  # it does not fail every time"
    first = (
        []
        if needs.reference or needs.oracle
        else [limit, "expected = to_cpu(run(inputs, config), {})"]
    )
    return preparing, [*first, loop, textwrap.indent("\n".join([limit, *testing]), "    ")]


def _assert_close(key: str | None, rtol: float, atol: float) -> str:
    item = "" if key is None else f"[{literal(key)}]"
    tolerance = f"rtol={float(rtol):.3g}, atol={float(atol):.3g}, equal_nan=True"
    arguments = f"result{item}.cpu(), expected{item}, {tolerance}"
    if len(arguments) > 64:  # what a line has left
        arguments = f"\n    {arguments}\n"
    return f"torch.testing.assert_close({arguments})"


def _seeds(needs: Needs) -> list[str]:
    seeds = ["random.seed(0)"] if needs.mentions("^random$") or needs.imports_others else []
    seeds += ["numpy.random.seed(0)"] if needs.mentions("^numpy$") or needs.imports_others else []
    return [*seeds, "torch.manual_seed(0)"]


def _make_inputs(needs: Needs) -> str:
    """`n` and `device` go by name if it has both names, and otherwise first."""
    fixed = ['config["n"]' if "n" in needs.failing.config else "None", "device"]
    if function := case_code.function_named(needs.source, "make_inputs"):
        first = [each.arg for each in function.args.posonlyargs + function.args.args][:2]
        named = {each.arg for each in function.args.args + function.args.kwonlyargs}
        if {"n", "device"} <= named and first != ["n", "device"]:
            fixed = ['n=config["n"]', "device=device"]
    return wrapped("make_inputs(", [*fixed, *keywords(needs.input_axes)], ")")


def _docstring(needs: Needs, file: str, seen_on: str) -> dict[str, str]:
    run, failing, passing = needs.run, needs.failing, needs.passing or {}
    kernel = failing.kernels[-1]["name"] if failing.kernels else run.name
    swept = [name for name, values in run.axes.items() if len(values) > 1] or list(failing.config)
    version = run.triton_of(failing.config)
    about = f"Seen on {seen_on}: {what_ran_where(run.header)}."
    if version and is_version(version):
        maker = "Intel's " if run.abilities.vendor is INTEL else ""
        about += f" It needs {maker}Triton {version} to show the bug."
    elif "triton" in run.environment:
        about += f" Triton was {run.environment['triton']}."

    def values(config: Config) -> str:
        return _in_docstring(describe({name: config[name] for name in swept if name in config}))

    return {
        "file": file,
        "title": _in_docstring(f"{kernel} {WHAT_HAPPENS[failing.status]}."),
        "failing_words": f"fails:  {values(failing.config)}",
        "passing_words": f"passes: {values(passing)}",
        "about": textwrap.fill(_in_docstring(about), 100, break_on_hyphens=False),
    }


def _in_docstring(text: str) -> str:
    """The file may be someone else's, and its words must not become code."""
    return re.sub(r"[^\w ,.:;=()'/+*-]", "?", text)[:300]


def ambient_switches(run: Run) -> dict[str, str]:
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
