"""Decide who is at fault for a wrong result. The first explanation that holds decides."""

from __future__ import annotations

from dataclasses import replace

from xnb.findings.evidence import KERNEL_OR_COMPILER, RAN, Diagnosis, Evidence, line_of, undecided
from xnb.findings.markdown import code
from xnb.findings.signature import corrupts_values
from xnb.model.axes import describe

_ROUNDING_MARGIN = 16  # one run with bad rounding is a sample of what rounding can do, not a bound
_SAME_SIZE = 4  # within this factor, that run has shown that rounding gives such an error
_CLOSE, _NEARLY_ALL = 2, 0.9  # a larger error needs this factor, in this share of its values


def judge_values(seen: Evidence) -> Diagnosis:
    if not seen.facts.get("launches", 1):
        return undecided("the launch code or torch", "No Triton kernel ran.")
    if seen.status("float64") == "pass" and not seen.varies:
        return Diagnosis(
            "precision",
            "The result matches the reference when that is computed in float64. So it is the "
            "reference that loses precision.",
        )
    if seen.status("interpreter") not in RAN:
        return undecided(KERNEL_OR_COMPILER, "Triton's interpreter could not run the kernel.")
    return (
        _dead_lanes(seen)
        or _race(seen)
        or _precision(seen)
        or seen.undefined_behaviour()
        or _wrong_in_interpreter(seen)
        or _doubt(seen)
        or _compiler(seen)
    )


def judge_check(seen: Evidence, rounding: Diagnosis | None) -> Diagnosis:
    """Judge a program whose own check fails. `rounding` is given if a launch differs only by that."""
    compared = seen.controls.get("compared", "")
    if seen.status("interpreter") == "wrong":
        reason = "Its check also fails in Triton's interpreter, which uses no compiler."
        found = _dead_lanes(seen) or seen.undefined_behaviour()
        if not found and seen.status("wide") == "pass":
            found = _precision(seen)
        return found or Diagnosis("kernel", reason)
    if rounding:
        return rounding
    if compared != "all":
        why = f" Not each launch could be compared: {code(compared)}." if compared else ""
        return undecided(KERNEL_OR_COMPILER, f"No wrong launch was found.{why}")
    same = "Each launch agrees with Triton's interpreter, but for rounding."
    if seen.status("rough") == "wrong":
        return Diagnosis(
            "precision", f"{same} With {_source_of_rounding(seen)}, the check fails there too."
        )
    return undecided("the kernel, torch on this device, or a check that is too strict", same)


def _dead_lanes(seen: Evidence) -> Diagnosis | None:
    facts = seen.controls["neutral"].get("facts", {}) if seen.status("neutral") == "pass" else {}
    if "dead_lanes" not in facts:
        return None
    reason = (
        f"The lanes that a mask leaves out are not neutral in {line_of(facts['dead_lanes'])}, and "
        f"line {facts['reduced']['line']} reduces them with the others. Without them the result is "
        "right. Mask that value with `tl.where`."
    )
    return Diagnosis("kernel", reason, place=facts["dead_lanes"])


def _race(seen: Evidence) -> Diagnosis | None:
    if not seen.hazard:
        return None
    if seen.status("one_warp") == "pass":
        proof = "With `num_warps=1` it passes."
    elif seen.varies:
        proof = "The result changes from run to run."
    elif seen.controls.get("order_matters"):
        proof = "The result depends on the order of execution."
    else:
        return None
    return Diagnosis("race", f"{seen.hazard}. {proof}", place=seen.culprit("racing"))


def _wrong_in_interpreter(seen: Evidence) -> Diagnosis | None:
    if seen.status("interpreter") != "wrong":
        return None
    if seen.facts.get("bf16") and not seen.looked_for_undefined:  # controls in an older file
        return undecided(
            KERNEL_OR_COMPILER,
            "The result is also wrong in Triton's interpreter, but that only approximated bfloat16.",
        )
    return Diagnosis(
        "kernel", "The result is also wrong in Triton's interpreter, which uses no compiler."
    )


def _rounding_can_cause(seen: Evidence, margin: float = _ROUNDING_MARGIN) -> bool:
    worst_rounding = seen.controls.get("rough")
    if worst_rounding is None:
        return False
    if "excess" in worst_rounding:
        return worst_rounding["excess"] <= margin
    possible = worst_rounding["max_abs_error"] if worst_rounding["status"] == "wrong" else 0
    return 0 < seen.record.metrics.get("max_abs_error", 0) <= margin * possible


def _source_of_rounding(seen: Evidence) -> str:
    if seen.facts.get("tf32"):
        return "the tf32 rounding of `tl.dot`"
    return "the worst rounding that the kernel's dtypes allow"


def _precision(seen: Evidence) -> Diagnosis | None:
    """Blame rounding only if some run produced a like error, and never by the size alone."""
    order_varies = seen.varies or seen.controls.get("order_matters")
    patterns = [each["patterns"].keys() for each in seen.record.lanes]
    is_small = bool(patterns) and all(each & {"rounding", "small_error"} for each in patterns)
    similar = (
        f"With {_source_of_rounding(seen)}, the error in Triton's interpreter is of the same "
        "order or larger"
    )
    if seen.status("wide") == "pass":
        return Diagnosis(
            "precision",
            "The result is also wrong in Triton's interpreter, but it is correct when the "
            "interpreter computes in float64.",
        )
    if _rounding_can_cause(seen) and seen.facts.get("atomics") and order_varies:
        return Diagnosis(
            "precision",
            "No data race was found. The order in which programs reach an atomic operation "
            "changes the rounding, and rounding can cause an error of this size.",
        )
    if is_small and _rounding_can_cause(seen, _SAME_SIZE):
        return Diagnosis("precision", f"{similar}.")
    is_close = seen.status("interpreter") != "wrong" and _rounding_can_cause(seen, _CLOSE)
    if is_close and seen.controls["rough"].get("reach", 0) >= _NEARLY_ALL:
        return Diagnosis("precision", f"{similar}, in nearly all of the same values.")
    return None


def _doubt(seen: Evidence) -> Diagnosis | None:
    if _rounding_can_cause(seen):
        reason = f"An error not much smaller than this can come from {_source_of_rounding(seen)}."
        doubt = undecided("floating-point rounding or the compiler", reason)
        return replace(doubt, may_be_rounding=True)
    if seen.controls.get("order_matters") and seen.looked_for_undefined:
        return Diagnosis(
            "race",
            "The wrong values depend on the order in which programs reach an atomic operation.",
        )
    if why := seen.doubt_about_the_source() or _doubt_about_repeats(seen):
        return undecided(KERNEL_OR_COMPILER, f"No fault in the kernel was proven. {why}")
    return None


def _doubt_about_repeats(seen: Evidence) -> str | None:
    again = seen.controls.get("repeats")
    if again and not corrupts_values(again["status"], again.get("cause")):
        return "It did not fail in the same way when it was run again."
    # Two orders of atomics were tried, and a device has many more.
    if seen.varies and (seen.facts.get("atomics") or not seen.looked_for_undefined):
        return "The result changes from run to run."
    if seen.controls.get("order_matters"):
        return "The result depends on the order of atomic operations."
    return None


def _compiler(seen: Evidence) -> Diagnosis:
    witness = seen.witness()
    if seen.has_reference:
        in_interpreter = "the result matches the reference"
    elif seen.status("check") == "pass":
        in_interpreter = "the code's own check passes"
    elif witness is not None:
        in_interpreter = (
            f"the result is different, although the two agree with {code(describe(witness))}"
        )
    elif seen.status("repeats") == "flaky":
        in_interpreter = "the kernel runs"
    else:
        return seen.cpu_runtime_at_fault() or undecided(
            "the compiler or Triton's interpreter",
            "The expected values come only from the interpreter, and no tested configuration "
            "matches them for these inputs. To decide, add `reference(inputs)` to the test case.",
        )
    checks = ["Checked floating-point rounding: it cannot cause such an error."]
    if seen.varies:
        checks.append(
            "Checked by running it again: the result changes, but the source is deterministic."
        )
    elif seen.status("repeats") == "wrong":
        checks.append("Checked by running it again: it is wrong each time, and the runs agree.")
    return seen.accuse_compiler(in_interpreter, *checks)
