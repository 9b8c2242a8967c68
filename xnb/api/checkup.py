"""Checkup: the sweeps of all probes on one target, as one table of faults."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xnb.api.results import Sweep
from xnb.findings import coverage, groups, markdown, toolchain_notes
from xnb.findings.faults import FaultCheck, fault_rows, known_fault
from xnb.model import store
from xnb.model.files import StrPath
from xnb.model.lines import lines_of
from xnb.model.notes import brief_interrupt
from xnb.model.records import Json, Run
from xnb.views.layout import versions
from xnb.views.progress import Bar
from xnb.views.table import as_csv
from xnb.views.text import faults_for_terminal

if TYPE_CHECKING:
    import pandas as pd

    from xnb.export.folder import Export


class Checkup:
    """`sweeps` has each probe's Sweep by name, and `df` a row for each fault."""

    def __init__(self, sweeps: list[Sweep]) -> None:
        self.sweeps = {sweep.run.name: sweep for sweep in sweeps}
        self._first = sweeps[0].run

    @classmethod
    def among(cls, runs: list[Run], *, trust: bool = False) -> Checkup | None:
        """The checkup that a file's latest run belongs to, if it belongs to one."""

        def in_a_checkup(run: Run) -> bool:
            return "skipped" in run.header.get("probe", {})

        def ran_on(run: Run) -> object:
            return run.header["target"], run.header["environment"]

        latest = runs[-1]
        if not in_a_checkup(latest):
            return None
        return cls(
            [
                Sweep(run, trust=trust)
                for run in runs
                if in_a_checkup(run) and ran_on(run) == ran_on(latest)
            ]
        )

    def faults(self) -> list[FaultCheck]:
        skipped = [FaultCheck(**check) for check in self._first.header["probe"]["skipped"]]
        checked = [check for sweep in self.sweeps.values() for check in sweep.faults()]
        return sorted(skipped + checked, key=lambda check: check.fault)

    def findings(self) -> groups.Findings:
        return groups.Findings(f for sweep in self.sweeps.values() for f in sweep.findings())

    @brief_interrupt()
    def diagnose(self, *, progress: bool = True) -> Checkup:
        failing = [sweep for sweep in self.sweeps.values() if sweep.failed]
        with Bar("Diagnosing the checkup", len(failing), "probes", progress) as bar:
            bar.follow(sweep.diagnose(progress=progress) for sweep in failing)
        return self

    @property
    def failed(self) -> bool:
        return any(sweep.failed for sweep in self.sweeps.values())

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if none was judged."""
        groups.check((sweep.run for sweep in self.sweeps.values()), self.verdict)

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(check.row() for check in self.faults())

    @property
    def verdict(self) -> str:
        states = [check.state for check in self.faults()]
        present, absent = states.count("present"), states.count("absent")
        unknown = len(states) - present - absent
        text = f"Known faults: {present} present, {absent} absent, {unknown} not testable here."
        others = [
            markdown.code(name)
            for name, sweep in self.sweeps.items()
            if any(r.failed and not known_fault(sweep.run, r) for r in sweep.records)
        ]
        return f"{text} A failure in {', '.join(others)} is no known fault." if others else text

    def _coverage(self) -> list[str]:
        said = {name: coverage.sentences(sweep.run) for name, sweep in self.sweeps.items()}
        lines = [
            " ".join([f"{markdown.code(name)}:", *each]) for name, each in said.items() if each
        ]
        return [*lines, "A probe that is run alone covers more."] if lines else []

    def _heading(self) -> list[str]:
        target = self._first.header["target"]
        where = f"On {markdown.code(target['name'])}: {markdown.plain(target['summary'])}."
        injected = groups.caveats(self._first)[:1] if target["inject"] else []
        notes = [
            note for sweep in self.sweeps.values() for note in toolchain_notes.caveats(sweep.run)
        ]
        return [where, *injected, markdown.plain(versions(self._first)), *dict.fromkeys(notes)]

    def to_json(self) -> Json:
        parts = {name: sweep.to_json() for name, sweep in self.sweeps.items()}
        return {
            "target": self._first.header["target"],
            "environment": self._first.environment,
            "verdict": self.verdict,
            "faults": [check.row() for check in self.faults()],
        } | {
            key: [{"probe": name, **item} for name, part in parts.items() for item in part[key]]
            for key in ("cells", "findings", "coverage")
        }

    def to_csv(self) -> str:
        return as_csv([check.row() for check in self.faults()])

    def export(self, folder: StrPath, *, form: str | None = None, run_repro: bool = True) -> Export:
        """The table as comment.md, and a folder of its own for each probe that fails."""
        from xnb.export import comment
        from xnb.export.folder import write_folder, zip_of
        from xnb.export.scrub import scrubbed_together

        form = comment.check_form(form)
        runs = scrubbed_together([sweep.run for sweep in self.sweeps.values()])
        public = Checkup([Sweep(run) for run in runs])
        lines = (line for sweep in public.sweeps.values() for line in lines_of(sweep.run))
        files = {
            "comment.md": comment.assemble(
                [public._repr_markdown_()], public._first, form
            ).encode(),
            "results.zip": zip_of({store.NAME_IN_ZIP: store.dump(*lines).encode()}),
        }
        done = write_folder(folder, files, form, {}, [])
        for name, sweep in self.sweeps.items():
            if sweep.failed and name.isidentifier():
                sweep.export(done.folder / name, form=form, run_repro=run_repro)
                done.notes.append(f"{name}/ has that probe's own comment and reproducer.")
        return done

    def __repr__(self) -> str:
        blocks = ["\n".join([self.verdict, *self._heading()]), faults_for_terminal(self.faults())]
        return "\n\n".join([*blocks, *map(markdown.wrap, self._coverage())])

    def _repr_markdown_(self) -> str:
        table = markdown.table(fault_rows(self.faults()))
        return "\n\n".join([f"**{self.verdict}**", *self._heading(), table, *self._coverage()])
