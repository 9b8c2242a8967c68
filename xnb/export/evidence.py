"""What goes with one finding: its reproducer, its log and its IR."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from xnb.export import repro, shell
from xnb.export.needs import Needs
from xnb.findings import edges
from xnb.findings.groups import Finding
from xnb.model import ocloc
from xnb.model.axes import Config, key_of
from xnb.model.errors import XnbError
from xnb.model.join import part_with
from xnb.model.records import Record, Run


@dataclass(frozen=True)
class Evidence:
    needs: Needs
    script_name: str
    script: str
    log: str
    ocloc_line: str | None
    files: dict[str, bytes]  # for the zip


def gather(run: Run, finding: Finding, number: int) -> Evidence:
    """The first finding's files are at the top of the zip, and the second's in finding_2/."""
    name, folder = (f"repro_{number}.py", f"finding_{number}/") if number > 1 else ("repro.py", "")
    passing = run.cells[key_of(finding.neighbour)] if finding.neighbour else None
    return of_pair(needs_of(run, finding.smallest), passing, name, folder)


def of_pair(needs: Needs, passing: Record | None, name: str, folder: str) -> Evidence:
    """`name` is the script's, and `folder` is in the zip."""
    run, failing = needs.run, needs.failing
    script = repro.script(needs, name)
    log = failing.log if failing.message in failing.log else f"{failing.log}\n{failing.message}"
    files = {f"{folder}log.txt": log.encode(errors="replace")}
    for side, record in (("failing", failing), ("passing", passing)):
        found = _ir(run, record) if record else {}
        files |= {f"{folder}{side}/{safe_name(file)}": ir for file, ir in found.items()}
    line = _ocloc_line(run, failing, folder)
    if line:
        files[f"{folder}ocloc.sh"] = f"#!/bin/sh\n{line}\n".encode()
    return Evidence(needs, name, script, log.strip(), line, files)


def needs_of(run: Run, config: Config) -> Needs:
    """A finding's own neighbour may be on another target or Triton, which the script cannot switch to."""
    part, failing = part_with(run, config)
    neighbour = edges.nearest_passing(part.on_triton(part.triton_of(failing.config)), failing)
    return Needs(part, failing, neighbour.config if neighbour else None)


def _ir(run: Run, record: Record) -> dict[str, bytes]:
    with contextlib.suppress(XnbError):  # a file may have been cut down to some cells' IR
        return run.ir(record)
    return {}


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.]|^\.", "_", name, flags=re.ASCII)[-200:]


def _ocloc_line(run: Run, record: Record, folder: str) -> str | None:
    """The last kernel is the one that was being built or run."""
    binaries = [name for name in _ir(run, record) if name.endswith(".spv")]
    if not (binaries and "spv" in record.kernels[-1]["ir"] and run.abilities.builds_for_gpu):
        return None
    device = str(run.header["target"].get("ocloc_device") or "YOUR_GPU")
    flags = str(record.kernels[-1].get("flags") or "").strip()
    file = f"{folder}failing/{safe_name(binaries[-1])}"
    return shell.join(["ocloc", *ocloc.arguments(file, device, flags)])
