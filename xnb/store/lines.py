"""The lines of a results file, checked on loading so that damage does not first show in a plot."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, TypedDict, cast

import msgspec

from xnb.model.axes import Axes, Config
from xnb.model.controls import Controls
from xnb.model.errors import XnbError
from xnb.model.header import Header
from xnb.model.isolation import Isolation
from xnb.model.lanes import LaneDigest
from xnb.model.records import RECORD_FIELDS, Json, Modules, Record, Run, Trial
from xnb.model.workaround import Workaround
from xnb.stamps import FileStamps
from xnb.store.upgrade import upgraded_line

FORMAT = 2


class _Planned(TypedDict):
    kind: Literal["plan"]
    run: str
    axes: Axes


class PlanLine(_Planned, total=False):
    """A grid that was asked for, with what the case read and imported by then."""

    reads: FileStamps
    modules: Modules
    stands_alone: bool


class TrialsLine(TypedDict):
    kind: Literal["trials"]
    run: str
    trials: list[Trial]  # all of the run's; a later list replaces an earlier one


class IsolationLine(TypedDict):
    kind: Literal["isolation"]
    run: str
    isolation: Isolation


class CellLine(TypedDict):
    """A record. Beside these keys, the line has every field of a Record."""

    kind: Literal["cell"]
    run: str
    config: Config


class ControlsLine(TypedDict):
    kind: Literal["controls"]
    run: str
    config: Config
    controls: Controls


class ArtifactLine(TypedDict):
    kind: Literal["artifact"]
    run: str
    id: str
    data: str


class WorkaroundLine(TypedDict):
    kind: Literal["workaround"]
    run: str
    workaround: Workaround


_Later = ControlsLine | TrialsLine | IsolationLine | WorkaroundLine  # from the tools after a sweep
Line = Header | PlanLine | CellLine | ArtifactLine | _Later
_TYPES = {
    "header": Header,
    "plan": PlanLine,
    "cell": Record,
    "controls": ControlsLine,
    "artifact": ArtifactLine,
    "trials": TrialsLine,
    "isolation": IsolationLine,
    "workaround": WorkaroundLine,
}


class Damage(Exception):
    """A line that is JSON, and not what xnb wrote."""


def checked(line: Json) -> Line:
    """Return the line if it has the type of its kind. Keys that xnb does not know are kept."""
    if line["kind"] == "header" and type(line["format"]) is int and line["format"] > FORMAT:
        raise XnbError(
            f"has format {line['format']}, and this xnb reads up to {FORMAT}. Upgrade xnb."
        )
    line = upgraded_line(line)
    try:
        converted: object = msgspec.convert(line, _TYPES[line["kind"]])
    except msgspec.ValidationError as error:
        raise Damage(str(error).replace("`$.", "`")) from None
    if isinstance(converted, Record):
        for name in RECORD_FIELDS:
            if name not in line:
                raise Damage(f"`{name}` is missing")
        if not all(map(_is_whole, converted.lanes)):
            raise Damage("its lanes are incomplete")
    return cast(Line, line)


def _is_whole(digest: LaneDigest) -> bool:
    """Check that no part of a digest is empty, and that the parts fit the output's shape."""
    shape = digest["shape"]
    sizes = [*shape, digest["tile"], digest["tiles"], *digest.get("block", [])]
    checks = [digest["runs"], digest["samples"], digest.get("first", True), _is_map(digest["map"])]
    checks.append(math.prod(shape) == digest["total"])
    checks.append("bounds" not in digest or len(digest["bounds"]) == len(shape))
    if "overview" in digest:
        sizes += digest["overview"]["step"]
        checks.append(_is_map(digest["overview"]["map"]))
    if "window" in digest:
        window = digest["window"]
        sizes += window["shape"]
        lengths = {len(window["got"]), len(window["want"]), len(window["map"])}
        checks.append(lengths == {math.prod(window["shape"])})
        checks.append(len(window["start"]) == len(window["shape"]) == len(shape))
        checks.append(sum(size > 1 for size in window["shape"]) in (1, 2))
    return all(checks) and min(sizes) > 0


def _is_map(rows: list[str]) -> bool:
    marks = set("".join(rows))
    return bool(marks) and len(set(map(len, rows))) == 1 and marks <= set(" 0123456789")


def plan_line(run_id: str, axes: Axes, reads: FileStamps) -> PlanLine:
    line = PlanLine(kind="plan", run=run_id, axes=axes)
    if reads:
        line["reads"] = reads
    return line


def modules_line(run: Run, modules: Modules) -> PlanLine:
    return PlanLine(kind="plan", run=run.id, axes=run.plans[-1], modules=modules)


def trials_line(run: Run, trials: list[Trial]) -> TrialsLine:
    return TrialsLine(kind="trials", run=run.id, trials=trials)


def isolation_line(run: Run, isolation: Isolation) -> IsolationLine:
    return IsolationLine(kind="isolation", run=run.id, isolation=isolation)


def workaround_line(run: Run, workaround: Workaround) -> WorkaroundLine:
    return WorkaroundLine(kind="workaround", run=run.id, workaround=workaround)


def controls_line(run: Run, config: Config, controls: Controls) -> ControlsLine:
    return {"kind": "controls", "run": run.id, "config": config, "controls": controls}


def cell_lines(run: Run, record: Record, artifacts: dict[str, str]) -> Iterator[Line]:
    """Yield a record's IR and then the record, so that a cut between them loses nothing finished."""
    for name, data in artifacts.items():
        yield ArtifactLine(kind="artifact", run=run.id, id=name, data=data)
    yield cast(CellLine, {"kind": "cell", "run": run.id, **record.to_json()})


def lines_of(run: Run) -> Iterator[Line]:
    """Yield the lines that store a whole run."""
    yield run.header
    for plan in run.plans:
        yield plan_line(run.id, plan, run.reads)
    if run.modules:
        yield modules_line(run, run.modules)
    written: set[str] = set()
    for record in run.records:
        used = {name for kernel in record.kernels for name in kernel["ir"].values()}
        new = sorted((used & run.artifacts.keys()) - written)
        yield from cell_lines(run, record, {name: run.artifacts[name] for name in new})
        written |= used
    for key, controls in run.controls.items():
        yield controls_line(run, dict(key), controls)
    if run.trials:
        yield trials_line(run, run.trials)
    for isolation in run.isolations.values():
        yield isolation_line(run, isolation)
    if run.workaround:
        yield workaround_line(run, run.workaround)
