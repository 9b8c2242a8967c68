"""Suite: the sweeps of several cases, as one table."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from xnb.api.results import Sweep
from xnb.files import StrPath
from xnb.findings import groups, known_errors, markdown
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


class Suite:
    """`sweeps` has each case's Sweep by name, and `df` a row for each, with the worst first."""

    def __init__(self, sweeps: list[Sweep]) -> None:
        seen: Counter[str] = Counter()
        self.sweeps = {}
        for sweep in sweeps:
            seen[name := sweep.run.name] += 1
            self.sweeps[name if seen[name] == 1 else f"{name} ({seen[name]})"] = sweep
        self._first = sweeps[0].run

    def findings(self) -> groups.Findings:
        return groups.Findings(f for sweep in self.sweeps.values() for f in sweep.findings())

    @brief_interrupt()
    def diagnose(self: Same, *, progress: bool = True) -> Same:
        chosen = self._to_diagnose()
        with Bar("Diagnosing", len(chosen), "sweeps", progress) as bar:
            bar.follow(sweep.diagnose(progress=progress) for sweep in chosen)
        return self

    def _to_diagnose(self) -> list[Sweep]:
        return list(self.sweeps.values())

    @property
    def failed(self) -> bool:
        return any(sweep.failed for sweep in self.sweeps.values())

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if a case has none that was judged.

        As for pytest, a test that skips itself does not count, and nor does one with no kernel.
        """
        runs = [sweep.run for sweep in self.sweeps.values()]
        groups.check(runs, self.verdict)
        for run in runs:
            if {record.cause for record in run.cells.values()} - {"skipped", "no_kernel"}:
                groups.check([run], self.verdict)

    def _rows(self) -> list[dict[str, object]]:
        """Worst first. Those that fail for one cause are side by side, and share their `group`."""
        causes = {name: _cause_of(sweep) for name, sweep in self.sweeps.items()}
        counts = Counter(causes.values())
        order = sorted(counts.keys() - {None}, key=lambda cause: (-counts[cause], repr(cause)))
        group = {cause: number for number, cause in enumerate(order, 1)}
        rows: list[dict[str, object]] = []
        for name in sorted(
            causes, key=lambda n: (_badness(self.sweeps[n]), group.get(causes[n], 0))
        ):
            sweep, findings = self.sweeps[name], self.sweeps[name].findings()
            rows.append(
                {
                    self._noun: name,
                    "target": sweep.run.header["target"]["name"],
                    "kernel": _joined(each.kernel for each in findings),
                    "verdict": _in_short(sweep),
                    "rule": _joined(each.rule for each in findings if each.axes),
                    "cause": _joined(map(_blame_and_line, findings)),
                    "group": group.get(causes[name], ""),
                }
            )
        return rows

    @property
    def _noun(self) -> str:
        is_tests = all("test" in each.run.source.facts for each in self.sweeps.values())
        return "test" if is_tests else "case"

    def __getitem__(self, name: str) -> Sweep:
        """Return a row as a sweep, by its name or by the end of that."""
        ending = [each for each in self.sweeps if each.endswith(f"::{name}")]
        name = ending[0] if len(ending) == 1 and name not in self.sweeps else name
        require(self._noun, name, self.sweeps)
        return self.sweeps[name]

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_csv(self) -> str:
        return as_csv(self._rows())

    @property
    def verdict(self) -> str:
        counts = Counter(_badness(sweep) for sweep in self.sweeps.values())
        total = len(self.sweeps)
        if self._noun == "case":
            text = (
                f"{counts[0]} of {total} cases fail."
                if counts[0]
                else f"None of {total} cases fails."
            )
        elif counts[0]:
            text = f"{counts[0]} of {total} test functions fail."
        elif counts[2]:
            runs = [each.run for each in self.sweeps.values() if _badness(each) == 2]
            tests = counted(sum(map(_count_tests, runs)), "test")
            ran = any(r.status == "pass" for run in runs for r in run.cells.values())
            ending = "pass" if ran else "compile, and none was run"
            text = f"{'' if counts[1] else 'All '}{tests} {ending}, in {counted(counts[2], 'test function')}."
        else:
            return f"None of {total} test functions could be tested."
        return text + (f" {counts[1]} could not be tested." if counts[1] else "")

    def to_json(self) -> Json | list[Json]:
        return [sweep.to_json() for sweep in self.sweeps.values()]

    def _setting(self) -> list[str]:
        runs = [sweep.run for sweep in self.sweeps.values()]
        said = [
            f"On {code(r.header['target']['name'])}: {plain(what_ran_where(r.header))}."
            for r in runs
        ]
        faults = filter(None, (run.header["target"]["inject"] for run in runs))
        said += [f"SIMULATED: {groups.injected(each)}" for each in faults]
        notes = (note for run in runs for note in run.source.facts.get("notes", []))
        if any(note.startswith("No axis") for note in notes):
            said.append(
                "No axis was given, so xnb chose launch options that change no right answer."
            )
        return list(dict.fromkeys(said))

    def _table(self) -> list[list[str]]:
        """Leave out the columns that say nothing, or the same in each row."""
        rows = self._rows()
        groups_of = [row["group"] for row in rows if row["group"]]
        idle = {name for name in rows[0] if not any(row[name] for row in rows)}
        idle |= {"target"} if len({row["target"] for row in rows}) == 1 else set()
        idle |= {"group"} if len(set(groups_of)) == len(groups_of) else set()
        names = [name for name in rows[0] if name not in idle]
        quote: dict[str, Callable[[str], str]] = {"rule": code, "verdict": str}
        cells = [
            [quote.get(k, plain)(str(row[k])) if row[k] else "" for k in names] for row in rows
        ]
        return [names, *cells]

    def _blocks(self) -> list[str]:
        return [f"**{self.verdict}**", *self._setting(), markdown.table(self._table())]

    def export(self, folder: StrPath, *, form: str | None = None, run_repro: bool = True) -> Export:
        """Write the table as comment.md, and a folder of its own for each sweep that fails."""
        from xnb.export import comment
        from xnb.export.folder import write_folder, zip_of
        from xnb.export.scrub import scrubbed_together

        form = comment.check_form(form)
        runs = scrubbed_together([sweep.run for sweep in self.sweeps.values()])
        public = type(self)([Sweep(run) for run in runs])
        lines = (line for run in runs for line in lines_of(run))
        files = {
            "comment.md": comment.assemble(public._blocks(), runs[0], form).encode(),
            "results.zip": zip_of({journal.NAME_IN_ZIP: journal.dump(*lines).encode()}),
        }
        done = write_folder(folder, files, form, {}, [])
        for name, sweep in zip(public.sweeps, self.sweeps.values()):
            if groups.is_red(sweep.run):
                inner = re.sub(r"[^\w-]+", "_", name)[:100]
                sweep.export(done.folder / inner, form=form, run_repro=run_repro)
                done.notes.append(f"{inner}/ has that test's own comment and reproducer.")
        return done

    def __repr__(self) -> str:
        heading = "\n".join(map(markdown.wrap, [self.verdict, *self._setting()]))
        return f"{heading}\n\n{markdown.aligned(self._table())}"

    def _repr_markdown_(self) -> str:
        return "\n\n".join(self._blocks())


def _badness(sweep: Sweep) -> int:
    """Return 0 if it fails, 1 if nothing was judged, and otherwise 2."""
    return (
        0
        if groups.is_red(sweep.run)
        else 1 + any(record.good for record in sweep.run.cells.values())
    )


def _joined(words: Iterable[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, words)))


def _blame_and_line(finding: groups.Finding) -> str:
    cause = finding.blame if finding.blame != "unknown" else finding.cause or finding.status
    return f"{cause}, at {finding.file}:{finding.line}" if finding.line else cause


def _cause_of(sweep: Sweep) -> object:
    """Return what is equal for two sweeps whose worst failure has one cause, as far as is known."""
    if not sweep.findings():
        return None
    first = sweep.findings()[0]
    signature = signature_of(first.basis.group[0])
    if signature.place:  # one assertion of the compiler, in whichever kernel
        return signature
    return signature, first.kernel or sweep.run.name, first.file, first.line


def _in_short(sweep: Sweep) -> str:
    """Return the verdict without its rule, and with the reason if nothing could be tested."""
    if _badness(sweep) == 1 and sweep.records:
        return f"It could not be tested: {code(known_errors.gist(sweep.records[0].message), 120)}"
    said = groups.verdict(sweep.run, groups.Findings())
    is_unchecked = sweep.run.program and not sweep.run.program.get("is_checked")
    return said + " It checks nothing itself." * bool(is_unchecked and _badness(sweep) == 2)


def _count_tests(run: Run) -> int:
    """Count as pytest does: each set of parameters is a test."""
    bindings = run.source.facts.get("bindings", {})
    names = [name for name, each in bindings.items() if each["kind"] == "parameter"]
    return len({tuple(r.config[name] for name in names) for r in run.cells.values() if r.good})
