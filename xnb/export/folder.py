"""Write the exported folder: the comment, the pictures, the reproducers and the zip."""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import os
import re
import tempfile
import time
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from xnb.export import shell, verification
from xnb.export.comment import FORMS, Report, about_patch, check_form, comment
from xnb.export.failure import Failure, failures_of
from xnb.export.finding_text import FindingText, with_forms
from xnb.export.scrub import scrubbed, scrubber_for
from xnb.files import StrPath, user_path, writing_to
from xnb.findings import changes, groups
from xnb.findings.isolated import isolated_findings
from xnb.findings.markdown import printable
from xnb.model.axes import key_of
from xnb.model.errors import XnbError
from xnb.model.records import Run
from xnb.store import journal
from xnb.store.join import join
from xnb.store.lines import lines_of
from xnb.version import __version__
from xnb.views.culprit import with_values_of_line
from xnb.views.layout import lay_out
from xnb.views.workaround import headline, with_patch

_MANIFEST = ".xnb-export.json"
_MAX_ZIP_BYTES = 25_000_000  # GitHub's limit
_VERIFYING_S = 120  # after this, no further reproducer is started


@dataclass(frozen=True)
class Export:
    folder: Path
    files: list[Path]
    command: str  # posts the comment, when it is run in the folder
    notes: list[str]
    about_pictures: str = ""

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        wrote = f"Wrote {', '.join(file.name for file in self.files)} to {self.folder}."
        zipped = ", and drag the zip in" if any(f.suffix == ".zip" for f in self.files) else ""
        post = f"Read comment.md, then post it yourself from that folder{zipped}:\n  {self.command}"
        return "\n".join([wrote, *self.notes, post, *filter(None, [self.about_pictures])])


@dataclass(frozen=True)
class Lead:
    """The start of a comment that answers a report."""

    headline: str
    blocks: list[str]  # in Markdown
    title: str | None  # for the heat map, where its verdict would mislead
    report: str  # its paths show which words are names

    def scrubbed(self, runs: list[Run]) -> list[str]:
        blocks = [f"**{self.headline}**", *self.blocks]
        return list(map(scrubber_for(runs, self.report, *blocks).text, blocks))


def export_words(lead: Lead, folder: StrPath, form: str, runs: list[Run]) -> Export:
    """Export an answer that has no failing sweep to show."""
    text = "\n\n".join([*lead.scrubbed(runs), f"<sub>Made with xnb {__version__}.</sub>\n"])
    return write_folder(folder, {"comment.md": text.encode()}, form, [], [])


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
    texts = _texts(run)
    failures = [each for text in texts for each in (text.small, text.failure) if each]
    if run_repro:
        _try_all(private, run, failures)
    files, alt = _pictures(run, texts, metric, lead.title if lead else None)
    zipped = {journal.NAME_IN_ZIP: journal.dump(*lines_of(run)).encode()}
    if changes.before_and_after(run) and (diff := changes.source_diff(run)):
        zipped["changes.diff"] = diff.encode(errors="replace")
    notes = []
    for failure in failures:
        zipped |= failure.files()
        if script := failure.script:
            zipped[failure.name] = files[failure.name] = script.encode()
            notes.append(f"{printable(failure.command)}\n  {failure.tried.words}")
    text = comment(Report(run, texts, alt, metric, lead.scrubbed([private]) if lead else []), form)
    files = {"comment.md": text.encode(), **files, "results.zip": zip_of(zipped)}
    pictures = [name for name in alt if f"]({name})" in text]
    if private.workaround and private.workaround["found"]:
        files = _lead_with_patch(run, texts, form) | {"fault.md": files.pop("comment.md")} | files
        best, pictures = private.workaround["found"][0], ["workaround.png"]
        if not best["cells"]:  # not scrubbed, since it must apply
            files["workaround.patch"] = best["diff"].encode(best["encoding"])
            patch = shell.join(
                ["git", "apply", str(user_path(folder).absolute() / "workaround.patch")]
            )
            notes.append(
                f"To apply the patch, run this in {best['folder'] or 'its project'}:\n  {patch}"
            )
            if scrubber_for([private], best["diff"]).text(best["diff"]) != best["diff"]:
                notes.append("workaround.patch holds private details. Post only comment.md's copy.")
        notes.append("fault.md is the report for the compiler's maintainers.")
    return write_folder(folder, files, form, pictures, notes)


def _lead_with_patch(run: Run, texts: list[FindingText], form: str) -> dict[str, bytes]:
    """Write a comment that is fit to describe a pull request, and its before-and-after picture."""
    from xnb.views import heatmap

    assert run.workaround
    best = run.workaround["found"][0]
    both = join([replace(run, workaround=None), with_patch(run, best)], changes.SIDES)
    layout = lay_out(both, about=groups.find(run).axes)
    if best["sets"]:
        own = f"After the patch, the code has its own {' and '.join(best['sets'])}."
        fixed = {name: value for name, value in layout.fixed.items() if name not in best["sets"]}
        layout = replace(layout, fixed=fixed, omitted=f"{layout.omitted} {own}".strip())
    picture = heatmap.draw(both, layout, headline(run, best).removeprefix("SIMULATED: ")).png()
    text = about_patch(Report(run, texts, {}, None, []), form)
    return {"comment.md": text.encode(), "workaround.png": picture}


def _texts(run: Run) -> list[FindingText]:
    """Return a text for each finding. In a diff, what fails after the change comes first."""
    texts: list[FindingText] = []
    sides = changes.before_and_after(run) or {"": run}
    for label, part in reversed(sides.items()):
        findings = groups.find(part)
        isolated = {e.number: e for e in isolated_findings(part, findings) if e.failing.failed}
        for number, finding in enumerate(findings, 1):
            config = {"target": label} | finding.smallest if label else finding.smallest
            failure, small = failures_of(run, config, isolated.get(number), len(texts) + 1)
            texts.append(FindingText(part, finding, failure, small, isolated.get(number), label))
    return texts


def _pictures(
    run: Run, texts: list[FindingText], metric: str | None, title: str | None
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return the pictures and their alt texts. They leave out a probe's kernels that pass."""
    from xnb.views import heatmap, lanes, spills  # matplotlib takes a second to import

    sides = changes.before_and_after(run)
    failing = [record.config for text in texts for record in text.whole_finding.basis.group]
    shown = with_forms(run, failing) if texts and not sides else run
    findings = groups.Findings(text.finding for text in texts)
    title = title or (changes.verdict(sides) if sides else groups.verdict(shown, findings))
    layout = lay_out(shown, metric, about=findings.axes)
    files = {"heatmap.png": heatmap.draw(shown, layout, title).png()}
    over = " and ".join(filter(None, [layout.x, layout.y]))
    alt = {"heatmap.png": _alt(f"Heat map of {layout.metric} over {over}. {title}")}
    if spills.has_spills(shown):
        files["spills.png"] = spills.draw_spills(shown).png()
        alt["spills.png"] = "Bytes of register spills for each size of the tile"
    if texts:
        first, test = texts[0], texts[0].shown.test
        record = replace(test.failing, stray=test.stray) if test.failing.good else test.failing
        at_line = with_values_of_line(first.failure.test.failing, first.finding)
        if at_line and not first.shown.isolated:
            test, record = first.failure.test, at_line
        if record.stray or any(digest["total"] > 1 for digest in record.lanes):
            files["lanes.png"] = lanes.draw_lanes(test.run, record).png()
            alt["lanes.png"] = "The wrong values of the smallest failing configuration"
    return files, alt


def check_folder(folder: object) -> None:
    name = os.fspath(folder) if isinstance(folder, str | os.PathLike) else None
    if not (isinstance(name, str) and name.strip()):
        raise XnbError(f'Export needs the name of a folder, such as "issue", not {folder!r}.')


def _try_all(private: Run, public: Run, failures: list[Failure]) -> None:
    """Run each script. Only the unscrubbed run knows its Python and its case's folder."""
    # Scrubbing keeps the cells and their order.
    configs = {key_of(a.config): b.config for a, b in zip(public.records, private.records)}
    deadline = time.monotonic() + _VERIFYING_S
    for failure in (each for each in failures if each.script):
        test = failure.test_in(private, configs[key_of(failure.start)])
        if time.monotonic() > deadline:
            tried = verification.not_tried(test, "the earlier ones took too long")
        else:
            tried = verification.try_it(test, failure.script)
        failure.tried = replace(tried, words=scrubber_for([private], tried.words).text(tried.words))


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
    path: StrPath, files: dict[str, bytes], form: str, pictures: Collection[str], notes: list[str]
) -> Export:
    """Replace an earlier export. A file that someone wrote or edited is kept, as .bak."""
    check_folder(path)
    folder = user_path(path)
    ours: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        ours = dict(json.loads((folder / _MANIFEST).read_text()))
    manifest = json.dumps({name: _hash(content) for name, content in files.items()}).encode()
    # All is written aside first, so that a full disk leaves the earlier export whole.
    with writing_to(folder), tempfile.TemporaryDirectory(prefix=".xnb-", dir=folder) as aside:
        for name, content in (files | {_MANIFEST: manifest}).items():
            Path(aside, name).write_bytes(content)
        notes += _make_room(folder, files, ours)
        for name in (*files, _MANIFEST):
            Path(aside, name).replace(folder / name)
    if len(files.get("results.zip", b"")) > _MAX_ZIP_BYTES:
        notes.append("The zip is over GitHub's limit of 25 MB. Export a smaller sweep to attach.")
    post = ["comment", "NUMBER", "--repo", "OWNER/REPO"]
    if repository := FORMS[form].repository:
        post = ["create", "--repo", repository, "--title", "TITLE"]
    # The comment names its pictures without a folder, so gh must run beside them.
    command = shell.join(["gh", "issue", *post, "--body-file", "comment.md"])
    attach = " ".join(f"--attach {name}" for name in pictures)
    hint = f"With push rights and gh 2.99 or later, add `{attach}` to upload the pictures too."
    return Export(folder, [folder / name for name in files], command, notes, attach and hint)


def _make_room(folder: Path, files: dict[str, bytes], ours: dict[str, str]) -> list[str]:
    """Delete the earlier export, and rename what the user wrote. Return a note for each of those."""
    notes, scripts = [], [file.name for file in folder.glob("repro*.py")]
    usual = ["lanes.png", "heatmap.png", "spills.png", "results.zip", "fault.md"]
    usual += ["workaround.png", "workaround.patch"]
    for name in dict.fromkeys([*files, *scripts, *usual]):
        file = folder / name
        if file.exists() and _hash(file.read_bytes()) == ours.get(name):
            file.unlink()
        elif file.exists() and name in files:
            spares = (folder / f"{name}.bak{number or ''}" for number in itertools.count())
            spare = file.rename(next(spare for spare in spares if not spare.exists()))
            notes.append(f"Your own {name} is kept as {spare.name}.")
    return notes


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
