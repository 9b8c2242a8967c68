"""Suite: the sweeps of several cases, as one table."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING, TypeVar

from xnb.api.results import Sweep
from xnb.findings import groups, markdown
from xnb.findings.markdown import code, plain
from xnb.model import store
from xnb.model.files import StrPath
from xnb.model.header import what_ran_where
from xnb.model.lines import lines_of
from xnb.model.notes import brief_interrupt
from xnb.model.records import Json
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
        """Raise XnbError if a configuration fails, or if a case has none that was judged."""
        for sweep in sorted(self.sweeps.values(), key=lambda each: not groups.is_red(each.run)):
            groups.check([sweep.run], self.verdict)

    def _rows(self) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        for name, sweep in sorted(self.sweeps.items(), key=lambda item: _badness(item[1])):
            findings = sweep.findings()
            rows.append(
                {
                    "case": name,
                    "target": sweep.run.header["target"]["name"],
                    "kernel": ", ".join(
                        dict.fromkeys(each.kernel for each in findings if each.kernel)
                    ),
                    "verdict": sweep.verdict,
                    "cause": ", ".join(dict.fromkeys(each.blame for each in findings)),
                }
            )
        return rows

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_csv(self) -> str:
        return as_csv(self._rows())

    @property
    def verdict(self) -> str:
        counts = Counter(_badness(sweep) for sweep in self.sweeps.values())
        text = (
            f"{counts[0]} of {len(self.sweeps)} cases fail."
            if counts[0]
            else f"None of {len(self.sweeps)} cases fails."
        )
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
        return list(
            dict.fromkeys(said + [f"SIMULATED: {groups.injected(each)}" for each in faults])
        )

    def _table(self) -> list[list[str]]:
        rows = self._rows()
        cells = (
            [str(v) if k == "verdict" else v and plain(v) for k, v in row.items()] for row in rows
        )
        return [list(rows[0]), *(list(map(str, row)) for row in cells)]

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
            "results.zip": zip_of({store.NAME_IN_ZIP: store.dump(*lines).encode()}),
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
