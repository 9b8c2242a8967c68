"""The script in a comment, as a person would write it: the kernel, its inputs, a launch and an assert."""

from __future__ import annotations

import ast
import re
import textwrap

from xnb.export import case_code, own_script, repro
from xnb.export.reproducer import Code, Reproducer, keywords, literal
from xnb.model.axes import Config, switches_of
from xnb.model.lanes import LaneDigest, index_in, wrong_values
from xnb.pysource.text import formatted, strings_in

_TREE_MAP = "from torch.utils._pytree import tree_map_only"


def plain_script(test: Reproducer) -> str:
    if test.run.program:
        return own_script.plain(test)
    twin = _twin(test)
    code = test.code if twin else test.failing_code
    steps = formatted("\n".join(_steps(test, code, twin)))
    future, case = repro.split_future(code.source)
    switches = test.ambient_switches | switches_of(test.failing.config)
    switches |= {} if test.abilities.compiles else {"TRITON_INTERPRET": "1"}
    start = [f"os.environ[{literal(k)}] = {literal(v)}" for k, v in switches.items() if v]
    start = ["import os", "", *start, ""] if start else []
    imports = [
        f"import {name}"
        for name in ("torch", "triton")
        if f"{name}." in steps and name not in case_code.definitions(case)
    ]
    imports += [_TREE_MAP] if "tree_map_only" in steps else []
    body = case_code.statements(case)
    first = next((n for n in body if not isinstance(n, ast.Import | ast.ImportFrom)), None)
    lines = case.split("\n")
    at = body[body.index(first) - 1].end_lineno if first and first is not body[0] else 0
    lines[at:at] = imports
    return "\n".join([*future, *start, *lines, "", "", repro.with_helpers(steps)])


def _twin(test: Reproducer) -> Config | None:
    """Return a passing configuration with the same inputs, if that must give the expected values."""
    if test.expected != "interpreter" or test.passing is None:
        return None
    changed = {name for name, value in test.passing.items() if value != test.failing.config[name]}
    tiles = {name for name in changed if re.search("(?i)block|tile|^num_", name)}
    return test.passing if changed == tiles - set(test.code.input_axes) and not test.tuned else None


def _steps(test: Reproducer, code: Code, twin: Config | None) -> list[str]:
    config, digests, device = test.failing.config, test.failing.lanes, literal(test.device)
    steps = ["guard_tensors()"] if repro.needs_guards(test) else []
    if any("never_written" in digest["patterns"] for digest in digests):
        steps += ["torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty"]
    steps += [_pin(test, name) for name in test.tuned]
    if re.search(r"\brand|normal|uniform|bernoulli", code.source) or case_code.other_modules(
        code.source
    ):
        steps += ["torch.manual_seed(0)"]
        steps += [f"{name}.seed(0)" for name in _generators(code.source)]
    by_value = test.expected == "interpreter" and not twin and digests
    if by_value and not test.abilities.on_device and test.abilities.compiles:
        steps += [
            f"inputs = {code.make_inputs(_texts(config), literal('cpu'))}  # its random numbers"
        ]
        steps += [f"inputs = tree_map_only(torch.Tensor, lambda x: x.to({device}), inputs)"]
    else:
        steps += [f"inputs = {code.make_inputs(_texts(config), device)}"]
    copies = "tree_map_only(torch.Tensor, torch.clone, inputs)"
    if not (digests or test.failing.status == "wrong") or test.failing.stray or not test.expected:
        waits = [f"torch.{test.device}.synchronize()"] if test.device != "cpu" else []
        return [*steps, _launch(test, code, "inputs", config) + repro.loading(test), *waits]
    if test.expected == "reference":
        on_cpu = 'tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), inputs)'
        steps += [f"expected = reference({on_cpu})"]
    elif not by_value:
        steps += [f"expected = {_launch(test, code, copies, twin or config)}"]
    checking = [f"result = {_launch(test, code, copies if test.varies else 'inputs', config)}"]
    checking += [_assert(digests[0] if digests else None, code, bool(by_value))]
    if test.varies:
        loop = f"for _ in range({repro.REPEATS}):  # it does not fail every time"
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
