"""The exported folder: comment, pictures, reproducer and zip."""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import re
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from xnb.export import shell
from xnb.export.comment import REPOSITORIES, Attachments, check_form, comment
from xnb.export.evidence import Evidence, gather, try_script
from xnb.export.scrub import scrubbed, scrubber_for
from xnb.findings import changes, groups
from xnb.model import store
from xnb.model.axes import key_of
from xnb.model.errors import XnbError
from xnb.model.files import StrPath, user_path
from xnb.model.lines import lines_of
from xnb.model.records import Run
from xnb.views import heatmap, lanes
from xnb.views.layout import lay_out

_MANIFEST = ".xnb-export.json"
_TRIALS_S = 120  # after this, no further reproducer is started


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


def export(
    private: Run, folder: StrPath, form: str | None, run_repro: bool, metric: str | None = None
) -> Export:
    form = check_form(form)
    if not (private.cells or private.plans):
        raise XnbError(f"The sweep of {private.name} has no measured cell yet. Run it again first.")
    run = scrubbed(private)
    findings = groups.find(run)
    sides = changes.before_and_after(run)
    verdict = changes.verdict(*sides.values()) if sides else groups.verdict(run, findings)
    layout = lay_out(run, metric)
    files = {"heatmap.png": heatmap.draw(run, layout, verdict).png()}
    alt = {"heatmap.png": _alt(f"Heat map of {layout.metric} over {layout.x}. {verdict}")}
    failing = run.cells[key_of(findings[0].smallest)] if findings else None
    if failing and any(digest["total"] > 1 for digest in failing.lanes):
        files["lanes.png"] = lanes.draw_lanes(run, failing).png()
        alt["lanes.png"] = "The wrong lanes of the smallest failing cell, by tile and lane"
    gathered = [gather(run, finding, number) for number, finding in enumerate(findings, 1)]
    outcomes = (
        _try_all(private, run, gathered) if run_repro else ["It was not run."] * len(gathered)
    )
    zipped = {store.NAME_IN_ZIP: store.dump(*lines_of(run)).encode()}
    notes = []
    for evidence, outcome in zip(gathered, outcomes):
        files[evidence.script_name] = evidence.script.encode()
        zipped |= evidence.files
        notes.append(f"{evidence.script_name}: {outcome}")
    text = comment(run, findings, Attachments(alt, gathered, outcomes), form)
    files = {"comment.md": text.encode(), **files, "results.zip": zip_of(zipped)}
    return write_folder(folder, files, form, alt, notes)


def _try_all(private: Run, public: Run, gathered: list[Evidence]) -> list[str]:
    # Scrubbing keeps the cells and their order.
    configs = {key_of(a.config): b.config for a, b in zip(public.records, private.records)}
    deadline = time.monotonic() + _TRIALS_S
    outcomes = []
    for evidence in gathered:
        if time.monotonic() > deadline:
            outcomes.append("It was not run: the earlier reproducers took too long.")
        else:
            config = configs[key_of(evidence.finding.smallest)]
            outcomes.append(try_script(private, config, evidence.script))
    return list(map(scrubber_for([private], *outcomes).text, outcomes))


def _alt(text: str) -> str:
    return re.sub(r"[^\w ,.=/%*!-]+", " ", text.replace(">", " above ").replace("<", " below "))[
        :300
    ]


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
        scripts = [file.name for file in folder.glob("repro*.py")]
        for name in dict.fromkeys([*files, *scripts, "lanes.png", "heatmap.png"]):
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
    body = str(folder / "comment.md")  # and no `cd`, since PowerShell 5.1 has no &&
    if not shell.is_portable(body):
        body = "comment.md"
        notes.append("Run the command below in that folder.")
    command = shell.join(["gh", "issue", *post, "--body-file", body])
    if pictures:
        attach = " ".join(f"--attach {name}" for name in pictures)
        notes.append(
            f"With push rights and gh 2.99 or later, `{attach}` uploads the pictures too, "
            "if you run gh in that folder."
        )
    return Export(folder, [folder / name for name in files], command, notes)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
