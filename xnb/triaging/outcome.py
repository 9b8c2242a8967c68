"""Word what came of a report, for the user and for the comment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xnb.api.results import Sweep
from xnb.export.folder import Export
from xnb.findings import known_errors
from xnb.findings.blame import passes_in_newer
from xnb.findings.blocks import Block, Shown, bullets, paragraph, table
from xnb.findings.markdown import code, plain, wrap
from xnb.findings.signature import MISMATCH, WRONG_VALUES
from xnb.importers.logs import Explanation
from xnb.importers.logs.prose import shows
from xnb.importers.logs.reported import Reported
from xnb.model.axes import describe
from xnb.model.records import Json, Run
from xnb.model.vendors import INTEL, VENDORS
from xnb.triaging.attempt import Attempt

# These follow from another error, which the compiler prints on standard error.
_HIDE_THEIR_CAUSE = {"uni_sram", "pass_failure", "build_failure", "module_build_failure", "abort"}
_TITLES = {"triton": "Triton", "torch": "torch", "driver": "the driver", "igc": "IGC"}
_MAX_ERRORS = 5


@dataclass(repr=False)
class Triage(Shown):
    """What came of a report. Its text is also the start of the comment."""

    explanation: Explanation
    files: list[str]  # the names of those that were given
    kernel: str | None = None  # the one that failed
    cases: list[Path] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    untrusted: list[Path] = field(default_factory=list)  # the cases and scripts that were not run
    attempt: Attempt | None = None  # the one that tells most
    newest: Attempt | None = None  # the same on the newest Triton, if it reproduces
    others: list[Sweep] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why some code did not run
    not_had: list[str] = field(default_factory=list)  # the versions, each with the reason
    warnings: list[str] = field(default_factory=list)
    export: Export | None = None

    @property
    def sweep(self) -> Sweep | None:
        return self.attempt.sweep if self.attempt else None

    @property
    def reproduced(self) -> bool | None:
        """Whether the reported failure reproduces, or None if the test could not tell."""
        attempt = self.attempt
        if attempt is None or attempt.reproduces:
            return True if attempt else None
        is_unknown = attempt.sweep.failed and not attempt.causes
        return None if is_unknown or attempt.obstacle else False

    @property
    def headline(self) -> str:
        attempt = self.attempt
        if attempt is None:
            return self._without_a_test()
        if self.reproduced:
            return " ".join(filter(None, [_how_it_reproduces(attempt), self._on_the_newest()]))
        if attempt.sweep.failed and not attempt.causes:
            return "The kernel fails here. The report shows no known error, so this may be another failure."
        alike = " Other configurations fail in a way that can cause it." if attempt.alike else ""
        if attempt.obstacle:
            other = " The kernel fails here in another way." if attempt.telling.failed else alike
            return f"The reported failure could not be tested. {attempt.obstacle}{other}"
        where = f"on {code(attempt.sweep.run.header['target']['name'])}"
        if alike:
            config = code(describe(attempt.config))
            return f"The reported failure does not reproduce {where} with {config}.{alike}"
        other = ", but the kernel fails in another way" if attempt.sweep.failed else ""
        return f"The reported failure does not reproduce {where}{other}."

    def _without_a_test(self) -> str:
        if self.untrusted:
            return "The report has code, and it was not run."
        if self.scripts or self.cases:
            why = f" It stopped with {code(self.problems[-1], 400)}." if self.problems else ""
            return f"The report's code could not be tested.{why}"
        for error in self.explanation.errors[:1]:
            return " ".join([error.meaning, *self._remedy()[:1]])
        return "The report has no code, and no error that xnb knows."

    def _remedy(self) -> list[str]:
        """Return what the reporter can do without xnb."""
        reported, matches = self.explanation.reported, self.explanation.matches
        steps = [*matches[0].remedies] if matches else []
        if reported.config and reported.working_config:
            fails, works = (code(describe(c)) for c in (reported.config, reported.working_config))
            steps.insert(0, f"The report says that {fails} fails and {works} works, so use that.")
        return steps

    def _on_the_newest(self) -> str:
        if self.sweep is not None and all(each.blame != "kernel" for each in self.sweep.findings):
            for version in filter(None, map(passes_in_newer, self.sweep.run.controls.values())):
                return f"It passes in the interpreter of Triton {plain(version)}, so the kernel is not to blame."
        if self.newest is None:
            return ""
        triton = f"Triton {plain(self.newest.sweep.run.environment['triton'])}"
        if self.newest.reproduces:
            return f"It still fails on {triton}, the newest that xnb could get."
        expected, record = self.explanation.reported.expected, self.newest.telling
        is_right = shows(record.log, expected) or not self.newest.needs_its_output
        if record.good and record.cause != "stopped_early" and is_right:
            return f"It is fixed in {triton}."
        return f"On {triton} it fails in another way." if record.failed else ""

    @property
    def questions(self) -> list[str]:
        """What to ask the reporter for, in Markdown."""
        if self.reproduced or self.untrusted and self.sweep is None:
            return []
        has_code = self.attempt is not None and self.attempt.has_the_kernel
        return _questions(self.explanation, self.files, has_code)

    def body(self) -> list[Block]:
        """Return what follows the headline in the comment."""
        headline, reproduced, matches = self.headline, self.reproduced, self.explanation.matches
        blocks = [paragraph(" ".join(said)) for said in (self._printed(), self._facts())]
        for number, match in enumerate(matches[:_MAX_ERRORS]):
            name = str(match.figures.get("code_name", ""))
            decoded = "" if name in match.line else f", which is {code(name)}"
            meaning = "" if match.meaning in headline else f" {match.meaning}"
            blocks.append(paragraph(f"The report shows {code(match.line)}{decoded}.{meaning}"))
            if not reproduced:
                blocks += _titled("Possible causes:", match.likely_causes)
                steps = [step for step in self._remedy() if step not in headline]
                blocks += _titled("What to try:", [] if number else steps)
        if more := len(matches[_MAX_ERRORS:]):
            blocks.append(paragraph(f"It shows {more} more. `xnb explain` lists them."))
        if self.sweep is not None:
            blocks.append(table(_side_by_side(self.explanation.reported, self.sweep.run)))
        tried = [
            f"{code(each.run.name)} on {code(each.run.header['target']['name'])} with Triton "
            f"{plain(each.run.environment['triton'])}: {each.verdict}"
            for each in self.others
        ]
        blocks += _titled("Also tried:", [] if reproduced else tried)
        blocks.append(paragraph(" ".join(self.not_had)))
        if asked := self.questions:
            blocks += [Block("These would help:", "Ask the reporter for:"), bullets(asked)]
        return blocks

    def _facts(self) -> list[str]:
        reported, said = self.explanation.reported, []
        if self.kernel and not (self.sweep is not None and self.sweep.failed):
            is_named = self.explanation.matches and self.kernel == reported.kernel
            said.append(f"The kernel{' that failed' if is_named else ''} is {code(self.kernel)}.")
        if reported.torch_works_on and "torch" in reported.versions:
            good, bad = code(reported.torch_works_on[-1]), code(reported.versions["torch"])
            said.append(f"It works with torch {good} and fails with {bad}.")
        if reported.fails_on_newest:
            said.append("The reporter has tried the newest Triton, and it fails there too.")
        return said

    def _printed(self) -> list[str]:
        """Set what the script prints beside what was reported, and what the interpreter gives."""
        attempt, reported = self.attempt, self.explanation.reported
        if attempt is None or not attempt.needs_its_output:
            return []
        numbers = {"The reporter got": reported.got, "They expected": reported.expected}
        said = [f"{words} {code(', '.join(each))}." for words, each in numbers.items() if each]
        if attempt.telling.good:
            said.append(f"Here the script prints {code(attempt.telling.log or 'nothing')}.")
        record = attempt.interpreted.records[0] if attempt.interpreted else None
        if attempt.interpreted and record and record.good:
            version = plain(attempt.interpreted.run.environment["triton"])
            same = record.log == attempt.telling.log
            what = "the same" if same else code(record.log or "nothing")
            said.append(f"In the interpreter of Triton {version} it prints {what}.")
        return said

    def _next(self) -> list[str]:
        if self.sweep is not None or not self.untrusted:
            return []
        files = "\n".join(f"  {path}" for path in self.untrusted)
        return [
            f"It is a stranger's code. Read it, and then add --trust (in Python, trust=True):\n{files}"
        ]

    def to_json(self) -> Json:
        return {
            "headline": self.headline,
            "reproduced": self.reproduced,
            "matches": self.explanation.to_json()["matches"],
            "kernel": self.kernel,
            "reported": self.explanation.reported.to_json(),
            "cases": list(map(str, self.cases)),
            "scripts": list(map(str, self.scripts)),
            "sweeps": [] if self.sweep is None else [str(self.sweep.path)],
            "verdict": self.sweep.verdict if self.sweep is not None else None,
            "ask": self.questions,
            "warnings": [*self.not_had, *self.problems, *self.warnings, *self._next()],
            "comment": str(self.export.folder / "comment.md") if self.export else None,
        }

    @property
    def shows_sweep(self) -> bool:
        """Whether to show the sweep. Under any other headline, "all pass" would mislead."""
        return self.sweep is not None and (self.sweep.failed or self.reproduced is False)

    def _ending(self) -> str:
        problems = (
            self.problems if self.attempt else self.problems[:-1]
        )  # the headline has that one
        warnings = [wrap(f"Warning: {each}") for each in (*problems, *self.warnings)]
        return "\n\n".join(
            [*warnings, *self._next(), *([repr(self.export)] if self.export else [])]
        )

    def _blocks(self) -> list[Block]:
        sweep = Block(terminal=repr(self.sweep) if self.shows_sweep else "")
        return [paragraph(bold=self.headline), *self.body(), sweep, Block(terminal=self._ending())]

    def _shown_below(self) -> list[object]:
        from IPython.display import Pretty

        return [*([self.sweep] if self.shows_sweep else []), Pretty(self._ending())]


def _titled(title: str, items: Sequence[str]) -> list[Block]:
    return [paragraph(title), bullets(items)] if items else []


def _how_it_reproduces(attempt: Attempt) -> str:
    if attempt.needs_its_output:
        return f"The reported failure reproduces: the script prints what was reported. {_whose(attempt)}".strip()
    alike, first = attempt.alike, attempt.telling
    judged = [record for record in attempt.sweep.records if record.status != "invalid"]
    words = "The reported failure reproduces."
    if first.cause not in attempt.causes and first.status not in WRONG_VALUES:
        words = "The kernel fails here, in a way that can cause the reported error."
    if len(alike) == len(judged) > 1 and len({record.cause for record in alike}) == 1:
        in_source = known_errors.stage_of(first.cause or "") == "source"
        so = ", so the fault is in the kernel's source and no tile size helps" if in_source else ""
        return f"{words} Every configuration fails alike{so}."
    if not (attempt.config or attempt.sweep.run.program) and len(judged) > 1:
        return f"{words} The report does not say which configuration failed."
    return words


def _whose(attempt: Attempt) -> str:
    """Say whose fault the printed values are, as far as the interpreter shows it."""
    if attempt.interpreted is None:
        return ""
    record = attempt.interpreted.records[0]
    if attempt.prints_as_reported(record):
        return "So does Triton's interpreter, so the kernel computes this as it is written."
    if record.good and shows(record.log, attempt.explanation.reported.expected):
        version = plain(attempt.interpreted.run.environment["triton"])
        return f"The interpreter of Triton {version} prints what was expected, so the kernel is not to blame."
    return ""


def _questions(explanation: Explanation, files: list[str], has_code: bool) -> list[str]:
    """Return what is missing from the report. `files` are the names of those that were given."""
    reported, errors, asked = explanation.reported, explanation.errors, []
    if errors and all(error.status == "invalid" for error in errors):  # the remedy is known
        return []
    causes = {error.cause for error in errors}
    stages = {known_errors.stage_of(cause) for cause in causes} or {"pass", "run"}
    if not errors or causes & _HIDE_THEIR_CAUSE:
        asked.append("The whole log, with standard error.")
    given = {name.removesuffix(".txt") for name in files}
    if attachments := [n for n in reported.attachments if n.removesuffix(".txt") not in given]:
        asked.append(f"The attachments {', '.join(map(code, attachments))}.")
    elif not has_code and stages != {"setup"}:
        whole_script = "A whole script that shows the failure, or the kernel with its launch."
        asked.append("The kernel that fails, with its launch." if reported.tests else whole_script)
    helps = {"triton"} | ({"torch"} if stages & {"run", "setup"} else set())
    is_torchs = causes == {MISMATCH} and reported.torch_works_on  # so the driver does not matter
    if stages & {"build", "run", "setup"} and not is_torchs:
        helps.add("driver")
    if "build" in stages and reported.vendor == INTEL.name:
        helps.add("igc")
    known = {*reported.versions, *(["triton"] if reported.fails_on else [])}
    if unknown := [title for name, title in _TITLES.items() if name in helps - known]:
        asked.append(f"The exact version of: {', '.join(unknown)}.")
    if not reported.gpu and stages != {"source"}:
        asked.append("The GPU's model.")
    if stages & {"pass", "build"} and not has_code:
        asked.append(
            "A zip of Triton's cache after the failing run, made with `TRITON_CACHE_DIR` set to "
            "an empty folder."
        )
    if stages & {"pass", "build", "run"} and not reported.fails_on_newest:
        asked.append("Whether it also fails on the newest Triton.")
    return asked


def _side_by_side(reported: Reported, run: Run) -> list[list[str]]:
    """Return the rows of a table in Markdown: what the report names, and what was used."""
    here, vendor = run.environment, VENDORS.get(reported.vendor or "")
    triton = reported.versions.get("triton") or ", ".join(reported.fails_on)
    if reported.works_on:
        triton += f" (works on {', '.join(reported.works_on)})"
    driver = here.get("driver") or here.get("agama") or "none"
    rows = {
        "GPU": (reported.gpu or (vendor and vendor.hardware), run.header["target"]["summary"]),
        "Triton": (triton.strip(), here.get("triton")),
        "torch": (reported.versions.get("torch"), here.get("torch")),
        "driver": (reported.versions.get("driver"), driver),
        "IGC": (reported.versions.get("igc"), here.get("igc") or here.get("ocloc")),
        "system": (reported.os, here.get("os", "").partition(",")[0]),
    }
    return [["", "in the report", "in this test"]] + [
        [name, plain(there or "not given"), plain(used or "none")]
        for name, (there, used) in rows.items()
        if there or used
    ]
