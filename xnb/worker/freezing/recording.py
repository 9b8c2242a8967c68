"""Freeze each launch of a run into a folder, as `1.before`, `1.json` and at its end `1.after`."""

from __future__ import annotations

import contextlib
import json
import linecache
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from xnb.model.strays import Place
from xnb.worker import tensors
from xnb.worker.capture.recorder import as_tensor, compilable, tensors_in, users_frames
from xnb.worker.freezing.frozen import Frozen
from xnb.worker.overrides import own_work

MAX_LAUNCHES = 256
MAX_REPEATS = 8  # of a launch that differs only in its data
MAX_BYTES = 2 << 30


def place_of(frame: Any, line: int | None = None) -> Place:
    file, line = frame.f_code.co_filename, line or frame.f_lineno
    source = linecache.getline(file, line).strip()[:200]
    return {"file": PurePath(file).name, "line": line, "source": source}


class Recording:
    """A launch that cannot be frozen gets a file `1.skipped`, which says why."""

    def __init__(self, folder: str) -> None:
        self._folder, self._count, self._room = Path(folder), 0, MAX_BYTES
        self._seen: Counter[str] = Counter()
        self._folder.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def around(self, kernel: Any, grid: Any, given: Mapping[str, Any]) -> Iterator[None]:
        self._count += 1
        file = self._folder / f"{self._count}.before"
        live = tensors_in([as_tensor(given[k]) for k in kernel.arg_names if k in given])
        with own_work(), _disable_current_modes():
            frozen = self._freeze(compilable(kernel), grid, given, live, file)
        yield
        if frozen:
            with own_work(), _disable_current_modes():
                after = tensors.to_host([each.detach() for each in live])
                tensors.save(dict(zip(frozen.memory, after)), file.with_suffix(".after"))

    def _freeze(
        self, kernel: Any, grid: Any, given: Mapping[str, Any], live: list[Any], file: Path
    ) -> Frozen | None:
        settings = [v.shape if torch.is_tensor(v) else v for v in given.values()]
        key = repr([kernel.fn, *(each for each in settings if isinstance(each, int | tuple))])
        self._seen[key] += 1
        if self._seen[key] > MAX_REPEATS:
            return None
        size = 2 * sum(each.untyped_storage().nbytes() for each in live)
        if size > self._room or len(self._seen) > MAX_LAUNCHES:
            problem = "the launches are too many or too large to keep"
        elif "pointer_type" in kernel.src and tensors.addresses_in(live).any():
            problem = "it takes a table of addresses"
        else:
            try:
                frames = users_frames(sys._getframe())
                frozen = Frozen.of(kernel, grid, given, place_of(frames[0]) if frames else None)
                frozen.save(file)
                file.with_suffix(".json").write_text(json.dumps(frozen.facts(self._count)), "utf-8")
                self._room -= size
                return frozen
            except Exception as error:  # the user's code goes on
                problem = traceback.format_exception_only(error)[-1].strip()
        file.with_suffix(".skipped").write_text(f"{kernel.fn.__name__}: {problem}", "utf-8")
        return None
