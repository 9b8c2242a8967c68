"""Who is at fault, from a cell and its controls. docs/findings.md has the reasoning as a table.

The compiler is accused only once every other explanation has been tried and has failed.
"""

from __future__ import annotations

from xnb.findings.markdown import code
from xnb.model.axes import key_of
from xnb.model.controls import Blame, ControlName, Controls, TraceFacts
from xnb.model.records import Record, Run
from xnb.model.statuses import Status

Verdict = tuple[Blame, str]  # the blame, and the reason in words
_ROUNDING_MARGIN = 16  # one run with bad rounding is a sample of what rounding can do, not a bound
_EPSILON = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
_MISUSE = ("cpu_tensor", "no_output", "undefined_name")


def of_group(run: Run, group: list[Record]) -> Verdict:
    controlled = [record for record in group if key_of(record.config) in run.controls]
    verdicts = [judge(r, run.controls.get(key_of(r.config))) for r in controlled or group[:1]]
    culprits = sorted({culprit for culprit, _ in verdicts} - {"unknown"})
    if len(culprits) > 1:
        return "unknown", f"The cells that were examined disagree: {' and '.join(culprits)}."
    doubtful = [verdict for verdict in verdicts if verdict[0] == "unknown"]
    if doubtful and culprits in ([], ["compiler"]):  # one doubt is enough to hold back that one
        return doubtful[0]
    return next(verdict for verdict in verdicts if verdict[0] != "unknown")


def judge(record: Record, controls: Controls | None) -> Verdict:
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
    if not ran or _status(controls, "repeats") != record.status:
        why = "it did not fail so again" if ran else "the interpreter could not run it"
        return "unknown", f"Either the compiler or the kernel: {why}."
    return "compiler", "The front end accepts the source, the interpreter runs it, and it recurs."


def _status(controls: Controls, name: ControlName) -> Status | None:
    return controls[name]["status"] if name in controls else None


def _timeout(record: Record, controls: Controls) -> Verdict:
    if record.phase != "run":
        return "unknown", f"The {record.phase} phase may be only slow; try a longer timeout."
    passes = _status(controls, "neighbour") == "pass"
    quick = passes and controls["neighbour"]["seconds"] < record.metrics.get("timeout_s", 0) / 20
    if controls["interpreter"]["status"] == "timeout" and quick:
        return "kernel", "It hangs in the interpreter too, where its neighbour ends at once."
    return "unknown", "Either the kernel, the compiler or too short a timeout."


def _wrong_answer(record: Record, controls: Controls, facts: TraceFacts) -> Verdict:
    def status(name: ControlName) -> Status | None:
        return _status(controls, name)

    def explains(name: ControlName) -> bool:
        """Does this change to the interpreter give an error of the size that was seen?"""
        if status(name) != "wrong":
            return False
        seen = record.metrics.get("max_abs_error", 0)
        return 0 < seen <= _ROUNDING_MARGIN * controls[name]["max_abs_error"]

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
    needed: list[ControlName] = ["repeats", "rough", "garbage"]
    unfinished = any(status(name) not in (None, "pass", "wrong") for name in needed)
    doubts = (
        (varies, "repeats differ"),
        (hazard, str(hazard).lower()),
        (controls.get("order_matters"), "it depends on the order of atomics"),
        (facts.get("incomplete"), "it is too large to trace for races"),
        (unfinished, "a control did not finish"),
    )
    for present, doubt in doubts:
        if present:
            reason = f"Either a race or the compiler: the interpreter is right, but {doubt}."
            return "unknown", reason
    return "compiler", (
        "The interpreter is right, repeats agree, no two lanes race, and neither rounding "
        "nor undefined lanes explain it."
    )


def _in_last_places(record: Record) -> bool:
    """Within rounding of the output's own type: float32's rounding is not float64's."""
    return bool(record.lanes) and all(
        "rounding" in digest["patterns"]
        and digest["patterns"]["rounding"]["relative"]
        <= _ROUNDING_MARGIN * _EPSILON.get(digest["dtype"], 0)
        for digest in record.lanes
    )
