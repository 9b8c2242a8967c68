"""The results file: JSON Lines, only ever appended to. Reading one never runs code."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from xnb import schema
from xnb.axes import MAX_CELLS, key_of
from xnb.errors import XnbError
from xnb.files import StrPath, decode, read_bytes
from xnb.records import STATUSES, Json, Record, Run

FORMAT = 1
MAX_BYTES = 1 << 30
_LINE_START = '{"kind":'


class _Damage(Exception):
    """A line that is JSON, and not what xnb wrote."""


def read_runs(path: StrPath) -> list[Run]:
    """The runs in a file, the most recently used last."""
    text = decode(read_bytes(path, what="results file", limit=MAX_BYTES))
    if text.lstrip().startswith("["):  # as `jq -s` leaves it
        with contextlib.suppress(ValueError, RecursionError):
            text = "".join(json.dumps(line) + "\n" for line in json.loads(text))
    return list(_parse(text, path)[0].values())


def _parse(text: str, path: StrPath) -> tuple[dict[str, Run], bool]:
    """The runs, and whether the last line is torn."""
    runs: dict[str, Run] = {}
    read_float = None
    lines = text.split("\n")
    for number, raw in enumerate(lines, 1):
        raw = raw.strip(" \t\ufeff\x00\x1a")
        if not raw or raw.startswith(("```", "#", "//")):  # what pasting and notes add
            continue
        try:
            try:
                apply(runs, json.loads(raw.removesuffix(","), parse_float=read_float))
            except _Damage:  # some tools write 24 as 24.0
                if not runs:  # this one did it to the header, so it did it to the axes too
                    read_float = _whole_if_so
                apply(runs, json.loads(raw.removesuffix(","), parse_float=_whole_if_so))
        except XnbError as error:
            raise XnbError(f"{path} {error}") from None
        except (_Damage, ValueError, KeyError, TypeError, RecursionError) as error:
            unfinished = number == len(lines) and isinstance(error, json.JSONDecodeError)
            start = _LINE_START if runs else _LINE_START + '"header"'
            if unfinished and start.startswith(raw[: len(start)]):
                return runs, True
            if not runs and '"header"' not in raw:
                break
            what = error if isinstance(error, _Damage) else "it is no line that xnb writes"
            fix = "Delete that line, and the rest will open" if runs else "Restore it from a copy"
            raise XnbError(f"Line {number} of {path} is damaged: {what}. {fix}.") from None
    if text.strip() and not runs:
        raise XnbError(
            f"{path} is not an xnb results file: it does not start with xnb's header. "
            "It was left as it is; name another file."
        )
    return runs, False


def _whole_if_so(digits: str) -> float:
    return int(number) if (number := float(digits)).is_integer() else number


def apply(runs: dict[str, Run], line: Json) -> None:
    """Add one line to the runs, or raise if it is not well formed."""
    kind = line["kind"]
    if kind == "header" and type(line["format"]) is int and line["format"] > FORMAT:
        raise XnbError(
            f"has format {line['format']}, and this xnb reads up to {FORMAT}. Upgrade xnb."
        )
    if field := schema.misfit(line, schema.LINES[kind]):
        raise _Damage(f"{field[1:]} is missing or has a wrong value")
    if kind == "header":
        runs.setdefault(line["id"], Run(line))
        return
    run = runs[line["run"]]
    if kind == "artifact":
        run.artifacts[line["id"]] = line["data"]
        return
    named = line["axes" if kind == "plan" else "config"]
    if named.keys() != set(run.header["axes"]):
        raise _Damage("its axes are not the header's")
    if kind == "plan":
        if not 0 < math.prod(map(len, named.values())) <= MAX_CELLS:
            raise _Damage("its grid is empty or too large")
        run.plans = [plan for plan in run.plans if plan != named] + [named]
        runs[line["run"]] = runs.pop(line["run"])
        return
    if kind == "controls":
        run.controls[key_of(named)] = line["controls"]
    elif line["status"] in STATUSES and all(map(schema.digest_is_whole, line["lanes"])):
        run.cells[key_of(named)] = record = Record.from_json(line)
        record.config = {name: named[name] for name in run.header["axes"]}  # `jq -S` sorts them
        run.controls.pop(key_of(named), None)  # they explained the record before this one
    else:
        raise _Damage("its status is unknown, or its lanes are incomplete")


def dump(line: Json) -> str:
    return json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n"


def cell_lines(run: Run, record: Record, artifacts: dict[str, str]) -> list[Json]:
    """A record, after the IR that it refers to: a cut between them loses nothing finished."""
    owner = {"run": run.header["id"]}
    return [
        *({"kind": "artifact", **owner, "id": k, "data": v} for k, v in artifacts.items()),
        {"kind": "cell", **owner, **record.to_json()},
    ]


def lines_of(run: Run) -> Iterator[Json]:
    """A whole run, as it would have been written."""
    owner = {"run": run.header["id"]}
    yield run.header
    for plan in run.plans:
        yield {"kind": "plan", **owner, "axes": plan}
    written: set[str] = set()
    for record in run.records:
        used = {name for kernel in record.kernels for name in kernel["ir"].values()}
        new = sorted((used & run.artifacts.keys()) - written)
        yield from cell_lines(run, record, {name: run.artifacts[name] for name in new})
        written |= used
    for key, controls in run.controls.items():
        yield {"kind": "controls", **owner, "config": dict(key), "controls": controls}


class Store:
    """A results file held for appending. Only one Store holds a file at a time."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser().resolve()
        self.runs: dict[str, Run] = {}
        self._lock = filelock.FileLock(self.path.with_name(f".{self.path.name}.lock"))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise XnbError(
                f"Another sweep is writing to {path}. Wait for it, or name another file."
            ) from None
        except OSError as error:
            raise XnbError(
                f"Cannot write to {path}: {error.strerror}. Name another file."
            ) from None
        try:
            self._read()
        except BaseException:
            self.close()
            raise

    def _read(self) -> None:
        raw = b""
        if self.path.exists():
            if not self.path.is_file():
                raise XnbError(f"{self.path} is not a file. Name one, such as results.jsonl.")
            raw = read_bytes(self.path, what="results file", limit=MAX_BYTES)
        self.runs, torn = _parse(decode(raw), self.path)
        if b"\x00" in raw[:4]:
            raise XnbError(f"{self.path} was saved as UTF-16. Save it as UTF-8 to add to it.")
        self._size = raw.rfind(b"\n") + 1 if torn else len(raw)
        self._joint = "" if raw[: self._size][-1:] in (b"", b"\n") else "\n"

    def append(self, *lines: Json) -> None:
        data = (self._joint + "".join(map(dump, lines))).encode()
        try:
            with open(self.path, "ab") as file:
                file.truncate(self._size)  # drops a torn last line, and nothing else
                file.write(data)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(self.path, self._size)
            raise XnbError(
                f"Cannot write to {self.path}: {error.strerror}. The cells written so far are "
                "safe. Put that right, and the same call resumes."
            ) from None
        self._size += len(data)
        self._joint = ""
        for line in lines:
            apply(self.runs, line)

    def close(self) -> None:
        self._lock.release()
