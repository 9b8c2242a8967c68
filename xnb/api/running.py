"""xnb.run: make the launches of some code on a chosen target, and get its tensors back."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from xnb.api.options import takes_options
from xnb.capturing.capture import require_triton
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import DEFAULT_TIMEOUT_S, Options
from xnb.engine.tensors import run_once
from xnb.files import StrPath
from xnb.model.errors import XnbError
from xnb.model.launches import frozen_source
from xnb.notes import brief_interrupt, say
from xnb.targets import catalog

Result = TypeVar("Result")


@brief_interrupt()
@takes_options()
def run(
    fn: Callable[[], Result],
    *,
    target: str = "auto",
    triton: StrPath | None = None,
    python: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> Result:
    """Call `fn()`, with each of its Triton launches made on the target, and return its result.

    Its tensors stay on the CPU, whatever device it names, and get what the kernels write. A kernel
    that crashes takes only a worker along. An autotuned one runs its first configuration.
    """
    if not callable(fn):
        raise XnbError("run takes a function, as in xnb.run(lambda: kernel[grid](x, out)).")
    require_triton("xnb.run")
    from xnb.worker.freezing import frozen
    from xnb.worker.hook import recorder

    ready = catalog.resolve(target, python=python, triton=None if triton is None else str(triton))
    launches = 0

    def launch_there(launch: recorder.Launch, _: Any) -> None:
        nonlocal launches
        kernel, given = recorder.compilable(launch.kernel), launch.arguments | launch.constants
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "launch")
            frozen.Frozen.of(kernel, launch.grid, given).save(file)
            source = dataclasses.replace(frozen_source(file), name=kernel.__name__)
            done = run_once(evaluator, source, {"n": 0})
        frozen.write_back(recorder.tensors_in([given[k] for k in kernel.arg_names]), done.result)
        launches += 1

    with (
        Evaluator(ready, Options(timeout, jobs=1)) as evaluator,
        recorder.recording(launch_there, on_device=False),
    ):
        result = fn()
    say(f"{launches} {'launch' if launches == 1 else 'launches'} ran on {ready.name}.")
    return result
