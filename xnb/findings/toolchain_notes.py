"""Say what a result cannot show because of its compiler, and which versions have a failure."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator

from xnb.findings.markdown import code, plain
from xnb.findings.wording import counted, listed
from xnb.model.axes import key_of
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.model.vendors import INTEL, MAIN_OPTIONS, is_compiler_option
from xnb.model.versions import TRITON_AXIS
from xnb.store.join import split

_OLD_INTEL = "3.3.0b1"
_OLD_INTEL_NOTE = (
    f"Intel's Triton {_OLD_INTEL} is from March 2025, so newer versions may behave differently. "
    "xnb can test a newer one from PyTorch's XPU index, with `--triton latest` or "
    '`triton="latest"`.'
)
_MAX_IRS = 300
_BLOCK_IO = re.compile(
    r"\btt\.(make_tensor_ptr|make_tensor_descriptor|descriptor_load|tensordesc)\b"
)


def caveats(run: Run) -> list[str]:
    notes = []
    for part in split(run).values() or [run]:
        notes += [_OLD_INTEL_NOTE] if is_old_intel(part) else []
        notes += [f"{note} xnb's target `intel-bmg` compiles with both." for note in left_out(part)]
    return list(dict.fromkeys(notes))


def is_old_intel(run: Run) -> bool:
    installed = run.header["environment"].get("triton_distribution", "").rpartition(" ")[2]
    newest = run.tritons[-1] if run.tritons else installed
    return run.abilities.vendor is INTEL and newest == _OLD_INTEL


def left_out(run: Run) -> list[str]:
    """Warn if the kernel would use parts of a GPU that the CPU target lacks."""
    if run.header["target"]["kind"] != "intel-cpu":
        return []
    # From Intel's 3.7 on, the front end lowers block pointers, and the IR may show none.
    in_source = "make_block_ptr" in run.source.text and "probe" not in run.header
    if not in_source and not any(
        _uses_matrix_engine(ir) or _BLOCK_IO.search(ir) for ir in ttirs(run, run.cells.values())
    ):
        return []
    return [
        "This kernel was compiled for the CPU, without the matrix engine (DPAS) and 2D block IO. "
        "On a GPU it can use them, and this test cannot find a fault in them."
    ]


def ttirs(run: Run, records: Iterable[Record]) -> Iterator[str]:
    kernels = (kernel for record in records for kernel in record.kernels)
    names = dict.fromkeys(kernel["ir"]["ttir"] for kernel in kernels if "ttir" in kernel["ir"])
    for name in list(names)[:: len(names) // _MAX_IRS + 1]:
        with contextlib.suppress(XnbError):
            yield run.artifact(name).decode(errors="replace")


def _uses_matrix_engine(ttir: str) -> bool:
    """Return whether the engine takes a dot. It multiplies no float64, and float32 only as TF32."""
    dots = [line for line in ttir.splitlines() if "= tt.dot" in line]
    return any("tf32" in line or not re.search(r"xf(32|64)> \*", line) for line in dots)


def versions_affected(run: Run, judged: list[Record], group: list[Record]) -> list[str]:
    """Name the versions that have this failure, and those where the same cells are good."""
    if TRITON_AXIS not in run.header["axes"]:
        return []
    failing = {run.triton_of(record.config) for record in group}
    places = {key_of(record.config, TRITON_AXIS) for record in group}
    there = [record for record in judged if key_of(record.config, TRITON_AXIS) in places]
    with_failure = {run.triton_of(record.config) for record in there if record.failed}
    unaffected = [record for record in there if run.triton_of(record.config) not in with_failure]
    if not unaffected:
        return []
    good = {run.triton_of(record.config) for record in unaffected}
    verb = "pass" if all(record.status == "pass" for record in unaffected) else "compile"
    failing_versions = ", ".join(version for version in run.tritons if version in failing)
    good_versions = ", ".join(version for version in run.tritons if version in good)
    return [
        f"It fails on Triton {plain(failing_versions)}. "
        f"The same configurations {verb} on {plain(good_versions)}."
    ]


def _repeats(run: Run, *options: str) -> tuple[int, int]:
    """Count the repeats of a configuration with other options, and those with the same binary."""
    built = [
        (key_of(record.config, *options), binaries)
        for record in run.cells.values()
        if (binaries := tuple(kernel.get("binary") for kernel in record.kernels)) and all(binaries)
    ]
    return len(built) - len(dict(built)), len(built) - len(set(built))


def idle_options(run: Run) -> list[str]:
    """Return the options that were varied, and never changed a binary."""
    counts = {name: _repeats(run, name) for name in run.header["axes"] if is_compiler_option(name)}
    return [name for name, (varied, same) in counts.items() if 0 < varied == same]


def on_binaries(run: Run) -> list[str]:
    """Point out the configurations whose binary is not what their axes suggest."""
    notes = []
    if same := _repeats(run, *filter(is_compiler_option, run.header["axes"]))[1]:
        idle = idle_options(run)
        why = f" No binary changes with {listed(idle)}." if idle else ""
        notes.append(
            f"{counted(same, 'configuration')} of {len(run.cells):,} compiled to the same binary "
            f"as another, which adds no evidence.{why}"
        )
    for option in set(MAIN_OPTIONS).intersection(run.header["axes"]):
        final = [(r.config[option], r.metrics.get(f"final_{option}")) for r in run.records]
        if lowered := [(asked, got) for asked, got in final if got and got != asked]:
            asked, got = lowered[0]
            notes.append(
                f"In {counted(len(lowered), 'configuration')} the compiler lowered {code(option)} "
                f"until the kernel fitted, such as from {plain(asked)} to {got}."
            )
    return notes
