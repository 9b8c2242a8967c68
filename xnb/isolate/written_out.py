"""A case whose kernels stand in its own text, where the shrinker can edit them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from xnb.engine.evaluate import Evaluator
from xnb.isolate.subject import WRONG_VALUES
from xnb.model.records import Record
from xnb.model.source import Source

_MAX_DIRECT = 6
_PROBE = (
    "\n__import__('xnb.worker.write_out.probe', fromlist=['install']).install(globals(), {!r})\n"
)


def written_out(evaluator: Evaluator, source: Source, record: Record) -> Iterator[str]:
    """Guesses at such a text for the record's configuration, the most useful first.

    Launches inside a library come first, each as a new case with fixed inputs and no reference.
    Then comes the case's own text, with its line numbers kept and the copies at its end.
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
        file = Path(folder, "answer.json")
        if not file.exists():  # it launched no kernel
            return
        answer = json.loads(file.read_text("utf-8"))
    # An error ends the case at the launch that has it. Any launch can make a value wrong.
    count = _MAX_DIRECT if record.status in (*WRONG_VALUES, "timeout") or record.good else 1
    yield from answer["direct"][::-1][:count]
    if answer["in_place"] not in (None, source.text):
        yield answer["in_place"]
