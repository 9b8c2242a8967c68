"""Make one launch on a target, and bring its tensors into this process."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

from xnb.engine.evaluate import Evaluator
from xnb.model.axes import Config, describe
from xnb.model.errors import XnbError
from xnb.model.records import Record
from xnb.model.source import Source


class Tensors(NamedTuple):
    """A launch's tensors on the CPU, each in the form that the case's function returned."""

    inputs: Any  # as they were before the launch
    result: Any
    reference: Any  # None if there is none


def run_once(
    evaluator: Evaluator, source: Source, config: Config, *, ask_interpreter: bool = False
) -> Tensors:
    """Run a configuration and return its tensors. Wrong values raise no error, but all else does.

    With `ask_interpreter`, a case that has no reference gets the interpreter's result as one.
    """
    target = evaluator.target
    if not target.abilities.runs:
        raise XnbError(
            f"{target.name} only compiles, so it has no tensors to give. Use a target that runs "
            "kernels: a GPU, intel-cpu or interpreter."
        )
    if importlib.util.find_spec("torch") is None:
        raise XnbError("This Python needs torch to hold the tensors. Any version will do.")
    import torch

    with evaluator.temporary_folder() as folder:
        record = evaluator.save_tensors(source, config, folder, ask_interpreter)
        if record.status != "pass":
            raise XnbError(f"{source.name} gave no result on {target.name}. {failure(record)}")
        files = (Path(folder, name) for name in Tensors._fields)
        # The worker wrote these just now, and has already run the case's code.
        return Tensors(*(torch.load(f, weights_only=False) if f.exists() else None for f in files))


def failure(record: Record) -> str:
    cause = f" ({record.cause})" if record.cause else ""
    return f"At {describe(record.config)} the status is {record.status}{cause}: {record.message}"
