"""The results file: JSON Lines, only ever appended to. Reading one never runs code."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import threading
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

from xnb.files import StrPath, read_bytes, user_path, writing_to
from xnb.model.axes import MAX_CELLS, Config, key_of
from xnb.model.errors import XnbError
from xnb.model.isolation import Isolation
from xnb.model.launches import WrongLaunch
from xnb.model.records import Json, Record, Run
from xnb.store.lines import Damage, Line, checked
from xnb.store.upgrade import upgrade

MAX_BYTES = 1 << 30
NAME_IN_ZIP = "results.jsonl"
_LINE_START = '{"kind":'


def read_runs(path: StrPath) -> list[Run]:
    """Return the runs in a file, the most recently used last."""
    raw = read_bytes(path, what="results file", limit=MAX_BYTES)
    text = _json_text(_unzipped(raw, path) if raw.startswith(b"PK\x03\x04") else raw)
    if text.lstrip().startswith("["):  # as `jq -s` leaves it
        with contextlib.suppress(ValueError, RecursionError):
            text = "".join(json.dumps(line) + "\n" for line in json.loads(text))
    runs: dict[str, Run] = {}
    _parse(text, path, runs)
    return list(runs.values())


def _json_text(raw: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), "replace").read()


def _unzipped(raw: bytes, path: StrPath) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive, archive.open(NAME_IN_ZIP) as member:
            if archive.getinfo(NAME_IN_ZIP).file_size <= MAX_BYTES:
                return member.read(MAX_BYTES)
    except (KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise XnbError(
            f"{path} is a zip with no readable {NAME_IN_ZIP}. Name the results.zip of an export."
        ) from None
    raise XnbError(
        f"{path} holds results of over {MAX_BYTES >> 20} MiB, the limit. Export a smaller sweep."
    )


def _parse(text: str, path: StrPath, runs: dict[str, Run]) -> bool:
    """Add the runs of a file to `runs`, and return whether its last line is torn."""
    decoder = _PLAIN
    lines = text.split("\n")
    for number, raw in enumerate(lines, 1):
        raw = raw.strip(" \t\ufeff\x00\x1a")
        if not raw or raw.startswith(("```", "#", "//")):  # what pasting and notes add
            continue
        try:
            try:
                apply(runs, checked(decoder.decode(raw.removesuffix(","))))
            except Damage:  # some tools write 24 as 24.0
                if not runs:  # this one did it to the header, so it did it to the axes too
                    decoder = _WHOLE_NUMBERS
                apply(runs, checked(_WHOLE_NUMBERS.decode(raw.removesuffix(","))))
        except XnbError as error:
            raise XnbError(f"{path} {error}") from None
        except (Damage, ValueError, KeyError, TypeError, RecursionError) as error:
            unfinished = number == len(lines) and isinstance(error, json.JSONDecodeError)
            start = _LINE_START if runs else _LINE_START + '"header"'
            if unfinished and start.startswith(raw[: len(start)]):
                return True
            if not runs and '"header"' not in raw:
                break
            what = error if isinstance(error, Damage) else "it is no line that xnb writes"
            fix = "Delete that line, and the rest will open" if runs else "Restore it from a copy"
            raise XnbError(f"Line {number} of {path} is damaged: {what}. {fix}.") from None
    if text.strip() and not runs:
        raise XnbError(
            f"{path} is not an xnb results file: it does not start with xnb's header. "
            "It was left as it is; name another file."
        )
    return False


def _finite(digits: str) -> float:
    number = float(digits)
    if not math.isfinite(number):
        raise Damage(f"{digits} is no finite number")
    return number


def _int_if_whole(digits: str) -> float:
    number = _finite(digits)
    return int(number) if number.is_integer() else number


_PLAIN = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_WHOLE_NUMBERS = json.JSONDecoder(parse_float=_int_if_whole, parse_constant=_finite)


def apply(runs: dict[str, Run], line: Line) -> None:
    """Add one line to the runs, or raise if it does not fit them."""
    if line["kind"] == "header":
        runs.setdefault(line["id"], Run(line))
        return
    run = runs[line["run"]]
    if any(named.keys() != set(run.header["axes"]) for named in _configs_in(line)):
        raise Damage("its axes are not the header's")
    if line["kind"] == "artifact":
        run.artifacts[line["id"]] = line["data"]
    elif line["kind"] == "trials":
        run.trials = line["trials"]
    elif line["kind"] == "isolation":
        isolation = line["isolation"]
        _check_isolation(isolation)
        run.isolations.pop(key_of(isolation["config"]), None)  # the latest comes last
        run.isolations[key_of(isolation["config"])] = isolation
    elif line["kind"] == "workaround":
        for after in (each for found in line["workaround"]["found"] for each in found["after"]):
            checked({**after, "kind": "cell"})
        run.workaround = line["workaround"]
    elif line["kind"] == "plan":
        if not 0 < math.prod(map(len, line["axes"].values())) <= MAX_CELLS:
            raise Damage("its grid is empty or too large")
        run.plans = [plan for plan in run.plans if plan != line["axes"]] + [line["axes"]]
        run.reads |= line.get("reads", {})
        run.stands_alone = line.get("stands_alone", False)
        run.modules |= line.get("modules", {})
        runs[run.id] = runs.pop(run.id)  # it is now the latest
    elif line["kind"] == "controls":
        if "launch" in line["controls"]:
            _check_launch(line["controls"]["launch"])
        run.controls[key_of(line["config"])] = line["controls"]
    else:
        record = Record.from_json(line)
        upgrade(record)
        # In the header's order, since `jq -S` sorts them.
        record.config = {name: line["config"][name] for name in run.header["axes"]}
        run.cells[key_of(record.config)] = record
        run.controls.pop(key_of(record.config), None)  # they explained the record before this one


def _configs_in(line: Line) -> list[Mapping[str, object]]:
    """Return the parts of a line that have a value for each axis."""
    if line["kind"] == "plan":
        return [line["axes"]]
    if line["kind"] == "trials":
        return [each["config"] for each in line["trials"]]
    if line["kind"] == "isolation":
        return [line["isolation"]["config"]]
    if line["kind"] == "workaround":
        return [each["config"] for found in line["workaround"]["found"] for each in found["after"]]
    return [line["config"]] if line["kind"] == "cell" or line["kind"] == "controls" else []


def _check_launch(launch: WrongLaunch) -> None:
    checked({**launch["record"], "kind": "cell"})
    if "controls" in launch:
        checked({"kind": "controls", "run": "", "config": {}, "controls": launch["controls"]})
    if "case" in launch:
        launch_run(launch)


def _check_isolation(isolation: Isolation) -> None:
    small, shrinking = small_run(isolation), isolation["shrinking"]
    if small.isolations or not small.plans:
        raise Damage("its small case is no plain sweep")
    offending = shrinking["offending_line"]
    marked = shrinking["kept_lines"] + ([] if offending is None else [offending])
    lines = shrinking["original"].count("\n") + 1
    if not all(1 <= number <= lines for number in marked):
        raise Damage("it marks a line that the original does not have")


def small_run(isolation: Isolation) -> Run:
    """Return the run of the small case, with its failing configuration and its passing one."""
    return _inner_run(isolation["small"], isolation["failing"], isolation["passing"])


def launch_run(launch: WrongLaunch) -> Run:
    """Return the run of the first wrong launch as a case that stands alone. It must have one."""
    return _inner_run(launch["case"], launch["failing"], launch["passing"])


def _inner_run(lines: list[Json], failing: Config, passing: Config | None) -> Run:
    runs: dict[str, Run] = {}
    for line in lines:
        apply(runs, checked(line))
    if len(runs) != 1:
        raise Damage("it does not hold one small case")
    (run,) = runs.values()
    configs = [failing, passing or failing]
    if any(key_of(config) not in run.cells for config in configs):
        raise Damage("its small case lacks a configuration")
    return run


def dump(*lines: Line) -> str:
    return "".join(
        json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n" for line in lines
    )


class Journal:
    """A file of JSON lines that one writer at a time appends to.

    `writer` and `place` are words for messages: a sweep names a file, and a hunt a folder.
    """

    def __init__(self, path: Path, writer: str, place: str) -> None:
        import filelock  # it is slow to import, and reading needs no lock

        self.path = path
        self._writer = writer
        self._lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
        self._turn, self._is_open = threading.RLock(), True  # the tests of a suite share it
        self._size, self._separator = 0, b""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise XnbError(
                f"Another {writer} is writing to {path}. Wait for it, or name another {place}."
            ) from None
        except OSError as error:
            raise XnbError(
                f"Cannot write to {path}: {error.strerror}. Name another {place}."
            ) from None

    def resume(self, parse: Callable[[str], bool]) -> None:
        """Give the text so far to `parse`, which returns whether a kill tore the last line.

        Call this before the first write. If it fails, the journal is closed.
        """
        try:
            exists = self.path.exists()
            raw = read_bytes(self.path, what="results file", limit=MAX_BYTES) if exists else b""
            text = _json_text(raw)
            is_torn = parse(text)
            if b"\x00" in raw[:4]:  # an editor saved it as UTF-16
                raw, spare = text.encode(), self.path.with_name(f".{self.path.name}.new")
                with writing_to(self.path.parent):
                    spare.write_bytes(raw)
                    spare.replace(self.path)
        except BaseException:
            self.close()
            raise
        self._size = raw.rfind(b"\n") + 1 if is_torn else len(raw)
        self._separator = b"" if raw[: self._size][-1:] in (b"", b"\n") else b"\n"

    def write(self, lines: bytes) -> None:
        """Append whole lines. If that fails, none of them is left in the file."""
        with self._turn:
            if not self._is_open:
                raise XnbError(f"The {self._writer} was stopped.")
            data = self._separator + lines
            try:
                with open(self.path, "ab") as file:
                    file.truncate(self._size)  # drops a torn last line, and nothing else
                    file.write(data)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.truncate(self.path, self._size)
                raise XnbError(
                    f"Cannot write to {self.path}: {error.strerror}. The results written so far "
                    "are safe. Fix the problem, then repeat the call to continue."
                ) from None
            self._size += len(data)
            self._separator = b""

    def close(self) -> None:
        with self._turn:
            self._is_open = False
        self._lock.release()


class Store(Journal):
    """A results file that is held for appending, with the runs that are in it."""

    def __init__(self, path: StrPath) -> None:
        file = user_path(path).resolve()
        if file.exists() and not file.is_file():
            raise XnbError(f"{file} is not a file. Give a file name, such as results.jsonl.")
        super().__init__(file, "sweep", "file")
        self.runs: dict[str, Run] = {}
        self.resume(lambda text: _parse(text, file, self.runs))

    def append(self, *lines: Line) -> None:
        with self._turn:
            self.write(dump(*lines).encode())
            for line in lines:
                apply(self.runs, line)
