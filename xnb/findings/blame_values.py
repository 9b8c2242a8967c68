"""Who is at fault for a wrong answer. The first explanation that holds decides."""

from __future__ import annotations

from xnb.findings.evidence import RAN, Evidence, Verdict, named
from xnb.model.records import Record

_ROUNDING_MARGIN = 16  # one run with bad rounding is a sample of what rounding can do, not a bound
_NEARLY_ALL = 0.9
_EPSILON = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}


def judge_values(seen: Evidence) -> Verdict:
    if not seen.facts.get("launches", 1):
        return "unknown", "No Triton kernel ran, so it is the launch code or torch."
    if seen.status("float64") == "pass" and not _varies(seen):
        return "precision", "The output agrees with a float64 reference: the reference lost it."
    if seen.status("interpreter") not in RAN:
        return "unknown", "Either the kernel or the compiler: the interpreter could not run it."
    return (
        _race(seen)
        or _precision(seen)
        or seen.undefined_behaviour()
        or _wrong_in_interpreter(seen)
        or _doubt(seen)
        or _compiler(seen)
    )


def _varies(seen: Evidence) -> bool:
    return seen.record.status == "flaky" or seen.status("repeats") in ("flaky", "pass")


def _race(seen: Evidence) -> Verdict | None:
    proofs = {
        "with one warp it passes": seen.status("one_warp") == "pass",
        "repeats differ": _varies(seen),
        "the result depends on who goes first": seen.controls.get("order_matters"),
    }
    proof = next((words for words, holds in proofs.items() if holds), None)
    if seen.hazard and proof:
        return "race", f"{seen.hazard}, and {proof}."
    return None


def _wrong_in_interpreter(seen: Evidence) -> Verdict | None:
    if seen.status("interpreter") != "wrong":
        return None
    if seen.facts.get("bf16") and not seen.looked_for_undefined:  # controls in an older file
        return "unknown", "Either the kernel or the compiler: bfloat16 was only imitated."
    return "kernel", "The interpreter, which compiles nothing, also disagrees with the reference."


def _rounding_can_cause(seen: Evidence, margin: float = _ROUNDING_MARGIN) -> bool:
    if "rough" in seen.controls and "excess" in seen.controls["rough"]:
        return seen.controls["rough"]["excess"] <= margin
    possible = seen.controls["rough"]["max_abs_error"] if seen.status("rough") == "wrong" else 0
    return 0 < seen.record.metrics.get("max_abs_error", 0) <= margin * possible


def _source_of_rounding(seen: Evidence) -> str:
    return "tf32 in `tl.dot`" if seen.facts.get("tf32") else "rounding in the kernel's own types"


def _precision(seen: Evidence) -> Verdict | None:
    if seen.status("interpreter") == "wrong":
        if seen.status("wide") == "pass":
            return "precision", "The interpreter is wrong too, and right if it computes in float64."
        if _in_last_places(seen.record):
            return "precision", "The interpreter is off too, by the size of rounding."
        return None
    can_cause = _rounding_can_cause(seen)
    takes_turns = seen.facts.get("atomics") and (
        _varies(seen) or seen.controls.get("order_matters")
    )
    if can_cause and takes_turns:
        return "precision", (
            "There is no race, but the order in which programs take their turn changes the "
            "rounding, and rounding can cause as large an error."
        )
    as_much = f"Given {_source_of_rounding(seen)}, the interpreter errs by as much"
    looks_like_it = {"rounding" in digest["patterns"] for digest in seen.record.lanes} == {True}
    if looks_like_it and can_cause:
        return "precision", f"{as_much}."
    if _rounding_can_cause(seen, 2) and seen.controls["rough"].get("reach", 0) >= _NEARLY_ALL:
        return "precision", f"{as_much}, in the same values."
    if looks_like_it and seen.facts.get("bf16") and not seen.looked_for_undefined:  # older files
        return "precision", "The kernel computes in bfloat16, and the error is of that size."
    if _in_last_places(seen.record):
        return "precision", "The error is a few units in the last place; the tolerance is tighter."
    return None


def _doubt(seen: Evidence) -> Verdict | None:
    if _rounding_can_cause(seen):
        source = _source_of_rounding(seen)
        return "unknown", f"Either precision or the compiler: {source} can cause as large an error."
    if seen.controls.get("order_matters") and seen.looked_for_undefined:
        return "race", "The wrong values depend on the order in which programs reach an atomic."
    recurs = seen.status("repeats") in (None, "wrong", "flaky")
    # Two orders of atomics were tried, and a device has many more.
    may_vary = seen.facts.get("atomics") or not seen.looked_for_undefined
    doubts = {
        "it did not fail in this way again": not recurs,
        "repeats differ": _varies(seen) and may_vary,
        "it depends on the order of atomics": seen.controls.get("order_matters"),
        "`launch` draws random numbers": seen.facts.get("random")
        and (_varies(seen) or seen.run.abilities.on_device),
    }
    present = (words for words, holds in doubts.items() if holds)
    doubt = seen.doubt_about_the_source() or next(present, None)
    if doubt:
        return "unknown", f"Either the kernel or the compiler: no fault was found, but {doubt}."
    return None


def _compiler(seen: Evidence) -> Verdict:
    if seen.has_reference:
        first = "the interpreter agrees with the reference"
    elif (witness := seen.witness()) is not None:
        first = f"with no reference, the interpreter agrees with the target at {named(witness)}"
    elif seen.status("repeats") == "flaky":
        first = "the interpreter runs it"
    else:
        return seen.stand_in_at_fault() or (
            "unknown",
            "Either the compiler or the interpreter, which is the only oracle: the two agree in no "
            "configuration for these inputs. Add `reference(inputs)` to decide.",
        )
    repeats = "repeats differ, though the source is deterministic"
    return seen.accuse_compiler(
        first, "rounding cannot cause such an error", repeats if _varies(seen) else "repeats agree"
    )


def _in_last_places(record: Record) -> bool:
    """Within rounding of the output's own type: float32's rounding is not float64's."""
    return bool(record.lanes) and all(
        "rounding" in digest["patterns"]
        and digest["patterns"]["rounding"]["relative"]
        <= _ROUNDING_MARGIN * _EPSILON.get(digest["dtype"], 0)
        for digest in record.lanes
    )
