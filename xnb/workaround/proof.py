"""Run patched code, and decide whether a patch counts."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from xnb.engine.controls import REPEATS
from xnb.engine.evaluate import Evaluator
from xnb.engine.launches import Recorded
from xnb.findings import edges
from xnb.findings.known_errors import gist
from xnb.findings.markdown import code
from xnb.isolate.checker import defects_of
from xnb.isolate.clock import Clock
from xnb.model.axes import Axes, Config, describe, is_int, is_tile_name, key_of
from xnb.model.errors import XnbError
from xnb.model.jobs import Answer, CellJob, ExperimentJob
from xnb.model.program import MAIN
from xnb.model.records import Record, Run
from xnb.model.source import Source
from xnb.model.workaround import Cost, Proven
from xnb.workaround.code import Patch, UsersCode

_TIMED_LAUNCHES = 20
_SLOW_BUILD_S = 15
_MAX_SIZES = 3  # that are tried at the edges, of those that were not swept


class Rejected(Exception):
    """A patch does not count. With a `record`, that is of a failure which it leaves."""

    def __init__(self, reason: str, record: Record | None = None) -> None:
        super().__init__(reason)
        self.record = record


def _builds_slowly(record: Record) -> bool:
    return record.phase == "compile" and record.metrics.get("cell_s", 0) > _SLOW_BUILD_S


class Bench:
    """Runs one piece of code with patches. Each has workers of its own, so a fault costs only it."""

    def __init__(self, evaluator: Evaluator, source: Source, folder: str, repeats: int) -> None:
        self.evaluator, self.code, self._folder = evaluator, UsersCode(source), Path(folder)
        self._repeats = repeats
        self._records: dict[object, Record] = {}

    def new_folder(self) -> Path:
        return self._folder / uuid4().hex

    def find_launches(self, failure: Record) -> bool:
        """Run the code as it is, note where its launches are, and tell whether it fails again."""
        folder, source = self.new_folder(), self.code.source
        if _builds_slowly(failure):  # the interpreter makes the same launches, with no build
            self.interpret(source, failure.config, folder)
        else:
            failure = self.evaluator.evaluate(source, failure.config, record=str(folder)).record
        self.code.note_launches(folder)
        shutil.rmtree(folder, ignore_errors=True)
        return failure.failed

    def interpret(self, source: Source, config: Config, folder: Path) -> None:
        """Run the code in the interpreter, and freeze its launches in the folder."""
        self.evaluator.ask(source, CellJob(config, 1, str(self.new_folder()), record=str(folder)))

    def run(self, patch: Patch, config: Config) -> Record:
        """Return the record of the patched code, without the axes that the patch sets itself."""
        config = {name: value for name, value in config.items() if name not in patch.freed}
        key = (*patch.texts.items(), key_of(config))
        if key not in self._records:
            self._records[key] = self.measure(self.code.patched(patch), config, self._repeats)
        return self._records[key]

    def measure(self, source: Source, config: Config, repeats: int) -> Record:
        target, options = self.evaluator.target, self.evaluator.options
        try:
            record = self.evaluator.evaluate(source, config, repeats=repeats).record
            if record.cause == "cpu_runtime" and target != target.emulated:
                with Evaluator(target.emulated, options) as emulator:
                    record = emulator.evaluate(source, config, repeats=repeats).record
            return record
        except XnbError as error:
            return Record(config, "invalid", message=str(error))


class Prover:
    def __init__(self, bench: Bench, run: Run, clock: Clock) -> None:
        self._bench, self._evaluator, self._run, self._clock = bench, bench.evaluator, run, clock
        self._code = bench.code
        judged = (record for record in run.records if record.status != "invalid")
        self._records = sorted(judged, key=lambda each: (each.good, edges.size_of(each)))

    def prove(self, patch: Patch, failure: Record) -> Proven:
        """Return the patch with its evidence, or raise Rejected. It is known to cure `failure`."""
        as_written = replace(Patch(), freed=patch.freed)
        if patch.freed and not any(r.failed for _, r in self._each(as_written, self._failing())):
            raise Rejected("the code does not fail with its own value of that")
        after = {}
        for config, record in self._each(patch, (each.config for each in self._records)):
            if not record.good:
                outcome = "fails" if record.failed else "cannot be tested"
                raise Rejected(f"it {outcome} at `{describe(record.config)}`", record)
            after[key_of(config)] = replace(record, config=config, kernels=[], log="").to_json()
        config = self._bench.run(patch, failure.config).config
        is_interpreted = patch.rewrites or patch.resizes
        if is_interpreted:
            self._clock.call(functools.partial(self._require_same_meaning, patch, config))
        passed = self._try_edges(patch, config)
        source = self._code.patched(patch)
        renamed = replace(source, name=f"{source.name}_again")  # which gets a fresh process
        again = self._clock.call(lambda: self._bench.measure(renamed, config, REPEATS))
        if not again.good:
            raise Rejected("it fails again in a fresh process")
        diff, encoding, folder, cells = self._code.written(patch)
        worked = edges.nearest_passing(self._run, failure, self._run.axes)
        return Proven(
            changes=list(patch.changes),
            diff=diff,
            encoding=encoding,
            folder=str(folder),
            cells=cells,
            after=list(after.values()),
            edges=passed,
            sets=sorted(patch.freed),
            is_interpreted=is_interpreted,
            cost=self._cost(source, again, failure.kernel),
            baseline=self._cost(self._code.source, worked, failure.kernel) if worked else Cost(),
        )

    def _failing(self) -> list[Config]:
        return [record.config for record in self._records if record.failed]

    def _each(self, patch: Patch, configs: Iterable[Config]) -> Iterator[tuple[Config, Record]]:
        return self._clock.each(configs, functools.partial(self._bench.run, patch))

    def _require_same_meaning(self, patch: Patch, config: Config) -> None:
        """In the interpreter, each launch must give what the original gives, with no new defect."""
        old, new = self._code.source, self._code.patched(patch)
        after = self._evaluator.ask(new, ExperimentJob(config, "traced"))
        if after.status != "pass":
            raise Rejected(f"the interpreter fails on it: {code(gist(after.message), 200)}")
        added = defects_of(after)
        if added and (added := added - defects_of(self._traced(config))):
            raise Rejected(f"the interpreter finds a new defect: {code(', '.join(sorted(added)))}")
        if patch.resizes and self._run.header["case"]["has_reference"]:
            return  # the buffers between launches change with a tile, so the code's check decides
        folders = self._bench.new_folder(), self._bench.new_folder()
        for source, folder in zip((old, new), folders):
            self._bench.interpret(source, config, folder)
        # The patched launches are made again, and compared with the original's results.
        results = [sorted(each.name for each in folder.glob("*.after")) for folder in folders]
        for name in results[0]:
            (folders[0] / name).replace(folders[1] / name)
        replayed = self._evaluator.replay(new, str(folders[1]), config)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        if not results[0] or replayed.status not in ("pass", "wrong"):
            raise Rejected(
                f"the interpreter cannot compare it: {code(gist(replayed.message), 200)}"
            )
        if results[0] != results[1] or replayed.status == "wrong":
            raise Rejected("the interpreter does not give the original's results")

    def _try_edges(self, patch: Patch, config: Config) -> int:
        """Count the sizes that pass, of 1 and each tile ± 1. Only those that the code allows must."""
        numbers = (
            each for launch in self._code.launches for each in launch.site["numbers"].items()
        )
        tiles = {value for name, value in (*config.items(), *numbers) if is_tile_name(name)}
        sizes = {1} | {tile + step for tile in filter(is_int, tiles) for step in (-1, 1)} - {0}
        swept = [
            k for k, v in config.items() if edges.is_problem(self._run, k) and is_int(v) and v > 1
        ]
        configs = [
            config | {axis: size}
            for axis in swept or self._sizes_in_code
            for size in sorted(sizes)
            if key_of(config | {axis: size}) not in self._run.cells
        ]
        passed = 0
        for edge, record in self._each(patch, configs):
            passed += record.good
            if record.failed and self._is_allowed(edge):
                raise Rejected(f"it fails at `{describe(edge)}`, which is new", record)
        return passed

    @functools.cached_property
    def _sizes_in_code(self) -> list[str]:
        """Make axes of the sizes that a script gives its kernels, where an axis can set them."""
        source, launches = self._code.source, self._code.launches
        given: Axes = {k: [size] for each in launches for k, size in each.site["sizes"].items()}
        is_script = source.program and source.program["kind"] == "script"
        if not (is_script and given) or any(map(_builds_slowly, self._records)):
            return []
        try:
            facts = self._clock.call(lambda: self._evaluator.survey(source, given))
        except XnbError:  # a name means several things
            return []
        found = facts["program"]["bindings"]
        sizes = (name for name in given if name in facts["input_axes"])
        # A library computes its sizes from the tensors, which would not follow.
        names = [name for name in sizes if found[name].get("module", MAIN) == MAIN][:_MAX_SIZES]
        bindings = {name: found[name] for name in names}
        program = source.facts | {"bindings": bindings | source.facts.get("bindings", {})}
        self._code.source = replace(source, program=program)
        return names

    def _is_allowed(self, config: Config) -> bool:
        traced = self._clock.call(lambda: self._traced(config))
        return traced.status == "pass" and not defects_of(traced)

    def _traced(self, config: Config) -> Answer:
        return self._evaluator.ask(self._code.source, ExperimentJob(config, "traced"))

    def _cost(self, source: Source, record: Record, kernel: str | None) -> Cost:
        cost = Cost(config=record.config)
        if "spill_bytes" in record.metrics:
            cost["spill_bytes"] = record.metrics["spill_bytes"]
        if self._run.abilities.on_device:  # a time from the CPU says nothing of a GPU
            timed = self._clock.call(lambda: self._timed(source, record.config, kernel))
            if timed and "run_ms" in timed.metrics:
                cost["run_ms"] = timed.metrics["run_ms"]
        return cost

    def _timed(self, source: Source, config: Config, kernel: str | None) -> Record | None:
        """Time a case as it is. A script has no times of its own, so its launch is frozen."""
        if not source.program:
            return self._bench.measure(source, config, _TIMED_LAUNCHES)
        with self._evaluator.temporary_folder() as folder:
            recorded = Recorded(self._evaluator, source, config, folder)
            for facts in recorded.launches():
                if kernel in (None, facts["kernel"]):
                    launch = recorded.suspect(facts)
                    return self._bench.measure(launch.source, launch.config, _TIMED_LAUNCHES)
        return None
