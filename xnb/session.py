"""One case on one target with one results file: measure what is missing, and keep the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import math
import sys
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from xnb import store
from xnb.axes import (
    ENV_PREFIX,
    Axes,
    Config,
    check_refinable,
    check_size,
    is_int,
    is_number,
    key_of,
)
from xnb.case import Source
from xnb.errors import XnbError, suggest
from xnb.files import StrPath, cache_dir
from xnb.records import Json, Record, Run
from xnb.targets.catalog import Target, digest, resolve
from xnb.version import __version__
from xnb.worker.answers import record_of
from xnb.worker.machine import default_jobs
from xnb.worker.pool import Pool
from xnb.worker.schedule import in_parallel

DEFAULT_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Options:
    timeout: float = DEFAULT_TIMEOUT_S
    jobs: int | None = None
    repeats: int = 1
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            whole = name in ("jobs", "repeats")
            if value is None and name in ("jobs", "memory_gb"):
                continue
            if not ((is_int if whole else is_number)(value) and 0 < value < math.inf):
                kind = "a whole number" if whole else "a number"
                raise XnbError(f"{name} must be {kind} above 0, not {value!r}.")


def identity(source: Source, target: Target) -> str:
    """Equal for two sweeps exactly when one's cells hold for the other."""
    report = target.report
    tools = (report["stamp"], report["environment"], report["visible"], target.settings)
    return digest(source.name, source.text, report["imports"], target.name, target.inject, tools)


def as_swept(run: Run) -> tuple[Source, Target]:
    """A run's case and target, if they are still what they were."""
    case, named = run.header["case"], run.header["target"]
    if named["kind"] == "joined":
        raise XnbError("Joined sweeps cannot be run again. Load one file at a time for that.")
    source = Source(case["name"], case["source"], case.get("path"))
    target = resolve(named["name"], source, python=named["python"], inject=named["inject"])
    if run.header.get("identity") != identity(source, target):
        raise XnbError(
            f"These results come from another toolchain, machine or version of {run.name}'s "
            "imports, so new cells would not be comparable. Run the sweep again here."
        )
    return source, target


def swept_here(header: Json) -> Path:
    """A file that exists if this user ran this very code, and so trusts it."""
    case, target = header["case"], header["target"]
    ran = (case["source"], case.get("path"), target["name"], target.get("python"), header["axes"])
    return cache_dir() / "swept" / digest(ran)


class Session:
    """Workers start when first needed, so a finished sweep starts none."""

    def __init__(
        self, source: Source, target: Target, options: Options, out: StrPath | None
    ) -> None:
        self.source, self.target, self.options = source, target, options
        self.identity = identity(source, target)
        self._keep = out is not None
        self._pool: Pool | None = None
        self._expected_cells = sys.maxsize
        self.run: Run
        if out is not None:
            self.store = store.Store(out)
            return
        # With no file named, one in the cache lets an interrupted call resume all the same.
        unfinished = cache_dir() / "unfinished"
        try:
            self.store = store.Store(unfinished / f"{self.identity}.jsonl")
        except XnbError:
            self.store = store.Store(unfinished / f"{uuid.uuid4().hex}.jsonl")

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._pool is not None:
                self._pool.close()
            if kind is None and not self._keep:
                self.store.path.unlink(missing_ok=True)
        finally:
            self.store.close()
        if kind is KeyboardInterrupt and self.store.runs:
            print(
                f"\nxnb: interrupted. The finished cells are in {self.store.path}, "
                "and the same call resumes.",
                file=sys.stderr,
            )

    @property
    def path(self) -> Path | None:
        return self.store.path if self._keep else None

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            options = self.options
            jobs = options.jobs or default_jobs()
            self._pool = Pool(self.source, self.target, jobs, options.timeout, options.memory_gb)
            self._pool.start(self._expected_cells)
        return self._pool

    def plan(self, given: Axes, extras: Json, refine: str | None) -> Axes:
        """Check the axes against the case, and open the run that they belong to."""
        known = (run.header for run in self.store.runs.values())
        header = next((h for h in known if h.get("identity") == self.identity), None)
        header = header or self._new_header()
        axes = _complete_axes(header["case"], given, self.target.name)
        if refine is not None:
            check_refinable(axes, refine)
        name = digest(self.identity, sorted(axes), extras, self.options.repeats)
        lines = [{"kind": "plan", "run": name, "axes": axes}]
        if name not in self.store.runs:
            header = {k: v for k, v in header.items() if k != "probe"} | extras
            options = dataclasses.asdict(self.options)
            lines.insert(0, header | {"id": name, "axes": list(axes), "options": options})
        if list(self.store.runs)[-1:] != [name] or self.store.runs[name].plans[-1:] != [axes]:
            self.store.append(*lines)
        self.run = self.store.runs[name]
        with contextlib.suppress(OSError):
            swept_here(self.run.header).parent.mkdir(parents=True, exist_ok=True)
            swept_here(self.run.header).touch()
        return axes

    @classmethod
    def resume(cls, run: Run, out: StrPath | None) -> Session:
        """Carry on with a run that was made earlier."""
        session = cls(*as_swept(run), Options(**run.header["options"]), out)
        if out is None or run.header["id"] not in session.store.runs:
            session.store.append(*store.lines_of(run))
        session.run = session.store.runs[run.header["id"]]
        return session

    def record(self, config: Config) -> Record:
        return self.run.cells[key_of(config)]

    def _new_header(self) -> Json:
        hello = self.pool.hello
        environment = self.target.report["environment"] | hello.get("environment", {})
        if self.target.kind != "live":  # a GPU that took no part must not appear to have
            unused = ["gpu", "driver", "level_zero", "kunlunxin_runtime"]
            if self.target.kind != "intel-gpu":
                unused.append("igc")
            environment = {k: v for k, v in environment.items() if k not in unused}
        source = self.source
        return {
            "kind": "header",
            "format": store.FORMAT,
            "xnb": __version__,
            "identity": self.identity,
            "created": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            "case": {"name": source.name, "source": source.text, "path": source.path}
            | hello["case"],
            "target": self.target.header(hello["device"]),
            "environment": {name: str(value) for name, value in environment.items() if value},
        }

    def is_done(self, config: Config) -> bool:
        record = self.run.cells.get(key_of(config))
        if record is None or record.cause == "host_memory":  # that depends on the moment
            return False
        return record.metrics.get("timeout_s", math.inf) >= self.options.timeout

    def measure(self, configs: Iterable[Config], *, again: bool = False) -> Iterator[Record]:
        """Measure the cells that lack a record."""
        missing = {key_of(c): c for c in configs if again or not self.is_done(c)}
        if not missing:
            return
        self._expected_cells = len(missing)
        pool, repeats = self.pool, self.options.repeats
        answers = in_parallel(pool, missing.values(), lambda config: pool.measure(config, repeats))
        for config, answer in answers:
            record = record_of(config, answer, self.target)
            sent = answer.get("artifacts", {})
            new = {name: data for name, data in sent.items() if name not in self.run.artifacts}
            self.store.append(*store.cell_lines(self.run, record, new))
            yield record


def _complete_axes(case: Json, given: Axes, target: str) -> Axes:
    for name in given:
        if name not in case["accepted"] and not name.startswith(ENV_PREFIX):
            raise XnbError(
                f"The case {case['name']} takes no axis {name!r} on {target}."
                f"{suggest(name, case['accepted'])} Its default axes are "
                f"{', '.join(case['space']) or 'none'}. If launch does use {name}, add it to SPACE."
            )
    axes = case["space"] | given
    for name in ("n", *case["required"]):
        if name not in axes:
            where = "SIZES" if name == "n" else "SPACE"
            raise XnbError(
                f"The case {case['name']} needs values for {name}. Add them to its {where}, "
                "or give them as an axis."
            )
    check_size(axes)
    return axes
