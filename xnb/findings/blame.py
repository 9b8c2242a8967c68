"""Decide who is at fault, from a cell and its controls. docs/find-the-cause.md has the table.

The compiler is accused only once every other explanation has been tried and has failed.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from xnb.findings import compiler_text, edges, lanes
from xnb.findings.blame_values import judge_check, judge_values
from xnb.findings.evidence import (
    KERNEL_OR_COMPILER,
    RAN,
    Diagnosis,
    Evidence,
    line_of,
    undecided,
)
from xnb.findings.markdown import code, plain
from xnb.findings.signature import corrupts_values, signature_of
from xnb.model.axes import Config, describe, is_number, key_of
from xnb.model.controls import Controls, Undefined
from xnb.model.header import FORM_NAMES
from xnb.model.launches import WrongLaunch, WrongLine
from xnb.model.program import FAILED_CHECK
from xnb.model.records import Record, Run
from xnb.model.strays import Place
from xnb.model.versions import TRITON_AXIS

_CLEAREST_FIRST = ("kernel", "race", "resources", "unknown", "compiler", "precision")
_DEVICE_FAULTS = ("illegal_access", "misaligned_address", "kernel_exception", "segfault")
NOT_DIAGNOSED = "No checks were run to find it. xnb runs them with `--diagnose` or `diagnose()`."
_NOT_AGAIN = "It did not fail in the same way on a second try."
_MISUSE = ("cpu_tensor", "no_allocator", "no_output", "undefined_name")
_CRASHES = ("compiler_assertion", "igc_crash", "compiler_crash", "segfault")
_MARGIN = 20  # by which a cell must outlast what its size explains, to count as hung


def of_group(run: Run, group: list[Record]) -> Diagnosis:
    """Return what the clearest configuration proves. Narrow dtypes hide a fault behind rounding."""
    examined = [record for record in group if key_of(record.config) in run.controls] or group[:1]
    found = [
        replace(judge(run, record, run.controls.get(key_of(record.config))), config=record.config)
        for record in examined
    ]
    clearest = min(found, key=lambda each: (_unclearness(each), each.place is None))
    others = (
        f"With {code(describe(each.config or {}))}, rounding alone can explain the error."
        for each in found
        if each.blame == "precision" != clearest.blame
    )
    return replace(clearest, checks=(*clearest.checks, *others))


def _unclearness(diagnosis: Diagnosis) -> int:
    """Rank a proven fault of the source first. One doubt is enough not to accuse the compiler."""
    if diagnosis.may_be_rounding:
        return len(_CLEAREST_FIRST)
    return _CLEAREST_FIRST.index(diagnosis.blame)


def is_memory_fault(record: Record) -> bool:
    return bool(record.stray) or (record.cause in _DEVICE_FAULTS and record.phase == "run")


def judge(run: Run, record: Record, controls: Controls | None) -> Diagnosis:
    is_program = run.program and record.failed and record.status != "timeout"
    found = _of_program(run, record, controls) if is_program else _of_case(run, record, controls)
    if found.blame == "kernel" and (version := passes_in_newer(controls)):
        reason = f"Its own interpreter fails too, but that of Triton {plain(version)} passes."
        found = undecided("this version of Triton", reason)
    if controls and "kernel" in controls:
        facts = controls["kernel"]
        return replace(found, kernel=facts["kernel"], functions=tuple(facts["functions"]))
    launch = controls.get("launch") if controls else None
    if launch is None:
        return found
    where = [_which_launch(launch)] if record.metrics.get("launches", 0) > 1 else []
    if found.blame == "compiler" and (line := launch.get("line")):
        where.append(_which_line(line))
        found = replace(found, line=line, place=line["place"] | {"kernel": launch["kernel"]})
    functions = tuple(launch["functions"])
    return replace(found, where=tuple(where), kernel=launch["kernel"], functions=functions)


def passes_in_newer(controls: Controls | None) -> str | None:
    """Return the later Triton in whose interpreter the code passes, if there is one."""
    newer = controls.get("newer") if controls else None
    return str(newer["config"][TRITON_AXIS]) if newer and newer["status"] == "pass" else None


def _which_launch(launch: WrongLaunch) -> str:
    caller = launch["caller"]
    at = f", at line {caller['line']} of {code(caller['file'])}" if caller["file"] else ""
    return f"The first launch that goes wrong is number {launch['number']}: {code(launch['kernel'])}{at}."


def _which_line(line: WrongLine) -> str:
    place = line["place"]
    if "last" in line:
        return (
            f"The first wrong value is between lines {place['line']} and {line['last']['line']} of "
            f"{code(place['file'])}. Watching a value there hides the fault."
        )
    if "lanes" not in line:
        return f"Every value is right until it is stored, in {line_of(place)}."
    return f"The first wrong value is in {line_of(place)}. {lanes.describe(line['lanes'])}"


def _of_program(run: Run, record: Record, controls: Controls | None) -> Diagnosis:
    """Judge the user's own code. A launch that differs from the interpreter's same launch decides."""
    if controls is None or _from_the_error(record):
        return _of_case(run, record, controls)
    seen, launch, rounding = Evidence(run, record, controls), controls.get("launch"), None
    if launch:
        alone = Record.from_json(launch["record"])
        if alone.failed:
            diagnosis = _of_launch(seen, launch, alone)
            if diagnosis.blame != "precision":
                return diagnosis
            rounding = diagnosis
        elif not record.stray:
            return undecided(
                "the compiler, the driver or a data race",
                "The launch that went wrong does not fail when it is made again by itself.",
            )
    if record.cause != FAILED_CHECK or seen.facts.get("out_of_bounds"):
        return rounding or _of_case(run, record, controls)
    return judge_check(seen, rounding)


def _of_launch(whole: Evidence, launch: WrongLaunch, record: Record) -> Diagnosis:
    """Judge a launch alone, as a case with no reference."""
    header = whole.run.header.copy()
    header["case"] = {"name": launch["kernel"], "source": "", "has_reference": False}
    controls: Any = launch.get("controls")
    if controls and whole.run.source.facts.get("is_checked"):
        controls = controls | {"check": whole.controls["interpreter"]}
    header["axes"] = list(record.config)
    return _of_case(Run(header, cells={key_of(record.config): record}), record, controls)


def _of_case(run: Run, record: Record, controls: Controls | None) -> Diagnosis:
    if diagnosis := _from_the_error(record):
        return diagnosis
    traced = controls["interpreter"] if controls else None
    # Only the interpreter knows a line. With a fault injected there, that proves nothing.
    is_proof = not record.inject or run.abilities.compiles
    stray = (traced and traced.get("stray")) or (record.stray if is_proof else None)
    if stray and "place" in stray and not (traced and "facts" in traced):
        return _out_of_bounds(stray["place"], [])
    if not controls:
        return Diagnosis("unknown", NOT_DIAGNOSED)
    seen = Evidence(run, record, controls)
    if "compile_only" in run.header["case"] and record.status != "timeout":
        return _without_source(seen)
    if seen.facts.get("out_of_bounds"):
        return _out_of_bounds(seen.facts.get("stray"), seen.facts.get("undefined", []))
    if record.cause in ("shape_mismatch", "dtype_mismatch"):  # no kernel decides those
        return _wrong_shape_or_dtype(seen)
    if record.phase != "compile" and (place := seen.facts.get("misaligned")):
        reason = f"In {line_of(place)}, an address is not aligned for its type."
        return Diagnosis("kernel", reason, place=place)
    if record.stray:
        return _at_run_time(seen)
    if record.status in ("wrong", "flaky"):
        return _endless_loop(seen) or judge_values(seen)
    if record.status == "timeout":
        return _timeout(seen)
    if seen.status("interpreter") in ("compile_error", "runtime_error", "crash"):
        if record.phase == "compile" and record.stage != "frontend":
            return undecided(KERNEL_OR_COMPILER, "It also fails in Triton's interpreter.")
        error = code(controls["interpreter"]["message"])
        return Diagnosis("kernel", f"It also fails in Triton's interpreter: {error}.")
    if record.phase != "compile" or record.cause == "host_memory":
        return _at_run_time(seen)
    return _at_compile_time(seen)


def _from_the_error(record: Record) -> Diagnosis | None:
    if record.cause == "uni_sram":
        return undecided(
            "a resource limit or the compiler",
            "Kunlunxin's back end reports any failed pass as a lack of on-chip memory.",
        )
    if record.status == "out_of_resources":
        return Diagnosis("resources", "The error itself says that a limit was reached.")
    if record.cause in _MISUSE:
        return Diagnosis("kernel", "The error is in the code of the test case.")
    if record.cause == "case_error":
        step = code(record.phase)
        return Diagnosis("unknown", f"The test case failed in its {step} step, outside any kernel.")
    return None


def _out_of_bounds(place: Place | None, undefined: list[Undefined]) -> Diagnosis:
    where = f", in {line_of(place)}" if place else ""
    reason = f"In Triton's interpreter, the kernel goes out of bounds{where}."
    if overflows := [each for each in undefined if each["rule"] == "overflow"]:
        reason += f" Before that, an integer overflows in {line_of(overflows[-1])}."
    return Diagnosis("kernel", reason, place=place)


def _wrong_shape_or_dtype(seen: Evidence) -> Diagnosis:
    what = "shape" if seen.record.cause == "shape_mismatch" else "dtype"
    if seen.controls["interpreter"].get("cause") == seen.record.cause:
        return Diagnosis("kernel", f"The {what} is also wrong in Triton's interpreter.")
    return undecided(
        "the launch code, or torch on this device",
        f"Triton's interpreter does not report a wrong {what}.",
    )


def _at_run_time(seen: Evidence) -> Diagnosis:
    record, ran = seen.record, seen.status("interpreter") in RAN
    if diagnosis := seen.undefined_behaviour():
        return diagnosis
    again = seen.controls.get("repeats")
    if again and record.stray:
        recurs = again.get("cause") == record.cause
    else:
        recurs = again is not None and (
            again["status"] == record.status or corrupts_values(again["status"], again.get("cause"))
        )
    traced = ran and seen.looked_for_undefined and seen.facts["launches"]
    if is_memory_fault(record) and recurs and traced and not seen.doubt_about_the_source():
        return seen.accuse_compiler(
            "every access stays inside its tensor", "Checked by running it again: it fails again."
        )
    outcome = "runs the kernel" if ran else "gave no result"
    return undecided(
        "the launch code, the compiler or the driver", f"Triton's interpreter {outcome}."
    )


def _at_compile_time(seen: Evidence) -> Diagnosis:
    record = seen.record
    if record.stage == "frontend" and record.status != "crash":
        return undecided(
            "the kernel or Triton's front end",
            "The front end rejects the source. Triton's interpreter is less strict, so it cannot "
            "show that the source is valid.",
        )
    if seen.status("interpreter") not in RAN:
        return undecided(KERNEL_OR_COMPILER, "Triton's interpreter could not run the kernel.")
    if seen.status("repeats") != record.status:
        return undecided(KERNEL_OR_COMPILER, _NOT_AGAIN)
    return Diagnosis(
        "compiler",
        "Triton's front end reports no error in the source, the kernel runs in Triton's "
        "interpreter, and it fails again on a second try.",
    )


def _without_source(seen: Evidence) -> Diagnosis:
    """Judge imported IR. Only its verifier and its origin can show that it is sound."""
    record, facts = seen.record, seen.run.header["case"]["compile_only"]
    form = FORM_NAMES[facts["form"]]
    suspects = f"the {form} or the compiler"
    if record.cause == "host_memory":
        return undecided("the compiler, or too little memory", "Try a higher memory limit.")
    if seen.status("repeats") != record.status:
        return undecided(suspects, _NOT_AGAIN)
    if facts["form"] == "spirv":
        return undecided(
            suspects,
            "It fails again on a second try. But Triton writes SPIR-V for one GPU, and another "
            "GPU may lack what it uses.",
        )
    place = signature_of(record).place
    if not (place or record.cause in _CRASHES):
        return undecided(
            suspects,
            "It fails again on a second try. But the compiler may be right to reject it: the "
            "checks of Triton's front end did not run for this GPU.",
        )
    as_reported = place and compiler_text.file_of(place) == facts.get("assertion")
    if facts["form"] == "ttgir" and not as_reported:
        return undecided(
            suspects,
            "It fails again on a second try. But TTGIR is only valid for the GPU and the version "
            "of Triton that it was written for. `--triton` chooses the version.",
        )
    reason = f"Triton's verifier accepts the {form}, and the compiler crashes on it again on a second try."
    if as_reported:
        reason += f" The assertion is in {code(facts['assertion'])}, as in the imported log."
    return Diagnosis("compiler", reason)


def _timeout(seen: Evidence) -> Diagnosis:
    record, facts = seen.record, seen.facts
    if record.phase != "run":
        step = code(record.phase)
        return Diagnosis("unknown", f"The {step} step may only be slow. Try a longer timeout.")
    if diagnosis := _endless_loop(seen) or seen.undefined_behaviour():
        return diagnosis
    # Programs that wait for each other may deadlock only on a device.
    sound = seen.looked_for_undefined and not (
        facts.get("atomics") or seen.doubt_about_the_source()
    )
    recurs = seen.status("repeats") == "timeout"
    if sound and recurs and facts["launches"]:
        seconds = seen.controls["interpreter"]["seconds"]
        return seen.accuse_compiler(
            f"the kernel finishes in {seconds:.1f} s",
            "Checked by running it again: it times out again.",
        )
    return undecided(
        "the kernel, the compiler, or a timeout that is too short", "Try a longer timeout."
    )


def _endless_loop(seen: Evidence) -> Diagnosis | None:
    """Blame a loop that is stuck, or that takes far longer than its size explains."""
    if seen.facts.get("stuck"):
        loop = seen.facts["loop"]
        reason = f"The loop in {line_of(loop)} never ends: an iteration changes nothing."
        return Diagnosis("kernel", reason, place=loop)
    if seen.status("interpreter") != "timeout" or seen.status("neighbour") != "pass":
        return None
    control, nearest = seen.controls["neighbour"], edges.nearest_passing(seen.run, seen.record)
    config = control.get("config") or (nearest and nearest.config)
    if not config:
        return None
    scale = _scale_between(seen.record.config, config)
    if seen.looked_for_undefined:
        iterations, usual = seen.facts.get("turns", 0), control.get("facts", {}).get("turns", 0)
        if iterations > _MARGIN * scale**2 * (usual + 1) and not seen.facts.get("atomics"):
            return Diagnosis(
                "kernel",
                f"The loop in {line_of(seen.facts['loop'])} does not end in Triton's interpreter. "
                f"It was stopped after {iterations:,} iterations. With {code(describe(config))}, "
                f"which passes there, no such loop takes more than {usual:,}.",
                place=seen.facts["loop"],
            )
    elif _MARGIN * scale * control["seconds"] < seen.record.metrics.get("timeout_s", 0):
        return Diagnosis(
            "kernel",
            f"It also hangs in Triton's interpreter. There, {code(describe(config))} finishes in "
            f"{control['seconds']:.2g} s.",
        )
    return None


def _scale_between(one: Config, other: Config) -> float:
    """Return the factor by which the sizes of two configurations differ."""
    scale = 1.0
    for name, value in one.items():
        sizes = [abs(each) for each in (value, other[name]) if is_number(each) and each]
        if value != other[name]:
            scale *= max(sizes) / min(sizes) if len(sizes) == 2 else math.inf
    return scale
