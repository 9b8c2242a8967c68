"""Suite: the sweeps of several cases or tests, as one table."""

from __future__ import annotations

import enum
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from xnb.api.results import Sweep
from xnb.files import StrPath
from xnb.findings import groups, known_errors
from xnb.findings.blocks import Block, Shown, as_markdown, paragraph, stacked, table
from xnb.findings.markdown import code, plain
from xnb.findings.signature import signature_of
from xnb.findings.wording import counted
from xnb.model.errors import require
from xnb.model.header import what_ran_where
from xnb.model.records import Json, Run
from xnb.notes import brief_interrupt
from xnb.store import journal
from xnb.store.lines import lines_of
from xnb.views.progress import Bar
from xnb.views.table import as_csv

if TYPE_CHECKING:
    import pandas as pd

    from xnb.export.folder import Export

Same = TypeVar("Same", bound="Suite")


class _Standing(enum.IntEnum):
    """How a sweep came out. The worst sorts first."""

    FAILS = 0
    UNTESTED = 1
    PASSES = 2


class Suite(Shown):
    """Several sweeps. `sweeps` has each by name, and `df` a row for each, with the worst first."""

    def __init__(self, sweeps: list[Sweep]) -> None:
        seen: Counter[str] = Counter()
        self.sweeps = {}
        for sweep in sweeps:
            seen[name := sweep.run.name] += 1
            self.sweeps[name if seen[name] == 1 else f"{name} ({seen[name]})"] = sweep
        self._noun = "test" if all("test" in run.source.facts for run in self._runs) else "case"

    def __getitem__(self, name: str) -> Sweep:
        """Return a row as a sweep, by its name or by the end of that."""
        ending = [each for each in self.sweeps if each.endswith(f"::{name}")]
        name = ending[0] if len(ending) == 1 and name not in self.sweeps else name
        require(self._noun, name, self.sweeps)
        return self.sweeps[name]

    @property
    def _runs(self) -> list[Run]:
        return [sweep.run for sweep in self.sweeps.values()]

    @property
    def findings(self) -> groups.Findings:
        """The findings of all the sweeps. `findings()` gives the same list."""
        return groups.Findings(each for sweep in self.sweeps.values() for each in sweep.findings)

    @property
    def failed(self) -> bool:
        return any(sweep.failed for sweep in self.sweeps.values())

    @property
    def verdict(self) -> str:
        counts, total = Counter(map(_standing, self._runs)), len(self.sweeps)
        failing, untested = counts[_Standing.FAILS], counts[_Standing.UNTESTED]
        good = [run for run in self._runs if _standing(run) is _Standing.PASSES]
        if self._noun == "case":
            text = (
                f"{failing} of {total} cases fail." if failing else f"None of {total} cases fails."
            )
        elif failing:
            text = f"{failing} of {total} test functions fail."
        elif good:
            tests = counted(sum(map(_count_tests, good)), "test")
            ran = any(record.status == "pass" for run in good for record in run.cells.values())
            ending = "pass" if ran else "compile, and none was run"
            text = f"{'' if untested else 'All '}{tests} {ending}, in {counted(len(good), 'test function')}."
        else:
            return f"None of {total} test functions could be tested."
        return f"{text} {untested} could not be tested." if untested else text

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_csv(self) -> str:
        return as_csv(self._rows())

    def to_json(self) -> Json | list[Json]:
        return [sweep.to_json() for sweep in self.sweeps.values()]

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if a case has none that was judged.

        As for pytest, a test that skips itself does not count, and nor does one with no kernel.
        """
        verdict = self.verdict
        groups.check(self._runs, verdict)
        for run in self._runs:
            if {record.cause for record in run.cells.values()} - {"skipped", "no_kernel"}:
                groups.check([run], verdict)

    @brief_interrupt()
    def diagnose(self: Same, *, progress: bool = True) -> Same:
        """Diagnose the sweeps, as Sweep.diagnose does."""
        chosen = self._to_diagnose()
        with Bar("Diagnosing", len(chosen), "sweeps", progress) as bar:
            bar.follow(sweep.diagnose(progress=progress) for sweep in chosen)
        return self

    def _to_diagnose(self) -> list[Sweep]:
        return list(self.sweeps.values())

    def export(self, folder: StrPath, *, form: str | None = None, run_repro: bool = True) -> Export:
        """Write the table as comment.md, and a folder of its own for each sweep that fails."""
        from xnb.export import comment
        from xnb.export.folder import write_folder, zip_of
        from xnb.export.scrub import scrubbed_together

        form = comment.check_form(form)
        runs = scrubbed_together(self._runs)
        public = type(self)([Sweep(run) for run in runs])
        lines = (line for run in runs for line in lines_of(run))
        files = {
            "comment.md": comment.assemble([as_markdown(public._report())], runs[0], form).encode(),
            "results.zip": zip_of({journal.NAME_IN_ZIP: journal.dump(*lines).encode()}),
        }
        done = write_folder(folder, files, form, {}, [])
        for name, sweep in zip(public.sweeps, self.sweeps.values()):
            if groups.is_red(sweep.run):
                inner = re.sub(r"[^\w-]+", "_", name)[:100]
                sweep.export(done.folder / inner, form=form, run_repro=run_repro)
                done.notes.append(f"{inner}/ has that test's own comment and reproducer.")
        return done

    def _blocks(self) -> list[Block]:
        return self._report()

    def _report(self) -> list[Block]:
        """Return the verdict, the setting and the table, which a comment holds too."""
        setting = map(paragraph, self._setting())
        return [stacked(paragraph(bold=self.verdict), *setting), self._table()]

    def _setting(self) -> list[str]:
        """Say what ran where, and what xnb chose or simulated."""
        headers = [run.header for run in self._runs]
        said = [f"On {code(h['target']['name'])}: {plain(what_ran_where(h))}." for h in headers]
        faults = filter(None, (header["target"]["inject"] for header in headers))
        said += [f"SIMULATED: {groups.injected(each)}" for each in faults]
        if any(map(_has_chosen_axes, self._runs)):
            said.append(
                "No axis was given, so xnb chose launch options that change no right answer."
            )
        return list(dict.fromkeys(said))

    def _rows(self) -> list[dict[str, object]]:
        """Return the rows, worst first. Those that fail for one cause share their `group`."""
        causes = {name: _cause_of(sweep) for name, sweep in self.sweeps.items()}
        counts = Counter(causes.values())
        order = sorted(counts.keys() - {None}, key=lambda cause: (-counts[cause], repr(cause)))
        group = {cause: number for number, cause in enumerate(order, 1)}
        ranked = sorted(
            self.sweeps.items(),
            key=lambda row: (_standing(row[1].run), group.get(causes[row[0]], 0)),
        )
        return [
            {
                self._noun: name,
                "target": sweep.run.header["target"]["name"],
                "kernel": _joined(each.kernel for each in sweep.findings),
                "verdict": _short_verdict(sweep.run),
                "rule": _joined(each.rule for each in sweep.findings if each.axes),
                "cause": _joined(map(_blame_and_line, sweep.findings)),
                "group": group.get(causes[name], ""),
            }
            for name, sweep in ranked
        ]

    def _table(self) -> Block:
        """Tabulate the rows, without the columns that say nothing or the same in each row."""
        rows = self._rows()
        names = [name for name in rows[0] if any(row[name] for row in rows)]
        if len({row["target"] for row in rows}) == 1:
            names.remove("target")
        numbers = [row["group"] for row in rows if row["group"]]
        if numbers and len(set(numbers)) == len(numbers):
            names.remove("group")
        quote: dict[str, Callable[[str], str]] = {"rule": code, "verdict": str}
        cells = [
            [quote.get(k, plain)(str(row[k])) if row[k] else "" for k in names] for row in rows
        ]
        return table([names, *cells])


def sweeps_of(result: Sweep | Suite) -> list[Sweep]:
    return list(result.sweeps.values()) if isinstance(result, Suite) else [result]


def _standing(run: Run) -> _Standing:
    if groups.is_red(run):
        return _Standing.FAILS
    is_judged = any(record.good for record in run.cells.values())
    return _Standing.PASSES if is_judged else _Standing.UNTESTED


def _has_chosen_axes(run: Run) -> bool:
    """Return whether xnb chose a program's axes, which it does when the user gives none."""
    facts = run.source.facts
    bindings = facts.get("bindings", {})
    chosen = {name for name, each in bindings.items() if each["kind"] != "parameter"}
    return bool(chosen - {*facts.get("given", ())}) and not facts.get("only_as_written")


def _joined(words: Iterable[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, words)))


def _blame_and_line(finding: groups.Finding) -> str:
    cause = finding.blame if finding.blame != "unknown" else finding.cause or finding.status
    if finding.known:
        cause += f", like {finding.known}"
    return f"{cause}, at {finding.file}:{finding.line}" if finding.line else cause


def _cause_of(sweep: Sweep) -> object:
    """Return what is equal for two sweeps whose worst failure has one cause, as far as is known."""
    if not sweep.findings:
        return None
    first = sweep.findings[0]
    signature = signature_of(first.basis.group[0])
    if signature.place:  # one assertion of the compiler, in whichever kernel
        return signature
    return signature, first.kernel or sweep.run.name, first.file, first.line


def _short_verdict(run: Run) -> str:
    """Return the verdict without its rule, and with the reason if nothing could be tested."""
    if _standing(run) is _Standing.UNTESTED and run.records:
        return f"It could not be tested: {code(known_errors.gist(run.records[0].message), 120)}"
    said = groups.verdict(run, groups.Findings())
    if _standing(run) is _Standing.PASSES and run.program and not run.program.get("is_checked"):
        return f"{said} It checks nothing itself."
    return said


def _count_tests(run: Run) -> int:
    """Count as pytest does: each set of parameters is a test."""
    bindings = run.source.facts.get("bindings", {})
    names = [name for name, each in bindings.items() if each["kind"] == "parameter"]
    return len({tuple(r.config[name] for name in names) for r in run.cells.values() if r.good})
