"""Who is at fault, from a cell and its controls. docs/findings.md has the reasoning as a table.

The compiler is accused only once every other explanation has been tried and has failed.
"""

from __future__ import annotations

import re

from xnb.markdown import code
from xnb.records import Json, Record

Verdict = tuple[str, str]  # the blame, and the reason in words
_ROUNDING_MARGIN = 16  # one rough run is a sample of what rounding can do, not a bound
_EPSILON = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
_MISUSE = ("cpu_tensor", "no_output", "undefined_name")
_PASS_NAMES = (
    r"Pipeline failed while executing \[`(\w+)`",
    r"Running pass ['\"]([^'\"\n]{1,80})['\"]",
    r"failed to (?:legalize|lower) operation '([\w.]+)'",
    r"/(\w+)\.cpp:\d+: [^\n]{0,2000}Assertion",
)


def compiler_pass(record: Record) -> str | None:
    found = (re.search(pattern, record.log) for pattern in _PASS_NAMES)
    return next((match[1] for match in found if match), None)


def judge(record: Record, controls: Json | None) -> Verdict:
    if record.cause == "uni_sram":
        return "unknown", (
            "Either resources or the compiler: Kunlunxin's back end reports any failed pass "
            "as a lack of on-chip memory."
        )
    if record.status == "out_of_resources":
        return "resources", "The toolchain itself reports the limit."
    if record.cause in _MISUSE:
        return "kernel", "The error is in the case's own code."
    if record.cause == "case_error":
        return "unknown", f"It failed in the case's {record.phase} step, outside any kernel."
    if not controls:
        return "unknown", "No controls were run; diagnose runs them."
    interpreter = controls["interpreter"]
    facts = interpreter.get("facts", {})
    if facts.get("out_of_bounds"):
        return "kernel", "In the interpreter too, it reads or writes outside its tensors' memory."
    if record.cause in ("shape_mismatch", "dtype_mismatch"):  # no kernel decides those
        if interpreter.get("cause") == record.cause:
            return "kernel", "The case returns the same wrong form in the interpreter."
        return "unknown", "Either the launch code or the target's torch: the interpreter differs."
    if record.status in ("wrong", "flaky"):
        return _wrong_answer(record, controls, facts)
    if record.status == "timeout":
        return _timeout(record, controls)
    ran = interpreter["status"] in ("pass", "wrong")
    if interpreter["status"] in ("compile_error", "runtime_error", "crash"):
        if record.phase == "compile" and record.stage != "frontend":
            return "unknown", "Either the kernel or the compiler: the interpreter fails on it too."
        return "kernel", f"The interpreter fails too: {code(interpreter['message'])}."
    if record.phase != "compile" or record.cause == "host_memory":
        seen = "runs it" if ran else "gave no answer"
        return "unknown", f"Either the launch, the compiler or the driver: the interpreter {seen}."
    if record.stage == "frontend" and record.status != "crash":
        return "unknown", (
            "Either the kernel or Triton's front end, which refused source that the laxer "
            "interpreter may accept."
        )
    if not ran or controls.get("repeats", {}).get("status") != record.status:
        why = "it did not fail so again" if ran else "the interpreter could not run it"
        return "unknown", f"Either the compiler or the kernel: {why}."
    return "compiler", "The front end accepts the source, the interpreter runs it, and it recurs."


def _timeout(record: Record, controls: Json) -> Verdict:
    if record.phase != "run":
        return "unknown", f"The {record.phase} phase may be only slow; try a longer timeout."
    neighbour = controls.get("neighbour", {})
    quick = neighbour.get("seconds", float("inf")) < record.metrics.get("timeout_s", 0) / 20
    if controls["interpreter"]["status"] == "timeout" and quick and neighbour["status"] == "pass":
        return "kernel", "It hangs in the interpreter too, where its neighbour ends at once."
    return "unknown", "Either the kernel, the compiler or too short a timeout."


def _wrong_answer(record: Record, controls: Json, facts: Json) -> Verdict:
    def status(name: str) -> str | None:
        return controls.get(name, {}).get("status")

    def explains(name: str) -> bool:
        """Does this change to the interpreter give an error of the size that was seen?"""
        error = controls.get(name, {}).get("max_abs_error", 0)
        seen = record.metrics.get("max_abs_error", 0)
        return status(name) == "wrong" and 0 < seen <= _ROUNDING_MARGIN * error

    patterns = {name for digest in record.lanes for name in digest["patterns"]}
    varies = record.status == "flaky" or status("repeats") in ("flaky", "pass")
    hazard = facts.get("hazard")
    if not facts.get("launches", 1):
        return "unknown", "No Triton kernel ran, so it is the launch code or torch."
    if status("float64") == "pass" and not varies:
        return "precision", "The output agrees with a float64 reference: the reference lost it."
    if status("interpreter") not in ("pass", "wrong"):
        return "unknown", "Either the kernel or the compiler: the interpreter could not run it."
    if hazard and (varies or status("one_warp") == "pass" or controls.get("order_matters")):
        proof = "repeats differ" if varies else "the result depends on who goes first"
        proof = "with one warp it passes" if status("one_warp") == "pass" else proof
        return "race", f"{hazard}, and {proof}."
    if status("interpreter") == "wrong":
        if facts.get("bf16"):
            return (
                "unknown",
                "Either the kernel or the compiler: the interpreter only imitates bfloat16.",
            )
        if status("wide") == "pass":
            return "precision", "The interpreter is wrong too, and right if it computes in float64."
        if _in_last_places(record):
            return "precision", "The interpreter is off too, by the size of rounding."
        return "kernel", "The interpreter, which compiles nothing, is wrong too."
    if status("garbage") == "wrong":
        return "kernel", "It uses lanes of a masked load with no `other`, which are undefined."
    if explains("rough") or (facts.get("bf16") and "rounding" in patterns):
        source = "tf32 in `tl.dot`" if facts.get("tf32") else "rounding in the kernel's own types"
        if "rounding" in patterns:
            return "precision", f"Given {source}, the interpreter errs by as much."
        return "unknown", f"Either precision or the compiler: {source} can cause as large an error."
    if _in_last_places(record):
        return "precision", "The error is a few units in the last place; the tolerance is tighter."
    doubts = {
        "repeats differ": varies,
        f"{hazard}".lower(): hazard,
        "it depends on the order of atomics": controls.get("order_matters"),
        "it is too large to trace for races": facts.get("incomplete"),
        "a control did not finish": any(
            status(name) not in (None, "pass", "wrong") for name in ("repeats", "rough", "garbage")
        ),
    }
    if doubt := next((words for words, present in doubts.items() if present), None):
        return "unknown", f"Either a race or the compiler: the interpreter is right, but {doubt}."
    return "compiler", (
        "The interpreter is right, repeats agree, no two lanes race, and neither rounding "
        "nor undefined lanes explain it."
    )


def _in_last_places(record: Record) -> bool:
    """Within rounding of the output's own type: float32's rounding is not float64's."""
    return bool(record.lanes) and all(
        digest["patterns"].get("rounding", {}).get("relative", 1)
        <= _ROUNDING_MARGIN * _EPSILON.get(digest["dtype"], 0)
        for digest in record.lanes
    )
