"""The exported folder: comment, pictures, reproducer and zip."""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import os
import re
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from xnb.export import repro, shell, small, verification
from xnb.export.comment import REPOSITORIES, Attachments, check_form, comment
from xnb.export.evidence import Evidence, gather, needs_of
from xnb.export.needs import Needs
from xnb.export.scrub import scrubbed, scrubber_for
from xnb.findings import changes, groups
from xnb.findings.isolated import Isolated, isolated_findings
from xnb.findings.markdown import printable
from xnb.model import store
from xnb.model.axes import key_of
from xnb.model.errors import XnbError
from xnb.model.files import StrPath, user_path
from xnb.model.lines import lines_of
from xnb.model.records import Run
from xnb.version import __version__
from xnb.views import heatmap, lanes, spills
from xnb.views.layout import lay_out

_MANIFEST = ".xnb-export.json"
_VERIFYING_S = 120  # after this, no further reproducer is started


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
        zipped = ", and drag the zip in" * any(file.suffix == ".zip" for file in self.files)
        post = f"Read comment.md, then post it yourself{zipped}:\n  {self.command}"
        return "\n".join([wrote, *self.notes, post])


@dataclass(frozen=True)
class Lead:
    """What a comment starts with, where it answers a report."""

    headline: str
    blocks: list[str]  # in Markdown
    title: str | None  # for the heat map, where its verdict would mislead
    report: str  # its paths show which words are names

    def scrubbed(self, runs: list[Run]) -> list[str]:
        blocks = [f"**{self.headline}**", *self.blocks]
        return list(map(scrubber_for(runs, self.report, *blocks).text, blocks))


def export_words(lead: Lead, folder: StrPath, form: str) -> Export:
    """For a report of which nothing could be tested."""
    text = "\n\n".join([*lead.scrubbed([]), f"<sub>Made with xnb {__version__}.</sub>\n"])
    return write_folder(folder, {"comment.md": text.encode()}, form, {}, [])


def export(
    private: Run,
    folder: StrPath,
    form: str | None,
    run_repro: bool,
    metric: str | None = None,
    lead: Lead | None = None,
) -> Export:
    form = check_form(form)
    check_folder(folder)
    if not (private.cells or private.plans):
        raise XnbError(
            f"The sweep of {private.name} has no measured configuration yet. Run it again first."
        )
    run = scrubbed(private)
    findings = groups.find(run)
    sides = changes.before_and_after(run)
    verdict = changes.verdict(*sides.values()) if sides else groups.verdict(run, findings)
    verdict = lead.title if lead and lead.title else verdict
    layout = lay_out(run, metric)
    files = {"heatmap.png": heatmap.draw(run, layout, verdict).png()}
    over = " and ".join(filter(None, [layout.x, layout.y]))
    alt = {"heatmap.png": _alt(f"Heat map of {layout.metric} over {over}. {verdict}")}
    if spills.has_spills(run):
        files["spills.png"] = spills.draw_spills(run).png()
        alt["spills.png"] = "Bytes of register spills for each size of the tile"
    failing = run.cells[key_of(findings[0].smallest)] if findings else None
    if failing and any(digest["total"] > 1 for digest in failing.lanes):
        files["lanes.png"] = lanes.draw_lanes(run, failing).png()
        alt["lanes.png"] = "Result, reference and error of the smallest failing configuration"
    isolated = [each for each in isolated_findings(run, findings) if each.failing.failed]
    gathered = [small.gather(each) for each in isolated]
    gathered += [gather(run, finding, number) for number, finding in enumerate(findings, 1)]
    verifications = [verification.not_tried(evidence.needs) for evidence in gathered]
    if run_repro:
        verifications = _try_all(
            private, _private_needs(private, run, findings, isolated), gathered
        )
        gathered = list(map(_as_tried, gathered, verifications))
    zipped = {store.NAME_IN_ZIP: store.dump(*lines_of(run)).encode()}
    notes = []
    for evidence, tried in zip(gathered, verifications):
        files[evidence.script_name] = evidence.script.encode()
        zipped |= {evidence.script_name: evidence.script.encode(), **evidence.files}
        command = shell.join(
            verification.command(evidence.needs, evidence.script_name, tried.plain)
        )
        notes.append(f"{printable(command)}\n  {tried.words}")
    start = lead.scrubbed([private]) if lead else []
    small_cases = list(map(small.SmallCase, isolated, gathered, verifications))
    attachments = Attachments(
        alt, gathered[len(isolated) :], verifications[len(isolated) :], small_cases
    )
    text = comment(run, findings, attachments, form, metric, start)
    files = {"comment.md": text.encode(), **files, "results.zip": zip_of(zipped)}
    return write_folder(folder, files, form, alt, notes)


def check_folder(folder: object) -> None:
    name = os.fspath(folder) if isinstance(folder, str | os.PathLike) else None
    if not (isinstance(name, str) and name.strip()):
        raise XnbError(f'Export needs the name of a folder, such as "issue", not {folder!r}.')


def _private_needs(
    private: Run, public: Run, findings: groups.Findings, isolated: list[Isolated]
) -> list[Needs]:
    """For each script. Only the unscrubbed run knows its Python and its case's folder."""
    # Scrubbing keeps the cells and their order.
    configs = {key_of(a.config): b.config for a, b in zip(public.records, private.records)}
    stored = [private.isolations[key_of(configs[key_of(e.start.config)])] for e in isolated]
    unscrubbed = (replace(e, stored=s, small=store.small_run(s)) for e, s in zip(isolated, stored))
    whole = (needs_of(private, configs[key_of(finding.smallest)]) for finding in findings)
    return [*map(small.needs_of, unscrubbed), *whole]


def _try_all(
    private: Run, all_needs: list[Needs], gathered: list[Evidence]
) -> list[verification.Verification]:
    deadline = time.monotonic() + _VERIFYING_S
    verifications = []
    for needs, evidence in zip(all_needs, gathered):
        if time.monotonic() > deadline:
            verifications.append(verification.not_tried(needs, "the earlier ones took too long"))
        else:
            verifications.append(verification.try_it(needs, evidence.script))
    scrubber = scrubber_for([private], *(each.words for each in verifications))
    return [replace(each, words=scrubber.text(each.words)) for each in verifications]


def _as_tried(evidence: Evidence, tried: verification.Verification) -> Evidence:
    """A script must not say that it passes where it never failed. Only its words change."""
    if not tried.needs_fixes:
        return evidence
    script = repro.script(evidence.needs, evidence.script_name, needs_fixes=True)
    return replace(evidence, script=script)


def _alt(text: str) -> str:
    for sign, words in ((">=", "at least"), ("<=", "at most"), (">", "above"), ("<", "below")):
        text = text.replace(sign, f" {words} ")
    return " ".join(re.sub(r"[^\w ,.=/%*!-]+", " ", text.replace("`", "")).split())[:300]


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
    check_folder(path)
    folder = user_path(path)
    ours: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        ours = dict(json.loads((folder / _MANIFEST).read_text()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scripts = [file.name for file in folder.glob("repro*.py")]
        for name in dict.fromkeys(
            [*files, *scripts, "lanes.png", "heatmap.png", "spills.png", "results.zip"]
        ):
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
    if len(files.get("results.zip", b"")) > 25_000_000:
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
