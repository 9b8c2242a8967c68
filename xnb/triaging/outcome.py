"""Triage: what came of a report, for the user and as the start of the comment."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from xnb.api.results import Sweep
from xnb.findings import known_errors
from xnb.findings.markdown import aligned, code, plain, table, wrap
from xnb.importers.logs import Explanation
from xnb.importers.logs.prose import shows
from xnb.model.axes import describe
from xnb.model.records import Json
from xnb.model.vendors import INTEL
from xnb.notes import notebook_kernel
from xnb.triaging.attempt import WRONG_VALUES, Attempt, errors_of
from xnb.triaging.stack import side_by_side

if TYPE_CHECKING:
    from xnb.export.folder import Export

# These follow from another error, which the compiler prints on standard error.
_HIDE_THEIR_CAUSE = {"uni_sram", "pass_failure", "build_failure", "module_build_failure", "abort"}
_TITLES = {"triton": "Triton", "torch": "torch", "driver": "the driver", "igc": "IGC"}


def questions(explanation: Explanation, files: list[str], has_code: bool) -> list[str]:
    """Return them in Markdown. `files` are the names of those that were given."""
    reported, errors, asked = explanation.reported, errors_of(explanation), []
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
    if stages & {"build", "run", "setup"} and not (
        causes == {WRONG_VALUES} and reported.torch_works_on
    ):
        helps |= (
            {"driver", "igc"} if reported.vendor == INTEL.name and "build" in stages else {"driver"}
        )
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


_MAX_ERRORS = 5


@dataclass(repr=False)
class Triage:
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
        """None if the test could not tell."""
        attempt = self.attempt
        if attempt is None or attempt.reproduces:
            return True if attempt else None
        is_unknown = attempt.sweep.failed and not attempt.errors
        return None if is_unknown or attempt.obstacle else False

    @property
    def headline(self) -> str:
        attempt = self.attempt
        if attempt is None:
            return self._without_a_test()
        if self.reproduced:
            return " ".join(filter(None, [_how_it_reproduces(attempt), self._on_the_newest()]))
        if attempt.sweep.failed and not attempt.errors:
            return "The kernel fails here. The report shows no known error, so this may be another failure."
        if attempt.obstacle:
            other = " The kernel fails here in another way." if attempt.telling.failed else ""
            return f"The reported failure could not be tested. {attempt.obstacle}{other}"
        where = f"on {code(attempt.sweep.run.header['target']['name'])}"
        if attempt.alike:
            return (
                f"The reported failure does not reproduce {where} with {code(describe(attempt.config))}. "
                "Other configurations fail in a way that can cause it."
            )
        other = ", but the kernel fails in another way" if attempt.sweep.failed else ""
        return f"The reported failure does not reproduce {where}{other}."

    def _without_a_test(self) -> str:
        if self.untrusted:
            return "The report has code, and it was not run."
        if self.scripts or self.cases:
            why = f" It stopped with {code(self.problems[-1], 400)}." if self.problems else ""
            return f"The report's code could not be tested.{why}"
        for error in errors_of(self.explanation)[:1]:
            return " ".join([error.meaning, *self._remedy()[:1]])
        return "The report has no code, and no error that xnb knows."

    def _remedy(self) -> list[str]:
        """Return what the reporter can do, less the steps that need xnb."""
        reported, matches = self.explanation.reported, self.explanation.matches
        steps = [step for match in matches[:1] for step in match.next if "`xnb " not in step]
        if reported.config and reported.working_config:
            fails, works = (code(describe(c)) for c in (reported.config, reported.working_config))
            steps.insert(0, f"The report says that {fails} fails and {works} works, so use that.")
        return steps

    def _on_the_newest(self) -> str:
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
        """Return what to ask the reporter for, in Markdown."""
        if self.reproduced or self.untrusted and self.sweep is None:
            return []
        has_code = self.attempt is not None and self.attempt.has_the_kernel
        return questions(self.explanation, self.files, has_code)

    def blocks(self, *, terminal: bool = False) -> list[str]:
        """Return what follows the headline in the comment."""

        def listed(title: str, items: list[str]) -> list[str]:
            lines = [wrap(item, "  - ") if terminal else f"- {item}" for item in items]
            return [title, "\n".join(lines)] if items else []

        sentence = wrap if terminal else str
        blocks = [sentence(" ".join(said)) for said in (self._printed(), self._facts()) if said]
        for number, match in enumerate(self.explanation.matches[:_MAX_ERRORS]):
            name = str(match.figures.get("code_name", ""))
            decoded = f", which is {code(name)}" * (name not in match.line)
            meaning = "" if match.meaning in self.headline else match.meaning
            blocks += [sentence(f"The report shows {code(match.line)}{decoded}. {meaning}".strip())]
            if not self.reproduced:
                blocks += listed("Possible causes:", [*match.likely_causes])
                steps = [step for step in self._remedy() if step not in self.headline]
                blocks += listed("What to try:", [] if number else steps)
        if more := len(self.explanation.matches[_MAX_ERRORS:]):
            blocks.append(f"It shows {more} more. `xnb explain` lists them.")
        if self.sweep is not None:
            rows = side_by_side(self.explanation, self.sweep.run)
            rows.insert(0, ["", "in the report", "in this test"])
            blocks.append(aligned(rows) if terminal else table(rows))
        tried = [
            f"{code(each.run.name)} on {code(each.run.header['target']['name'])}: {each.verdict}"
            for each in self.others
        ]
        blocks += listed("Also tried:", [] if self.reproduced else tried)
        blocks += [sentence(" ".join(self.not_had))] if self.not_had else []
        title = "Ask the reporter for:" if terminal else "These would help:"
        return blocks + listed(title, self.questions)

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
        said = [
            f"{words} {code(', '.join(numbers))}."
            for words, numbers in (
                ("The reporter got", reported.got),
                ("They expected", reported.expected),
            )
            if numbers
        ]
        if attempt.telling.good:
            said.append(f"Here the script prints {code(attempt.telling.log or 'nothing', 300)}.")
        record = attempt.interpreted.records[0] if attempt.interpreted else None
        if attempt.interpreted and record and record.good:
            version = plain(attempt.interpreted.run.environment["triton"])
            same = record.log == attempt.telling.log
            what = "the same" if same else code(record.log or "nothing", 300)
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
        """Under any other headline, "all pass" would mislead."""
        return self.sweep is not None and (self.sweep.failed or self.reproduced is False)

    def _ending(self) -> list[str]:
        problems = self.problems if self.attempt else self.problems[:-1]
        warnings = [wrap(f"Warning: {each}") for each in (*problems, *self.warnings)]
        return [*warnings, *self._next(), *([repr(self.export)] if self.export else [])]

    def __repr__(self) -> str:
        blocks = [wrap(self.headline), *self.blocks(terminal=True)]
        return "\n\n".join(
            [*blocks, *([repr(self.sweep)] if self.shows_sweep else []), *self._ending()]
        )

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if notebook_kernel() is None:
            print(self)
            return
        text = "\n\n".join([f"**{self.headline}**", *self.blocks()])
        display({"text/markdown": text, "text/plain": self.headline}, raw=True)
        if self.shows_sweep:
            display(self.sweep)
        print("\n\n".join(self._ending()))


def _how_it_reproduces(attempt: Attempt) -> str:
    if attempt.needs_its_output:
        return f"The reported failure reproduces: the script prints what was reported. {_whose(attempt)}".strip()
    alike, first = attempt.alike, attempt.telling
    judged = [record for record in attempt.sweep.records if record.status != "invalid"]
    words = "The reported failure reproduces."
    if first.cause not in [e.cause for e in attempt.errors] and first.status not in (
        "wrong",
        "flaky",
    ):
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
