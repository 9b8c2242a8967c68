"""Configurations whose binary is not what their axes suggest."""

from __future__ import annotations

from xnb.findings.markdown import code, plain
from xnb.findings.wording import counted, listed
from xnb.model.axes import key_of
from xnb.model.records import Record, Run
from xnb.model.vendors import MAIN_OPTIONS, is_compiler_option


def _binaries(record: Record) -> tuple[str | None, ...]:
    """Return nothing unless each kernel was built, and its checksum was stored."""
    found = tuple(kernel.get("binary") for kernel in record.kernels)
    return found if all(found) else ()


def _repeats(run: Run, options: list[str]) -> tuple[int, int]:
    """Count the repeats of a configuration with other options, and those with the same binary."""
    built = [record for record in run.cells.values() if _binaries(record)]
    others = [key_of(r.config, *options) for r in built]
    distinct = set(zip(others, map(_binaries, built)))
    return len(built) - len(set(others)), len(built) - len(distinct)


def _options(run: Run) -> list[str]:
    return list(filter(is_compiler_option, run.header["axes"]))


def idle_options(run: Run) -> list[str]:
    """Return the options that were varied, and never changed a binary."""
    counts = {name: _repeats(run, [name]) for name in _options(run)}
    return [name for name, (varied, same) in counts.items() if 0 < varied == same]


def caveats(run: Run) -> list[str]:
    notes = []
    if same := _repeats(run, _options(run))[1]:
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
                f"until the kernel fitted, such as from {plain(str(asked))} to {got}."
            )
    return notes
