"""The cell magic `%%xnb`: from a kernel and its launch to a picture."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable
from typing import Any

from xnb.api.magic_line import parse_line
from xnb.api.running import run
from xnb.api.sweeping import sweep
from xnb.cases.programs import of_cell, with_program
from xnb.importers.capture import check_grid
from xnb.model.axes import clean_axes
from xnb.model.errors import XnbError, require
from xnb.model.notes import brief_interrupt, say

_NO_GPU = (
    "There is no GPU here. To run a launch all the same, start its cell with `%%xnb --once`, or "
    "call xnb.run(lambda: kernel[grid](...))."
)


def register_magic() -> None:
    ipython = sys.modules.get("IPython")
    if shell := ipython and ipython.get_ipython():
        load_ipython_extension(shell)


def load_ipython_extension(shell: Any) -> None:
    from IPython.core.error import UsageError

    def xnb(line: str, cell: str) -> Any:
        """Sweep the Triton launch in this cell, and bind the result to a name.

            %%xnb [NAME] BLOCK=64..512 num_warps=1,4 n=1000,1024 --target intel-cpu --diagnose

        The cell is a script: a kernel, its inputs, its launch, and if you like an assert_close.
        NAME is `sweep` by default. The options are those of xnb.sweep, and:

        --diagnose     also find out whose fault a failure is
        --kernel NAME  the kernel that the axes are for, if the cell launches several
        --grid EXPR    the grid, where xnb cannot work it out
        --once         sweep nothing: run the cell with its launches made on the target
        """
        try:
            return _run_cell(shell, line, cell)
        except XnbError as error:
            raise UsageError(str(error)) from None  # IPython shows it with no traceback

    if "xnb" not in shell.magics_manager.magics["cell"]:
        shell.events.register("post_run_cell", _advise)
    shell.register_magic_function(xnb, "cell")


def _advise(result: Any) -> None:
    if result and "0 active drivers" in str(result.error_in_exec):
        say(_NO_GPU)


@brief_interrupt()
def _run_cell(shell: Any, text: str, cell: str) -> Any:
    line = parse_line(text, shell.user_ns)
    options = line.options
    name, diagnose = options.pop("name", "sweep"), options.pop("diagnose", False)
    kernel, grid = options.pop("kernel", None), options.pop("grid", None)
    source = shell.transform_cell(cell)

    def script() -> None:
        file = shell.compile.cache(source)  # Triton reads a kernel's source there
        exec(compile(source, file, "exec"), shell.user_ns)

    if options.pop("once", False):
        if line.axes:
            raise XnbError("--once runs the launch as it is written. Take the axes off the line.")
        for option in options:
            require("option of --once", option, ("target", "triton", "python", "timeout"))
        return run(script, **options)
    case, axes = options.pop("case", None), options.pop("axes", None)
    if case is None:  # else it takes the place of the cell, and of the cell's axes
        axes = line.axes | clean_axes(axes or {})
        check_grid(grid)
        case = with_program(of_cell(source, shell.user_ns), {"grid": grid} if grid else {})
        options["kernel"] = kernel
        _run_up_to_launch(script)
    shell.user_ns[name] = result = sweep(case, axes, **options)
    return result.diagnose(progress=options.get("progress", True)) if diagnose else result


def _run_up_to_launch(script: Callable[[], None]) -> None:
    """Define the cell's kernel and inputs for later cells. No kernel may take the notebook along."""

    def stop(*_: Any) -> None:
        raise StopIteration

    # A worker runs the cell too, and reports its mistakes.
    with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stdout(io.StringIO()):
        from xnb.worker.capture import recorder

        with recorder.recording(stop, recorder.has_device()):
            script()
