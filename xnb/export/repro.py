"""Write the two scripts that reproduce a failure.

repro.py has the failure's own code, a few constants, and one fixed harness. The script in a comment
is what a person would write: the kernel, its inputs, a launch and an assert.
"""

from __future__ import annotations

import ast
import re
import textwrap

from xnb.export import case_code, own_script, shell, verification
from xnb.export.reproducer import Code, Reproducer, keywords, literal
from xnb.export.verification import WITH_FIXES
from xnb.files import PACKAGE
from xnb.findings import groups
from xnb.findings.wording import what_happens
from xnb.model.axes import Config, describe
from xnb.model.header import what_ran_where
from xnb.model.lanes import LaneDigest, index_in, wrong_values
from xnb.model.vendors import INTEL
from xnb.model.versions import is_version
from xnb.pysource.reading import definitions, helper_modules, reachable, text_of, top_statements
from xnb.pysource.text import formatted, identifiers_in, strings_in
from xnb.pysource.writing import function_text

_REPEATS = 20  # of a launch whose result varies
_COMPILING_S, _USUAL_TIMEOUT_S = 10, 300
_LIBRARY = ("export/helpers.py.in", "model/grf.py", "worker/autotune.py")
_HELPERS = {"pin", "respell", "guard_tensors"}
_CONSTANTS = ("ARGUMENTS", "FAILING", "PASSING", "SEEN_ON", "TEST")
_ANNOTATION = re.compile(r"(?m): (Any|dict\[str, Any\]|str|bool|object)(?=[,)])| -> [\w |]+(?=:$)")
_TREE_MAP = "from torch.utils._pytree import tree_map_only"
_START = """import sys

# An error outside the test, such as a missing package, is not the bug.
sys.excepthook = lambda *error, sys=sys: (sys.__excepthook__(*error), sys.exit(125))
ARGUMENTS, sys.argv = sys.argv[1:], sys.argv[:1]"""


def script(test: Reproducer, file: str = "repro.py", *, needs_fixes: bool = False) -> str:
    """Write repro.py. `needs_fixes` is for a failure that only xnb's interpreter shows."""
    if test.run.program:
        return own_script.for_shell(test, _docstring(test, file))
    seen_on = test.seen_on + (WITH_FIXES if needs_fixes else "")
    constants = {"FAILING": test.failing.config, "PASSING": test.passing, "SEEN_ON": seen_on}
    lines = [f"{k} = {literal(v)}" for k, v in (constants | {"TEST": _settings(test)}).items()]
    own = _with_helpers(formatted("\n".join([*lines, *_calls(test)])))
    harness = (PACKAGE / "export" / "harness.py.in").read_text("utf-8")
    future, case = _split_future(test.code.source)
    start, own, harness = (_apart_from(case, each) for each in (_START, own, harness))
    return "\n\n".join([_docstring(test, file), *future, start, case + "\n", own, harness])


def _split_future(source: str) -> tuple[list[str], str]:
    """Return the imports that must come first, and the rest."""
    pattern = r"(?m)^from __future__ import [\w, ]+$"
    return re.findall(pattern, source), re.sub(pattern, "", source).strip()


def _with_helpers(code: str) -> str:
    """Put the functions that the code calls before it, without their annotations."""
    library = "\n".join((PACKAGE / name).read_text("utf-8") for name in _LIBRARY)
    called = _HELPERS & identifiers_in(code)
    used = reachable(top_statements(library), called)
    texts = ["import copy"] if "pin" in called else []
    texts += [text_of(library, n) for n in used if isinstance(n, ast.FunctionDef)]
    return "\n\n\n".join([*(_ANNOTATION.sub("", text) for text in texts), code])


def _apart_from(case: str, code: str) -> str:
    """Rename what the code defines, where the case has that name for something else."""
    taken = definitions(top_statements(case))
    for name in taken.keys() & {*_CONSTANTS, *_HELPERS, "new_inputs", "run", "reproduce", "copy"}:
        free = name
        while free in taken:
            free += "_"
        code = re.sub(rf"(?m)(?<![\w.\"]){name}(?=[ ,.(\[)}}\]:]|$)(?!: \w)", free, code)
        code = code.replace(f"import {free}", f"import {name} as {free}")
    return code


def _settings(test: Reproducer) -> dict[str, object]:
    """Return the constants that steer the harness."""
    failing, said = test.failing, test.failing.message + test.failing.log
    usual_limit = _USUAL_TIMEOUT_S + 4 * failing.metrics.get("cell_s", 0)
    foreign = ["NotImplementedError"]  # launch rules the configuration out
    if test.abilities.compiles:
        foreign += ["InterpreterError"]  # the interpreter lacks some of Triton
    if not test.abilities.runs:
        foreign += ["AssertionError"]  # where nothing runs, a launch that checks itself objects
    if "compile_only" in test.case:
        foreign += ["AttributeError", "TypeError", "Parse MLIR file failed"]  # it cannot be read
    return {
        "DEVICE": test.device,
        "SWITCHES": test.ambient_switches,
        "EXPECTED": test.expected,
        "TOL": test.case.get("tol", {}),
        "REPEATS": _REPEATS if test.varies else 1,
        # The script compiles anew, which the sweep may not have had to.
        "SECONDS": _COMPILING_S + int(failing.metrics.get("timeout_s") or usual_limit),
        "FAILS_IN": "inputs" if failing.phase in ("inputs", "reference") else "launch",
        "NOT_THE_BUG": [words for words in foreign if words not in said],
        "FINISHED": 99 if failing.cause == "exit" else 0,  # the bug may end the process with 0
    }


def _calls(test: Reproducer) -> list[str]:
    """Write the two functions through which the harness reaches the case."""
    code, values = test.code, {name: f"config[{literal(name)}]" for name in test.failing.config}
    making = [f"return {code.make_inputs(values, 'device')}"]
    if "compile_only" in test.case:
        making[:0] = ["import triton", "triton.runtime.driver.active.get_current_target()"]
    options = ", ".join(keywords(code.launch_axes, values))
    if _has_dialects(test):
        options = f"**respell({options})"
    running = [f"pin({name}, config)" for name in test.tuned]
    running.append(f"return launch(inputs, {options}){_loading(test)}")
    return [
        function_text("new_inputs(config, device)", making),
        function_text("run(inputs, config)", running),
        *_guards(test),
    ]


def _loading(test: Reproducer) -> str:
    """Write the call that loads a kernel that is only compiled, so that the driver builds it."""
    form = test.case["compile_only"]["form"] if "compile_only" in test.case else None
    return "._init_handles()" if form in ("ttir", "ttgir") and test.abilities.builds_for_gpu else ""


def _guards(test: Reproducer) -> list[str]:
    is_needed = test.stray and (test.stray["access"] == "write" or not test.only_in_interpreter)
    return ["guard_tensors()"] if is_needed else []


def _has_dialects(test: Reproducer) -> bool:
    """Return whether the launch has an option that versions of Intel's Triton spell differently."""
    configs, axes = (test.failing.config, test.passing or {}), test.code.launch_axes
    if "compile_only" in test.case and test.case["compile_only"]["form"] == "spirv":
        return False
    if "grf_mode" in axes and any(c.get("grf_mode", "default") != "default" for c in configs):
        return True
    # A name that the case spells out is a parameter of its own.
    names = {"warp_size", "threads_per_warp"} - identifiers_in(test.code.source)
    return test.abilities.vendor is INTEL and bool(names & set(axes))


def _docstring(test: Reproducer, file: str) -> str:
    run, failing = test.run, test.failing
    swept = [name for name, values in run.axes.items() if len(values) > 1] or list(failing.config)
    version = run.triton_of(failing.config)
    about = f"Seen on {run.header['target']['name']}: {what_ran_where(run.header)}."
    if test.inject:
        about += f" The fault {test.inject} was simulated."
    if version and is_version(version):
        maker = "Intel's " if run.abilities.vendor is INTEL else ""
        about += f" It needs {maker}Triton {version} to show the bug."
    elif "triton" in run.environment:
        about += f" Triton was {run.environment['triton']}."

    def values(config: Config) -> str:
        return describe({name: config[name] for name in swept if name in config})

    subject = groups.failing_kernel(run, failing) or run.name
    lines = [f"{subject} {what_happens(failing, test.stray)}.", ""]
    lines += [f"    python {file}            # fails:  {values(failing.config)}"]
    if test.passing:
        lines += [f"    python {file} --passing  # passes: {values(test.passing)}"]
    lines += ["", *textwrap.wrap(about[:600], 100, break_on_hyphens=False)]
    if verification.ways(test)[0] is False:
        command = shell.join(verification.command(test, file, plain=False))
        lines += [f"To run it there, use xnb, which made this file: {command}"]
    lines += ["Exit code: 1 if it fails, 0 if it passes, 125 if it cannot be tested."]
    # The results may be someone else's, and their words must not become code.
    safe = (re.sub(r"[^\w ,.:;=()'/+*#-]", "?", line)[:300] for line in lines)
    return '"""' + "\n".join(safe) + '\n"""'


def plain_script(test: Reproducer) -> str:
    """Write the script for a comment."""
    if test.run.program:
        return own_script.plain(test)
    twin = _twin(test)
    code = test.code if twin else test.failing_code
    steps = formatted("\n".join(_steps(test, code, twin)))
    future, case = _split_future(code.source)
    start = test.setting_switches(**{} if test.abilities.compiles else {"TRITON_INTERPRET": "1"})
    body, lines = top_statements(case), case.split("\n")
    missing = [name for name in ("torch", "triton") if name not in definitions(body)]
    imports = [f"import {name}" for name in missing if f"{name}." in steps]
    imports += [_TREE_MAP] if "tree_map_only" in steps else []
    first = next((n for n in body if not isinstance(n, ast.Import | ast.ImportFrom)), None)
    at = body[body.index(first) - 1].end_lineno if first and first is not body[0] else 0
    lines[at:at] = imports
    start += [""] if start else []
    return "\n".join([*future, *start, *lines, "", "", _with_helpers(steps)])


def _twin(test: Reproducer) -> Config | None:
    """Return a passing configuration with the same inputs, if that must give the expected values."""
    if test.expected != "interpreter" or test.passing is None:
        return None
    changed = {name for name, value in test.passing.items() if value != test.failing.config[name]}
    tiles = {name for name in changed if re.search("(?i)block|tile|^num_", name)}
    return test.passing if changed == tiles - set(test.code.input_axes) and not test.tuned else None


def _steps(test: Reproducer, code: Code, twin: Config | None) -> list[str]:
    config, digests, device = test.failing.config, test.failing.lanes, literal(test.device)
    steps = _guards(test)
    if any("never_written" in digest["patterns"] for digest in digests):
        steps += ["torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty"]
    steps += [_pin(test, name) for name in test.tuned]
    if re.search(r"\brand|normal|uniform|bernoulli", code.source) or helper_modules(code.source):
        steps += ["torch.manual_seed(0)"]
        steps += [f"{name}.seed(0)" for name in _generators(code.source)]
    by_value = test.expected == "interpreter" and not twin and digests
    if by_value and not test.abilities.on_device and test.abilities.compiles:
        on_cpu = code.make_inputs(_texts(config), literal("cpu"))
        steps += [f"inputs = {on_cpu}  # its random numbers"]
        steps += [f"inputs = tree_map_only(torch.Tensor, lambda x: x.to({device}), inputs)"]
    else:
        steps += [f"inputs = {code.make_inputs(_texts(config), device)}"]
    copies = "tree_map_only(torch.Tensor, torch.clone, inputs)"
    if not (digests or test.failing.status == "wrong") or test.failing.stray or not test.expected:
        waits = [f"torch.{test.device}.synchronize()"] if test.device != "cpu" else []
        return [*steps, _launch(test, code, "inputs", config) + _loading(test), *waits]
    if test.expected == "reference":
        on_cpu = 'tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), inputs)'
        steps += [f"expected = reference({on_cpu})"]
    elif not by_value:
        steps += [f"expected = {_launch(test, code, copies, twin or config)}"]
    checking = [f"result = {_launch(test, code, copies if test.varies else 'inputs', config)}"]
    checking += [_assert(digests[0] if digests else None, code, bool(by_value))]
    if test.varies:
        loop = f"for _ in range({_REPEATS}):  # it does not fail every time"
        checking = [loop, textwrap.indent("\n".join(checking), "    ")]
    return steps + checking


def _generators(source: str) -> list[str]:
    """Return the source's names for Python's and NumPy's random numbers."""
    found = re.findall(r"\b(?:np|numpy)\.random(?=\.(?!RandomState|default_rng))", source)
    return sorted({*found, *re.findall(r"(?m)(?<=^import )random$", source)})


def _texts(config: Config) -> dict[str, str]:
    return {name: literal(value) for name, value in config.items()}


def _tuned_axes(test: Reproducer) -> Config:
    names = {name for each in test.case.get("tuned_configs", []) for name in each}
    return {k: v for k, v in test.failing.config.items() if test.tuned and k in names}


def _pin(test: Reproducer, name: str) -> str:
    """Write the line that leaves an autotuned kernel only the failing configuration."""
    chosen, kernel = _tuned_axes(test), case_code.function_named(test.case["source"], name)
    wrappers = [ast.unparse(each) for each in kernel.decorator_list] if kernel else []
    depth = next((at for at, text in enumerate(wrappers) if "tune" in text.partition("(")[0]), 0)
    options = [k for k in chosen if k.startswith("num_") or k == "maxnreg"]
    tiles = literal({k: v for k, v in chosen.items() if k not in options})
    config = ", ".join([tiles, *keywords(options, _texts(chosen))])
    return f"{name}{'.fn' * depth}.configs = [triton.Config({config})]  # in place of tuning"


def _launch(test: Reproducer, code: Code, inputs: str, config: Config) -> str:
    tuned = _tuned_axes(test).keys() - set(test.case.get("launch_axes", []))
    axes = [name for name in code.launch_axes if name not in tuned]
    return f"launch({', '.join([inputs, *keywords(axes, _texts(config))])})"


def _assert(digest: LaneDigest | None, code: Code, by_value: bool) -> str:
    if digest is None:  # a wrong shape or dtype
        return "torch.testing.assert_close(result, expected, check_device=False)"
    is_whole = digest["output"] == "output" and "output" not in strings_in(code.source)
    keys = [] if is_whole else re.findall(r"[^][]+", digest["output"])
    path = "".join(f"[{key if key.isascii() and key.isdigit() else literal(key)}]" for key in keys)
    tolerance = f"rtol={digest['rtol']:.3g}, atol={digest['atol']:.3g}"
    if by_value:
        at, _, want = wrong_values(digest)[0]
        place = ", ".join(map(str, index_in(digest["shape"], at))) or "()"
        right = f"float({literal(want)})" if isinstance(want, str) else float(want)
        return (
            f"expected = {right}  # from Triton's interpreter\n"
            f"torch.testing.assert_close(float(result{path}[{place}]), expected, {tolerance})"
        )
    nan = ", equal_nan=True" if "float" in digest["dtype"] else ""
    return f"torch.testing.assert_close(result{path}, expected{path}, {tolerance}{nan}, check_device=False)"
