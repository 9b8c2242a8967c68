"""Who is at fault, from a cell and its controls. docs/findings.md has the reasoning as a table.

The compiler is accused only once every other explanation has been tried and has failed.
"""

from __future__ import annotations

from xnb.findings import edges
from xnb.findings.blame_values import judge_values
from xnb.findings.evidence import RAN, Evidence, Verdict, line_of, scale_between
from xnb.findings.markdown import code
from xnb.model.axes import key_of
from xnb.model.controls import Controls
from xnb.model.records import Record, Run

DEVICE_FAULTS = ("illegal_access", "misaligned_address", "kernel_exception", "segfault")
_MISUSE = ("cpu_tensor", "no_allocator", "no_output", "undefined_name")
_MARGIN = 20  # by which a cell must outlast what its size explains, to count as hung


def of_group(run: Run, group: list[Record]) -> Verdict:
    controlled = [record for record in group if key_of(record.config) in run.controls]
    verdicts = [judge(run, r, run.controls.get(key_of(r.config))) for r in controlled or group[:1]]
    culprits = sorted({culprit for culprit, _ in verdicts} - {"unknown"})
    if len(culprits) > 1:
        return "unknown", f"The cells that were examined disagree: {' and '.join(culprits)}."
    doubtful = [verdict for verdict in verdicts if verdict[0] == "unknown"]
    if doubtful and culprits in ([], ["compiler"]):  # one doubt is enough to hold back that one
        return doubtful[0]
    return next(verdict for verdict in verdicts if verdict[0] != "unknown")


def judge(run: Run, record: Record, controls: Controls | None) -> Verdict:
    if verdict := _from_the_error(record):
        return verdict
    if not controls:
        return "unknown", "No controls were run; diagnose runs them."
    seen = Evidence(run, record, controls)
    if seen.facts.get("out_of_bounds"):
        return _stray_access(seen)
    if record.cause in ("shape_mismatch", "dtype_mismatch"):  # no kernel decides those
        if controls["interpreter"].get("cause") == record.cause:
            return "kernel", "The case returns the same wrong form in the interpreter."
        return "unknown", "Either the launch code or the target's torch: the interpreter differs."
    if record.phase != "compile" and (place := seen.facts.get("misaligned")):
        return "kernel", f"In {line_of(place)}, an address is not aligned for its type."
    if record.status in ("wrong", "flaky"):
        return _endless_loop(seen) or judge_values(seen)
    if record.status == "timeout":
        return _timeout(seen)
    if seen.status("interpreter") in ("compile_error", "runtime_error", "crash"):
        if record.phase == "compile" and record.stage != "frontend":
            return "unknown", "Either the kernel or the compiler: the interpreter fails on it too."
        return "kernel", f"The interpreter fails too: {code(controls['interpreter']['message'])}."
    if record.phase != "compile" or record.cause == "host_memory":
        return _at_run_time(seen)
    return _at_compile_time(seen)


def _from_the_error(record: Record) -> Verdict | None:
    if record.stage == "opencl":  # in older files: such a cell is now invalid
        return (
            "unknown",
            "The CPU runtime that stands in for the GPU could not build it. Try a GPU.",
        )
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
    return None


def _stray_access(seen: Evidence) -> Verdict:
    where = f", in {line_of(seen.facts['stray'])}" if "stray" in seen.facts else ""
    reason = f"In the interpreter too, it reads or writes outside its tensors' memory{where}."
    overflows = [each for each in seen.facts.get("undefined", []) if each["rule"] == "overflow"]
    if overflows:
        reason += f" Before that, an integer overflows in {line_of(overflows[-1])}."
    return "kernel", reason


def _at_run_time(seen: Evidence) -> Verdict:
    record, ran = seen.record, seen.status("interpreter") in RAN
    if verdict := seen.undefined_behaviour():
        return verdict
    is_fault = record.cause in DEVICE_FAULTS and record.phase == "run"
    recurs = seen.status("repeats") == record.status
    traced = ran and seen.looked_for_undefined and seen.facts["launches"]
    if is_fault and recurs and traced and not seen.doubt_about_the_source():
        return seen.accuse_compiler("the interpreter runs it", "the fault recurs")
    outcome = "runs it" if ran else "gave no answer"
    return "unknown", f"Either the launch, the compiler or the driver: the interpreter {outcome}."


def _at_compile_time(seen: Evidence) -> Verdict:
    record, ran = seen.record, seen.status("interpreter") in RAN
    if record.stage == "frontend" and record.status != "crash":
        return "unknown", (
            "Either the kernel or Triton's front end, which refused source that the laxer "
            "interpreter may accept."
        )
    if not ran or seen.status("repeats") != record.status:
        why = "it did not fail so again" if ran else "the interpreter could not run it"
        return "unknown", f"Either the compiler or the kernel: {why}."
    return "compiler", "The front end accepts the source, the interpreter runs it, and it recurs."


def _timeout(seen: Evidence) -> Verdict:
    record, facts = seen.record, seen.facts
    if record.phase != "run":
        return "unknown", f"The {record.phase} phase may be only slow; try a longer timeout."
    if verdict := _endless_loop(seen) or seen.undefined_behaviour():
        return verdict
    # Programs that wait for each other may deadlock only on a device.
    sound = seen.looked_for_undefined and not (
        facts.get("atomics") or seen.doubt_about_the_source()
    )
    recurs = seen.status("repeats") == "timeout"
    if sound and recurs and facts["launches"]:
        seconds = seen.controls["interpreter"]["seconds"]
        return seen.accuse_compiler(f"the interpreter ends in {seconds:.1f} s", "the hang recurs")
    return "unknown", "Either the kernel, the compiler or too short a timeout; try a longer one."


def _endless_loop(seen: Evidence) -> Verdict | None:
    """Slow is not hung: it must take far more than its size explains."""
    if seen.facts.get("stuck"):
        place = line_of(seen.facts["loop"])
        return "kernel", f"The loop in {place} never ends: a turn changes nothing."
    if seen.status("interpreter") != "timeout" or seen.status("neighbour") != "pass":
        return None
    control, nearest = seen.controls["neighbour"], edges.nearest_passing(seen.run, seen.record)
    config = control.get("config") or (nearest and nearest.config)
    if not config:
        return None
    scale = scale_between(seen.record.config, config)
    if seen.looked_for_undefined:
        turns, usual = seen.facts.get("turns", 0), control.get("facts", {}).get("turns", 0)
        if turns > _MARGIN * scale**2 * (usual + 1) and not seen.facts.get("atomics"):
            return "kernel", (
                f"The loop in {line_of(seen.facts['loop'])} does not end in the interpreter. "
                f"It was stopped after {turns:,} turns; in the nearest good configuration no loop "
                f"takes over {usual:,}."
            )
    elif _MARGIN * scale * control["seconds"] < seen.record.metrics.get("timeout_s", 0):
        return "kernel", "It hangs in the interpreter too, where its neighbour ends at once."
    return None
