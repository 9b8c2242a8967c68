"""repro.py: the failure's own code, a few constants, and the harness that every reproducer has."""

from __future__ import annotations

import ast
import re
import textwrap

from xnb.export import case_code, own_script, shell, verification
from xnb.export.reproducer import Reproducer, keywords, literal
from xnb.export.verification import WITH_FIXES, place_of
from xnb.files import PACKAGE
from xnb.findings import groups
from xnb.findings.wording import what_happens
from xnb.model.axes import Config, describe
from xnb.model.header import what_ran_where
from xnb.model.records import Record
from xnb.model.vendors import INTEL
from xnb.model.versions import is_version
from xnb.pysource.text import formatted, identifiers_in

REPEATS = 20
_LIBRARY = ("export/helpers.py.in", "model/grf.py", "worker/autotune.py")
_OWN_NAMES = (
    "ARGUMENTS",
    "FAILING",
    "PASSING",
    "SEEN_ON",
    "TEST",
    "new_inputs",
    "run",
    "reproduce",
)
_START = """import sys

# An error outside the test, such as a missing package, is not the bug.
sys.excepthook = lambda *error, sys=sys: (sys.__excepthook__(*error), sys.exit(125))
ARGUMENTS, sys.argv = sys.argv[1:], sys.argv[:1]"""


def script(test: Reproducer, file: str = "repro.py", *, needs_fixes: bool = False) -> str:
    """`needs_fixes` is for a failure that Triton's interpreter shows only with xnb's fixes."""
    if test.run.program:
        return own_script.for_shell(test, _docstring(test, file))
    seen_on = place_of(test.target, test.abilities, test.inject)
    seen_on += WITH_FIXES if needs_fixes else ""
    constants = {"FAILING": test.failing.config, "PASSING": test.passing, "SEEN_ON": seen_on}
    lines = [
        f"{name} = {literal(v)}" for name, v in (constants | {"TEST": _settings(test)}).items()
    ]
    own = with_helpers(formatted("\n".join([*lines, _calls(test)])))
    harness = (PACKAGE / "export" / "harness.py.in").read_text("utf-8")
    future, case = split_future(test.code.source)
    start, own, harness = (apart_from(case, each) for each in (_START, own, harness))
    return "\n\n".join([_docstring(test, file), *future, start, case + "\n", own, harness])


def split_future(source: str) -> tuple[list[str], str]:
    """Return the imports that must come first, and the rest."""
    pattern = r"(?m)^from __future__ import [\w, ]+$"
    return re.findall(pattern, source), re.sub(pattern, "", source).strip()


def with_helpers(code: str) -> str:
    """Put the functions that the code calls before it, without their annotations."""
    library = "\n".join((PACKAGE / name).read_text("utf-8") for name in _LIBRARY)
    called = {"pin", "respell", "guard_tensors"} & identifiers_in(code)
    used = case_code.used_by(library, called)
    texts = ["import copy"] if "pin" in called else []
    texts += [case_code.text_of(library, n) for n in used if isinstance(n, ast.FunctionDef)]
    plain = (
        re.sub(
            r": (Any|dict\[str, Any\]|str|bool|object)(?=[,)])| -> [\w |]+(?=:$)", "", t, flags=re.M
        )
        for t in texts
    )
    return "\n\n\n".join([*plain, code])


def apart_from(case: str, code: str) -> str:
    """Rename what the code defines, where the case has that name for something else."""
    taken = case_code.definitions(case)
    for name in (*_OWN_NAMES, "pin", "respell", "guard_tensors", "copy"):
        if name in taken:
            free = name + "_" * min(
                n for n in range(1, len(taken) + 2) if name + "_" * n not in taken
            )
            code = re.sub(
                rf"(?<![\w.\"]){name}(?=[ ,.(\[)}}\]:]|$)(?!: \w)", free, code, flags=re.M
            )
            code = code.replace(f"import {free}", f"import {name} as {free}")
    return code


def _settings(test: Reproducer) -> dict[str, object]:
    failing, said = test.failing, test.failing.message + test.failing.log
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
        "REPEATS": REPEATS if test.varies else 1,
        "SECONDS": _time_limit(failing),
        "FAILS_IN": "inputs" if failing.phase in ("inputs", "reference") else "launch",
        "NOT_THE_BUG": [words for words in foreign if words not in said],
        "FINISHED": 99 if failing.cause == "exit" else 0,  # the bug may end the process with 0
    }


def _calls(test: Reproducer) -> str:
    """Write the two functions through which the harness reaches the case."""
    code, values = test.code, {name: f"config[{literal(name)}]" for name in test.failing.config}
    making = [f"return {code.make_inputs(values, 'device')}"]
    if "compile_only" in test.case:
        making[:0] = ["import triton", "triton.runtime.driver.active.get_current_target()"]
    options = ", ".join(keywords(code.launch_axes, values))
    if _has_dialects(test):
        options = f"**respell({options})"
    running = [f"pin({name}, config)" for name in test.tuned]
    running.append(f"return launch(inputs, {options}){loading(test)}")
    functions = {"new_inputs(config, device)": making, "run(inputs, config)": running}
    texts = [f"def {head}:\n    " + "\n    ".join(body) for head, body in functions.items()]
    return "\n".join([*texts, *(["guard_tensors()"] if needs_guards(test) else [])])


def loading(test: Reproducer) -> str:
    """A kernel that is only compiled must also be loaded, for the driver to build it."""
    form = test.case["compile_only"]["form"] if "compile_only" in test.case else None
    return "._init_handles()" if form in ("ttir", "ttgir") and test.abilities.builds_for_gpu else ""


def needs_guards(test: Reproducer) -> bool:
    stray = test.stray
    return bool(stray and (stray["access"] == "write" or not test.only_in_interpreter))


def _has_dialects(test: Reproducer) -> bool:
    """A name that the case spells out is a parameter of its own, and not Intel's option."""
    configs, axes = (test.failing.config, test.passing or {}), test.code.launch_axes
    if "compile_only" in test.case and test.case["compile_only"]["form"] == "spirv":
        return False
    if "grf_mode" in axes and any(c.get("grf_mode", "default") != "default" for c in configs):
        return True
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
    return (
        '"""'
        + "".join(re.sub(r"[^\w ,.:;=()'/+*#-]", "?", line)[:300] + "\n" for line in lines)
        + '"""'
    )


def _time_limit(record: Record) -> int:
    """For one launch. It compiles anew, which the sweep may not have had to."""
    compiling, metrics = 10, record.metrics
    return compiling + int(metrics.get("timeout_s") or 300 + 4 * metrics.get("cell_s", 0))
