"""One case on one target with one results file: measure what is missing, and keep the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import math
import os
import queue
import re
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xnb import known_errors, store
from xnb.axes import (
    ENV_PREFIX,
    Axes,
    Config,
    Key,
    check_refinable,
    check_size,
    is_int,
    is_number,
    key_of,
    switches_of,
)
from xnb.case import Source
from xnb.errors import XnbError, suggest
from xnb.files import StrPath, cache_dir
from xnb.records import Json, Record, Run
from xnb.targets.catalog import Target, digest
from xnb.version import __version__
from xnb.worker.machine import default_jobs
from xnb.worker.pool import Pool

DEFAULT_TIMEOUT_S = 120.0
_VAGUE_CAUSES = (None, "case_error", "build_failure", "abort", "exit", "segfault", "signal")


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
    def resume(
        cls, run: Run, source: Source, target: Target, options: Options, out: StrPath | None
    ) -> Session:
        """Carry on with a run that was made earlier."""
        if run.header.get("identity") != identity(source, target):
            raise XnbError(
                f"These results come from another toolchain, machine or version of {run.name}'s "
                "imports, so new cells would not be comparable. Run the sweep again here."
            )
        session = cls(source, target, options, out)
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
            unused += ["igc"] * (self.target.kind != "intel-gpu")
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
        """Measure the cells that lack a record, the cheap ones first."""
        missing = {key_of(c): c for c in configs if again or not self.is_done(c)}
        if not missing:
            return
        self._expected_cells = len(missing)
        pool, repeats = self.pool, self.options.repeats
        todo = sorted(missing.values(), key=_cost)
        for config, answer in self.in_parallel(todo, lambda c: pool.measure(c, repeats)):
            record = self.record_of(config, answer)
            sent = answer.get("artifacts", {})
            new = {name: data for name, data in sent.items() if name not in self.run.artifacts}
            self.store.append(*store.cell_lines(self.run, record, new))
            yield record

    def in_parallel(
        self, configs: list[Config], work: Callable[[Config], Json]
    ) -> Iterator[tuple[Config, Json]]:
        # Cells that differ only in n share a kernel. One goes first, so that it is built once.
        followers: dict[Key, list[Config]] = {}
        ready: deque[Config] = deque()
        for config in configs:
            family = key_of(config, "n")
            if family in followers and self.target.kind != "interpreter":
                followers[family].append(config)
            else:
                followers[family] = []
                ready.append(config)
        running: dict[Future[Json], Config] = {}
        finished: queue.SimpleQueue[Future[Json]] = queue.SimpleQueue()
        width = self.pool.width
        threads = ThreadPoolExecutor(width)
        try:
            while ready or running:
                while ready and len(running) < width:
                    config = ready.popleft()
                    running[future := threads.submit(work, config)] = config
                    future.add_done_callback(finished.put)
                try:
                    future = finished.get(timeout=0.5)  # the limit lets Ctrl-C through on Windows
                except queue.Empty:
                    continue
                config = running.pop(future)
                ready.extendleft(reversed(followers.pop(key_of(config, "n"), [])))
                yield config, future.result()
        finally:
            threads.shutdown(wait=False)  # closing the pool ends what still runs

    def record_of(self, config: Config, answer: Json) -> Record:
        record = Record.from_json({**answer, "config": config, "inject": self.target.inject})
        metrics: dict[str, Any] = record.metrics | {"cell_s": round(answer.get("seconds", 0), 4)}
        if record.status == "timeout":
            metrics["timeout_s"] = self.options.timeout
        if record.failed and record.cause in _VAGUE_CAUSES:
            match = known_errors.recognise(f"{record.message}\n{record.log}")
            if match and (record.cause != "case_error" or match.cause != "undefined_name"):
                record.cause = match.cause
                record.status = match.status or record.status
                metrics |= {name: v for name, v in match.figures.items() if is_number(v)}
                if match.line.strip() not in record.message:
                    record.message += f"\n{match.line.strip()}"
        limit = metrics.pop("scratch_limit_bytes", None) or self.target.settings.get(
            "scratch_bytes"
        )
        if limit and "spill_bytes" in metrics:
            used = metrics["spill_bytes"] + metrics.get("private_bytes", 0)
            metrics["scratch_headroom_bytes"] = limit - used
        record.metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
        record.message = _shorten(record.message, 1000, 1000)
        record.log = re.sub(r"\nExtension modules: .*", "", record.log)  # faulthandler's
        record.log = _shorten(record.log, *((3000, 5000) if record.failed else (500, 1000)))
        return record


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


def _cost(config: Config) -> tuple[str, float, int]:
    """Cells with one environment share workers. Compile time grows with lanes per warp."""
    switches = repr(switches_of(config))
    sizes = [v for name, v in config.items() if is_int(v) and name not in ("n", "num_warps")]
    lanes = sum(math.log2(max(size, 1)) for size in sizes)
    return switches, lanes - math.log2(config.get("num_warps") or 1), config["n"]


def _shorten(text: str, head: int, tail: int) -> str:
    text = text.replace(os.linesep, "\n").strip()
    if len(text) <= head + tail:
        return text
    return f"{text[:head]}\n[... cut ...]\n{text[-tail:]}"
