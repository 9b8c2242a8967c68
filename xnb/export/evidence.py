"""What goes with one finding: its reproducer, its log and its IR."""

from __future__ import annotations

import contextlib
import functools
import re
from dataclasses import dataclass

from xnb.export import repro, shell, trial
from xnb.findings import edges
from xnb.findings.groups import Finding
from xnb.findings.markdown import code
from xnb.model import ocloc
from xnb.model.axes import Config, key_of
from xnb.model.errors import XnbError
from xnb.model.join import part_with
from xnb.model.records import Record, Run
from xnb.model.source import helper_modules

_helper_modules = functools.lru_cache(8)(helper_modules)  # each finding asks


@dataclass(frozen=True)
class Evidence:
    finding: Finding
    script_name: str
    script: str
    about_script: str  # what it needs
    log: str
    ocloc_line: str | None
    files: dict[str, bytes]  # for the zip


def gather(run: Run, finding: Finding, number: int) -> Evidence:
    """The first finding's files are at the top of the zip, and the second's in finding_2/."""
    name, folder = (f"repro_{number}.py", f"finding_{number}/") if number > 1 else ("repro.py", "")
    part, failing = part_with(run, finding.smallest)
    script = repro.script(part, failing, _passing(part, failing), name)
    log = failing.log if failing.message in failing.log else f"{failing.log}\n{failing.message}"
    files = {name: script.encode(), f"{folder}log.txt": log.encode(errors="replace")}
    for side, config in (("failing", finding.smallest), ("passing", finding.neighbour)):
        found = _ir(run, run.cells[key_of(config)]) if config else {}
        files |= {f"{folder}{side}/{_safe(file)}": ir for file, ir in found.items()}
    line = _ocloc_line(part, failing, folder)
    if line:
        files[f"{folder}ocloc.sh"] = f"#!/bin/sh\n{line}\n".encode()
    return Evidence(finding, name, script, _about_script(part, failing), log.strip(), line, files)


def try_script(private: Run, config: Config, script: str) -> str:
    part, failing = part_with(private, config)
    return trial.try_it(part, failing, _passing(part, failing), script)


def _passing(part: Run, failing: Record) -> Config | None:
    """A finding's own neighbour may be on another target or Triton, which the script cannot switch to."""
    neighbour = edges.nearest_passing(part.on_triton(part.triton_of(failing.config)), failing)
    return neighbour.config if neighbour else None


def _about_script(part: Run, failing: Record) -> str:
    others = [code(name) for name in sorted(_helper_modules(part.source.text))[:10]]
    version = part.triton_of(failing.config)
    triton = f"Triton {code(version)}" if version else "Triton"
    words = [f"It needs {', '.join(['torch', *others])} and {triton}, and not xnb."]
    if repro.uses_interpreter(part, failing):
        words.append(
            "The case has no reference, so it compares with Triton's interpreter, "
            "which can be wrong too."
        )
    if part.header["target"]["kind"] == "joined":
        words.append(
            "It has the source of the first joined sweep, the only one that the file kept."
        )
    return " ".join(words)


def _ir(run: Run, record: Record) -> dict[str, bytes]:
    with contextlib.suppress(XnbError):  # a file may have been cut down to some cells' IR
        return run.ir(record)
    return {}


def _safe(name: str) -> str:
    return re.sub(r"[^\w.]|^\.", "_", name, flags=re.ASCII)[-200:]


def _ocloc_line(run: Run, record: Record, folder: str) -> str | None:
    """The last kernel is the one that was being built or run."""
    binaries = [name for name in _ir(run, record) if name.endswith(".spv")]
    if not (binaries and "spv" in record.kernels[-1]["ir"] and run.abilities.builds_for_gpu):
        return None
    device = str(run.header["target"].get("ocloc_device") or "YOUR_GPU")
    flags = str(record.kernels[-1].get("flags") or "").strip()
    file = f"{folder}failing/{_safe(binaries[-1])}"
    return shell.join(["ocloc", *ocloc.arguments(file, device, flags)])
