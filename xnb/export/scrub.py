"""A run without its private details, and with the same verdict."""

from __future__ import annotations

import base64
import contextlib
import copy
import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from xnb.engine.trust import note_swept_here, was_swept_here
from xnb.export.python_text import map_text
from xnb.export.scrubber import Scrubber
from xnb.model import spirv, store
from xnb.model.axes import ENV_PREFIX, Key, switches_of
from xnb.model.errors import XnbError
from xnb.model.files import StrPath
from xnb.model.header import Header, Part
from xnb.model.isolation import Isolation
from xnb.model.lines import isolation_line, lines_of
from xnb.model.program import Piece
from xnb.model.records import Record, Run
from xnb.model.switches import publishable

# Fields that hold xnb's own words. A user called `wrong` must not change a status.
_OWN_WORDS = {"kind", "id", "run", "identity", "status", "cause", "phase", "stage", "ir", "map"}
_OWN_WORDS |= {"inject", "signs", "targets", "dtype", "state", "metric", "blame", "stopped"}
_OWN_WORDS |= {"original"}  # a status. Where it is a source, that is scrubbed on its own
# The metrics that findings read.
_OWN_METRICS = (
    "spill_bytes", "rebuilt", "rebuilt_spill_bytes", "spill_estimated", "scratch_headroom_bytes", "shared_bytes",
    "registers", "max_abs_error", "wrong_elements", "timeout_s", "cell_s", "run_ms",
)  # fmt: skip
# Fields that hold the user's axes, which may be called `kind` or `source` too.
_BY_AXIS = {"config", "axes", "space", "where", "control", "failing", "passing", "tuned_configs"}


def scrubbed(run: Run) -> Run:
    """A copy that is safe to publish. All of an export is made from it."""
    return scrubbed_together([run])[0]


def scrubbed_together(runs: Sequence[Run]) -> list[Run]:
    """For runs that go into one file, where their names must stay apart."""
    scrubber = scrubber_for(runs)
    return [_scrubbed(run, scrubber) for run in runs]


def scrubber_for(runs: Sequence[Run], *more: str) -> Scrubber:
    """`more` is other text that it will be given."""
    isolations = [each for run in runs for each in run.isolations.values()]
    runs = [each for run in runs for each in _with_inner_runs(run)]
    parts = [part for run in runs for part in _parts(run.header)]
    records = [record for run in runs for record in run.cells.values()]
    axes = [name for run in runs for name in run.header["axes"]]
    distinct = [*axes, *(part["case"]["name"] for part in parts)]
    distinct += [
        v for run in runs for axis in run.axes.values() for v in axis if isinstance(v, str)
    ]
    distinct += [fact for part in parts for fact in publishable(part["environment"]).values()]
    distinct += [name for record in records for name in record.metrics]
    seen = [*more, *distinct, *(fact for part in parts for fact in part["environment"].values())]
    seen += [
        p for part in parts for p in (part["case"].get("path"), part["target"].get("python")) if p
    ]
    seen += [run.header.get("diff", "") for run in runs]
    seen += [text for record in records for text in (record.message, record.log)]
    seen += [text for each in isolations for text in _strings(_beside_the_run(each))]
    # The variable's name may be all that shows a value to be secret.
    seen += [f'{k}="{v}"' for record in records for k, v in switches_of(record.config).items()]
    return Scrubber(
        "\n".join(dict.fromkeys(seen)),
        *dict.fromkeys(part["case"]["source"] for part in parts),
        *dict.fromkeys(piece["source"] for run in runs for piece in _pieces(run)),
        *dict.fromkeys(each["shrinking"]["original"] for each in isolations),
        names=[*(name.removeprefix(ENV_PREFIX) for name in axes), *_OWN_METRICS],
        distinct=distinct,
        hosts={record.host for record in records if record.host},
    )


def _pieces(run: Run) -> Iterator[Piece]:
    yield from run.source.facts.get("earlier", [])
    for controls in run.controls.values():
        if facts := controls.get("launch") or controls.get("kernel"):
            yield from facts["functions"]


def _beside_the_run(isolation: Isolation) -> dict[str, object]:
    return {key: value for key, value in isolation.items() if key != "small"}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _parts(header: Header) -> Iterator[Header | Part]:
    yield header
    yield from header.get("parts", {}).values()


def _scrubbed(run: Run, scrubber: Scrubber) -> Run:
    header = copy.deepcopy(run.header)
    for part in header.get("parts", {}).values():
        part.pop("reads", None)  # the names of files are private
    for each in _parts(header):
        path = each["case"].get("path") or ""
        each["case"]["path"], each["target"]["python"] = PureWindowsPath(path).name, "python"
        each["environment"] = publishable(each["environment"])
    runs: dict[str, Run] = {}
    run = dataclasses.replace(run, cells=_with_numbered_workers(run.cells))
    for line in lines_of(
        dataclasses.replace(run, header=header, reads={}, modules={}, isolations={})
    ):
        if line["kind"] == "artifact":
            line["data"] = _artifact(run.artifact(line["id"]), scrubber)
        elif line["kind"] == "controls" and "case" in line["controls"].get("launch", {}):
            launch = line["controls"]["launch"]
            inner = _scrubbed(store.launch_run(launch), scrubber)
            line["controls"] = line["controls"] | {"launch": launch | {"case": []}}
            public_line = _json(line, scrubber)
            public_line["controls"]["launch"]["case"] = list(map(dict, lines_of(inner)))
            line = public_line
        else:
            line = _json(line, scrubber)
        store.apply(runs, line)
    (public,) = runs.values()
    for isolation in run.isolations.values():
        store.apply(runs, isolation_line(public, _isolation(isolation, scrubber)))
    return public


def _with_numbered_workers(cells: dict[Key, Record]) -> dict[Key, Record]:
    """A Dask worker's name is mostly its address. A number still shows what ran together."""
    names = dict.fromkeys(record.worker for record in cells.values() if record.worker)
    public: dict[str | None, str] = {name: f"worker {i}" for i, name in enumerate(names, 1)}
    return {
        key: dataclasses.replace(record, worker=public.get(record.worker), host=None)
        for key, record in cells.items()
    }


def _isolation(isolation: Isolation, scrubber: Scrubber) -> Isolation:
    public: Isolation = _json(_beside_the_run(isolation), scrubber)
    public["small"] = [
        dict(line) for line in lines_of(_scrubbed(store.small_run(isolation), scrubber))
    ]
    public["shrinking"]["original"] = map_text(isolation["shrinking"]["original"], scrubber.text)
    return public


def _json(value: Any, scrubber: Scrubber, field: str = "") -> Any:
    """`field` is the key that the value is under."""
    if isinstance(value, list | tuple):
        return [_json(item, scrubber, field) for item in value]
    if isinstance(value, dict) and field in (*_BY_AXIS, "parts", "bindings", "unknown"):
        return {scrubber.text(key): _json(item, scrubber) for key, item in value.items()}
    if isinstance(value, dict):
        return {
            _key(key, scrubber, field): _json(item, scrubber, field if field == "ir" else key)
            for key, item in value.items()
        }
    if not isinstance(value, str):
        return value
    if field == "source":
        return map_text(value, scrubber.text)
    return scrubber.shapes(value) if field in _OWN_WORDS else scrubber.text(value)


def _key(key: str, scrubber: Scrubber, field: str) -> str:
    """A case may name metrics of its own."""
    is_own = field != "metrics" and key.isidentifier()
    return scrubber.shapes(key) if is_own else scrubber.text(key)


def _artifact(content: bytes, scrubber: Scrubber) -> str:
    try:
        content = spirv.map_strings(content, scrubber.text)
    except ValueError:
        content = scrubber.text(content.decode(errors="replace")).encode()
    return base64.b64encode(zlib.compress(content)).decode()


def save_scrubbed(run: Run, path: StrPath, *, again: bool = False) -> None:
    with contextlib.closing(store.Store(path)) as file:
        if run.id in file.runs and not again:
            raise XnbError(f"{path} holds this sweep already. Name another file.")
        public = scrubbed(run)
        file.append(*lines_of(public))
    for before, after in zip(_with_inner_runs(run), _with_inner_runs(public)):
        if was_swept_here(before.header, before.tritons):
            note_swept_here(after.header, after.tritons)


def _with_inner_runs(run: Run) -> list[Run]:
    launches = [each["launch"] for each in run.controls.values() if "launch" in each]
    frozen = [store.launch_run(each) for each in launches if "case" in each]
    return [run, *map(store.small_run, run.isolations.values()), *frozen]
