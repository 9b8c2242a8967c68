"""Triage: what came of a report, for the user and as the start of the comment."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from xnb.api.results import Sweep
from xnb.findings import known_errors
from xnb.findings.markdown import aligned, code, table, wrap
from xnb.importers.logs import Explanation
from xnb.model.axes import describe
from xnb.model.notes import notebook_kernel
from xnb.model.records import Json
from xnb.model.vendors import INTEL
from xnb.triaging.material import has_kernel
from xnb.triaging.search import Attempt
from xnb.triaging.stack import side_by_side

if TYPE_CHECKING:
    from xnb.export.folder import Export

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
    others: list[Sweep] = field(default_factory=list)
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
        if attempt is None or all(record.status == "invalid" for record in attempt.sweep.records):
            return None
        if attempt.reproduces:
            return True
        is_unknown = attempt.sweep.failed and not attempt.causes
        return None if is_unknown or self._lacks_kernel or not attempt.can_show_it else False

    @property
    def _lacks_kernel(self) -> bool:
        named, sweep = self.explanation.reported.kernel, self.sweep
        return bool(named) and (sweep is None or not has_kernel(sweep.run.source, str(named)))

    @property
    def headline(self) -> str:
        attempt = self.attempt
        if attempt is None:
            if self.untrusted:
                return "The report has code, and it was not run."
            if self.scripts or self.cases:
                return "The report's code could not be tested here."
            return "xnb found no launch of a kernel in the report, so nothing was tested."
        if self.reproduced:
            return _how_it_reproduces(attempt)
        if self.reproduced is None and self._lacks_kernel:
            return "The kernel that the report names was not tested. Another one does not show the failure."
        if self.reproduced is None and not attempt.can_show_it:
            return "The reported failure could not be tested: this target does not reach the step that fails."
        if self.reproduced is None and attempt.sweep.failed:
            return "The kernel fails here. The report shows no known error, so this may be another failure."
        if self.reproduced is None:
            return "The report's kernel could not be tested here."
        if attempt.alike:
            return (
                f"The reported failure does not reproduce here with {code(describe(attempt.config))}. "
                "Other configurations fail in a way that can cause it."
            )
        if not attempt.errors:
            return "No failure reproduces here."
        other = ", but the kernel fails in another way" if attempt.sweep.failed else ""
        return f"The reported failure does not reproduce here{other}."

    @property
    def questions(self) -> list[str]:
        """What to ask the reporter for, in Markdown."""
        if self.reproduced or self.untrusted and self.sweep is None:
            return []
        reported, asked = self.explanation.reported, []
        given = {name.removesuffix(".txt") for name in self.files}
        if attachments := [n for n in reported.attachments if n.removesuffix(".txt") not in given]:
            asked.append(f"The attachments {', '.join(map(code, attachments))}.")
        elif self.sweep is None or self._lacks_kernel:
            test = f", such as the test {code(reported.tests[0])}" if reported.tests else ""
            asked.append(
                f"A whole script that shows the failure{test}, or the kernel with its launch."
            )
        if not self.explanation.matches:
            asked.append("The whole log, with standard error.")
        wanted = {"triton": "Triton", "torch": "torch", "driver": "the driver"}
        wanted |= {"igc": "IGC"} if reported.vendor == INTEL.name else {}
        known = reported.versions | ({"triton": ""} if reported.fails_on else {})
        if unknown := [title for name, title in wanted.items() if name not in known]:
            asked.append(f"The exact version of: {', '.join(unknown)}.")
        if not reported.gpu:
            asked.append("The GPU's model.")
        asked.append(
            "A zip of Triton's cache after the failing run, made with `TRITON_CACHE_DIR` set to an empty folder."
        )
        return [*asked, "Whether it also fails on the newest Triton and driver."]

    def blocks(self, *, terminal: bool = False) -> list[str]:
        """What follows the headline in the comment."""

        def listed(items: list[str]) -> str:
            return "\n".join(wrap(item, "  - ") if terminal else f"- {item}" for item in items)

        sentence = wrap if terminal else str
        is_named = self.explanation.matches and self.kernel == self.explanation.reported.kernel
        which = " that failed" if is_named else ""
        blocks = [sentence(f"The kernel{which} is {code(self.kernel)}.")] if self.kernel else []
        for match in self.explanation.matches[:_MAX_ERRORS]:
            name = str(match.figures.get("code_name", ""))
            decoded = f", which is {code(name)}" * (name not in match.line)
            blocks.append(
                sentence(f"The report shows {code(match.line)}{decoded}. {match.meaning}")
            )
            if not self.reproduced and match.likely_causes:
                blocks += ["Possible causes:", listed(list(match.likely_causes))]
        if more := len(self.explanation.matches[_MAX_ERRORS:]):
            blocks.append(f"It shows {more} more. `xnb explain` lists them.")
        if not self.explanation.matches:
            blocks.append("The report shows no error that xnb knows.")
        if self.sweep is not None:
            rows = [
                ["", "in the report", "in this test"],
                *side_by_side(self.explanation, self.sweep.run),
            ]
            blocks.append(aligned(rows) if terminal else table(rows))
        if self.others and self.reproduced is False:
            tried = (
                f"{code(each.run.name)} on {code(each.run.header['target']['name'])}: {each.verdict}"
                for each in self.others
            )
            blocks += ["Also tried:", listed(list(tried))]
        if self.not_had:
            blocks.append(listed(self.not_had))
        if self.questions:
            blocks += [
                "Ask the reporter for:" if terminal else "These would help:",
                listed(self.questions),
            ]
        return blocks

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
            "warnings": [*self.not_had, *self.warnings, *self._next()],
            "comment": str(self.export.folder / "comment.md") if self.export else None,
        }

    def _ending(self) -> list[str]:
        warnings = [wrap(f"Warning: {each}") for each in self.warnings]
        return [*warnings, *self._next(), *([repr(self.export)] if self.export else [])]

    def __repr__(self) -> str:
        blocks = [wrap(self.headline), *self.blocks(terminal=True)]
        return "\n\n".join(
            [*blocks, *([repr(self.sweep)] if self.sweep is not None else []), *self._ending()]
        )

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if notebook_kernel() is None:
            print(self)
            return
        text = "\n\n".join([f"**{self.headline}**", *self.blocks()])
        display({"text/markdown": text, "text/plain": self.headline}, raw=True)
        if self.sweep is not None:
            display(self.sweep)
        print("\n\n".join(self._ending()))


def _how_it_reproduces(attempt: Attempt) -> str:
    alike, first = attempt.alike, attempt.alike[0]
    judged = [record for record in attempt.sweep.records if record.status != "invalid"]
    words = "The reported failure reproduces."
    if first.cause not in attempt.causes and first.status not in ("wrong", "flaky"):
        words = "The kernel fails here, in a way that can cause the reported error."
    if len(alike) == len(judged) > 1 and len({record.cause for record in alike}) == 1:
        in_source = known_errors.stage_of(first.cause or "") == "source"
        so = ", so the fault is in the kernel's source and no tile size helps" if in_source else ""
        return f"{words} Every configuration fails alike{so}."
    if not attempt.config and len(judged) > 1:
        return f"{words} The report does not say which configuration failed."
    return words
