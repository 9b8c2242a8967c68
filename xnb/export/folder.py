"""The exported folder: comment, pictures, reproducer and zip."""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import re
import shlex
import zipfile
from dataclasses import dataclass
from pathlib import Path

from xnb.export import repro, trial
from xnb.export.comment import REPOSITORIES, Attachments, check_form, comment
from xnb.export.scrub import Scrubber, scrubbed
from xnb.findings import groups
from xnb.model import ocloc, store
from xnb.model.axes import key_of
from xnb.model.errors import XnbError
from xnb.model.files import StrPath, user_path
from xnb.model.lines import lines_of
from xnb.model.records import Record, Run
from xnb.views import heatmap, lanes
from xnb.views.layout import lay_out

_MANIFEST = ".xnb-export.json"


@dataclass(frozen=True)
class Export:
    folder: Path
    files: list[Path]
    command: str  # posts the comment
    notes: list[str]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        wrote = f"Wrote {', '.join(file.name for file in self.files)} to {self.folder}."
        post = f"Read comment.md, then post it yourself, and drag the zip in:\n  {self.command}"
        return "\n".join([wrote, *self.notes, post])


def export(private: Run, folder: StrPath, form: str | None, run_repro: bool) -> Export:
    form = check_form(form)
    if not (private.cells or private.plans):
        raise XnbError(f"The sweep of {private.name} has no measured cell yet. Run it again first.")
    run = scrubbed(private)
    findings = groups.find(run)
    verdict = groups.verdict(run, findings)
    layout = lay_out(run)
    files = {"heatmap.png": heatmap.draw(run, layout, verdict).png()}
    alt = {"heatmap.png": _alt(f"Heat map of {layout.metric} over {layout.x}. {verdict}")}
    zipped = {store.NAME_IN_ZIP: store.dump(*lines_of(run)).encode()}
    attachments, notes = Attachments(alt), []
    if findings:
        failing, passing = run.cells[key_of(findings[0].smallest)], findings[0].neighbour
        if any(digest["total"] > 1 for digest in failing.lanes):
            files["lanes.png"] = lanes.draw_lanes(run, failing).png()
            alt["lanes.png"] = "The wrong lanes of the smallest failing cell, by tile and lane"
        script = repro.script(run, failing, passing)
        outcome = "It was not run."
        if run_repro:
            outcome = trial.try_it(
                private, private.cells.get(key_of(failing.config), failing), script
            )
        files["repro.py"] = zipped["repro.py"] = script.encode()
        notes.append(f"repro.py: {outcome}")
        sides = {"failing": failing} | ({"passing": run.cells[key_of(passing)]} if passing else {})
        for side, record in sides.items():
            zipped |= {f"{side}/{_safe(name)}": ir for name, ir in run.ir(record).items()}
        if line := _ocloc_line(run, failing):
            zipped["ocloc.sh"] = f"#!/bin/sh\n{line}\n".encode()
        attachments = Attachments(alt, script, Scrubber(outcome, script).text(outcome), line)
    files = {"comment.md": comment(run, findings, attachments, form).encode(), **files}
    return write_folder(folder, files | {"results.zip": zip_of(zipped)}, form, alt, notes)


def _alt(text: str) -> str:
    return re.sub(r"[^\w ,.=/%*!-]+", " ", text.replace(">", " above ").replace("<", " below "))[
        :300
    ]


def _safe(name: str) -> str:
    return re.sub(r"[^\w.]|^\.", "_", name, flags=re.ASCII)[-200:]


def _ocloc_line(run: Run, record: Record) -> str | None:
    """The last kernel is the one that was being built or run."""
    if not (record.kernels and "spv" in record.kernels[-1]["ir"]):
        return None
    if not run.abilities.builds_for_gpu:
        return None
    name = [name for name in run.ir(record) if name.endswith(".spv")][-1]
    device = str(run.header["target"].get("ocloc_device") or "YOUR_GPU")
    flags = str(record.kernels[-1].get("flags") or "").strip()
    return shlex.join(["ocloc", *ocloc.arguments(f"failing/{_safe(name)}", device, flags)])


def zip_of(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_folder(
    path: StrPath, files: dict[str, bytes], form: str, pictures: dict[str, str], notes: list[str]
) -> Export:
    """An earlier export is replaced. A file that someone wrote or edited is kept, as .bak."""
    folder = user_path(path)
    ours: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        ours = dict(json.loads((folder / _MANIFEST).read_text()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys([*files, "lanes.png", "repro.py", "heatmap.png"]):
            file = folder / name
            if file.exists() and _hash(file.read_bytes()) == ours.get(name):
                file.unlink()
            elif file.exists() and name in files:
                spares = (folder / f"{name}.bak{number or ''}" for number in itertools.count())
                spare = file.rename(next(spare for spare in spares if not spare.exists()))
                notes.append(f"Your own {name} is kept as {spare.name}.")
        for name, content in files.items():
            (folder / name).write_bytes(content)
        (folder / _MANIFEST).write_text(json.dumps({k: _hash(v) for k, v in files.items()}))
    except OSError as error:
        raise XnbError(
            f"Cannot export to {folder}: {error.strerror}. Name another folder."
        ) from None
    if len(files["results.zip"]) > 25_000_000:
        notes.append("The zip is over GitHub's limit of 25 MB. Export a smaller sweep to attach.")
    post = ["comment", "NUMBER", "--repo", "OWNER/REPO"]
    if form in REPOSITORIES:
        post = ["create", "--repo", REPOSITORIES[form], "--title", "TITLE"]
    command = f"cd {shlex.quote(str(folder))} && gh issue {' '.join(post)} --body-file comment.md"
    if pictures:
        attach = " ".join(f"--attach {name}" for name in pictures)
        notes.append(f"With push rights and gh 2.99 or later, `{attach}` uploads the pictures too.")
    return Export(folder, [folder / name for name in files], command, notes)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
