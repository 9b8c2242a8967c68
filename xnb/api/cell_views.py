"""The methods of a Sweep that look inside one cell."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from xnb.engine.evaluate import Evaluator
from xnb.engine.identity import require_same_reads, target_as_swept
from xnb.engine.options import Options
from xnb.engine.tensors import Tensors, failure, run_once
from xnb.engine.trust import require_own
from xnb.findings import changes, edges
from xnb.model.axes import Config, Value, describe
from xnb.model.errors import XnbError, require
from xnb.model.notes import brief_interrupt, say
from xnb.model.records import ASSEMBLY, Record, Run
from xnb.views.code import Highlighted, Listings
from xnb.views.isolated_code import pass_diff
from xnb.views.record import record_html

if TYPE_CHECKING:  # matplotlib takes a second to import
    from xnb.views.heatmap import Picture

_WITH_ASSEMBLY = "Assembly comes from the targets intel-bmg, intel-pvc, cuda-sm90 and their kin."

# Set from here, since a worker imports Record and has no views.
Record._repr_html_ = record_html


class CellViews:
    run: Run
    _trust: bool

    def cell(self, **config: Value) -> Record:
        self._check_axes(config)
        fitting = [r for r in self.run.records if all(r.config[k] == v for k, v in config.items())]
        if not fitting:
            raise XnbError(
                f"No measured configuration has {describe(config)}. `.df` lists those that were."
            )
        return min(fitting, key=lambda record: (not record.failed, edges.size_of(record)))

    def ir(self, **config: Value) -> Listings:
        """A configuration's stored IR, by file name."""
        return Listings(_texts(self.run, self.cell(**config)))

    @brief_interrupt()
    def assembly(self, **config: Value) -> Listings:
        """Compile a configuration again, for all its stages and the GPU's assembly."""
        config = self._complete(config)
        name = self.run.header["target"]["name"]
        if not self.run.abilities.compiles:
            raise XnbError(f"{name} compiles nothing. {_WITH_ASSEMBLY}")
        with self._evaluator(config) as evaluator:
            done = evaluator.assemble(self.run.source, config)
        files = _texts(dataclasses.replace(self.run, artifacts=done.artifacts), done.record)
        if not files:
            raise XnbError(f"The compiler left nothing to show. {failure(done.record)}")
        if not any(file.rpartition(".")[2] in ASSEMBLY for file in files):
            reason = _WITH_ASSEMBLY if done.record.good else failure(done.record)
            say(f"{name} gave no assembly, so this is only the IR. {reason}")
        return Listings(files, opened=None)

    def ir_diff(self, stage: str | None = None, /, **config: Value) -> Highlighted:
        """A failing configuration's IR against that of its nearest passing neighbour."""
        record = self.cell(**config)
        neighbour = edges.nearest_passing(self.run, record) if record.failed else None
        if neighbour is None:
            raise XnbError("An IR diff needs a configuration that fails and one that does not.")
        return Highlighted(changes.ir_diff(self.run, neighbour, record, stage), "diff")

    def pass_diff(self, name: str | None = None) -> Highlighted:
        """What a pass that `isolate` named does to the small kernel's IR. The default is the first."""
        return pass_diff(self.run, name)

    def plot_lanes(self, **config: Value) -> Picture:
        """A wrong output beside its reference, with the error and the first wrong values."""
        from xnb.views.lanes import draw_lanes

        record = self.cell(**config)
        if not (record.lanes or record.stray):
            raise XnbError(
                f"{describe(record.config)} has no wrong values to draw: its status is {record.status}."
            )
        return draw_lanes(self.run, record)

    @brief_interrupt()
    def tensors(self, **config: Value) -> Tensors:
        """Run a configuration again, for its inputs, result and reference on the CPU."""
        config = self._complete(config)
        with self._evaluator(config) as evaluator:
            return run_once(evaluator, self.run.source, config, ask_interpreter=True)

    def _complete(self, config: Config) -> Config:
        """With every axis given, it need not have been measured."""
        self._check_axes(config)
        return config if config.keys() == self.run.axes.keys() else self.cell(**config).config

    def _evaluator(self, config: Config) -> Evaluator:
        if not self._trust:
            require_own(self.run)
        target = target_as_swept(self.run, config, install=True)
        require_same_reads(self.run)
        return Evaluator(target, Options(**self.run.header["options"]))

    def _check_axes(self, names: Iterable[str]) -> None:
        for name in names:
            require("axis", name, self.run.header["axes"])


def _texts(run: Run, record: Record) -> dict[str, str]:
    files = run.ir(record).items()
    return {name: ir.decode(errors="replace") for name, ir in files if not name.endswith(".spv")}
