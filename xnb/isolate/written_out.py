"""A case whose kernels stand in its own text, where the shrinker can edit them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from xnb.engine.evaluate import Evaluator
from xnb.model.records import Record
from xnb.model.source import Source

_PROBE = (
    "\n__import__('xnb.worker.write_out.probe', fromlist=['install']).install(globals(), {!r})\n"
)


def written_out(evaluator: Evaluator, source: Source, record: Record) -> Iterator[str]:
    """Guesses at such a text for the record's configuration, the most useful first.

    There is none if the case is one already. It costs one launch of the case on the target.
    """
    request = {
        "text": source.text,
        "config": record.config,
        "run_kernels": record.status != "timeout",
    }
    with evaluator.temporary_folder() as folder:
        Path(folder, "request.json").write_text(json.dumps(request), "utf-8")
        probe = dataclasses.replace(source, text=source.text + _PROBE.format(folder))
        evaluator.evaluate(probe, record.config)
        files = [Path(folder, name) for name in ("direct.py", "in_place.py")]
        texts = [file.read_text("utf-8") for file in files if file.exists()]
    yield from (text for text in texts if text != source.text)
