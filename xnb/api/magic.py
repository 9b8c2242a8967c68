"""The cell magic `%%xnb`: from a kernel and its launch to a picture."""

from __future__ import annotations

import ast
import contextlib
import io
import keyword
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xnb.api.running import run
from xnb.api.sweeping import sweep
from xnb.capturing.capture import check_grid
from xnb.cases.programs import of_cell, with_program
from xnb.model.axes import Axes, clean_axes
from xnb.model.errors import XnbError, require, suggest
from xnb.notes import brief_interrupt, say

USAGE = "%%xnb NAME BLOCK=64..512 num_warps=1,4 --target intel-cpu --diagnose"
_SWITCHES = ("diagnose", "again", "once", "progress")
_NUMBERS = {"timeout": float, "jobs": int, "repeats": int, "memory_gb": float}
_TEXTS = (
    "target",
    "out",
    "python",
    "scheduler",
    "triton",
    "inject",
    "search",
    "refine",
    "kernel",
    "grid",
    "name",
)
_OPTIONS = (*_SWITCHES, *_NUMBERS, *_TEXTS)
# Brackets and quotes may hold spaces, since {blocks} is replaced by [64, 128].
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|,\s*(?=[\w"']+(?![\w.]*=))|\S)+""")


@dataclass
class Line:
    axes: Axes = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def parse_line(text: str, namespace: dict[str, Any]) -> Line:
    _evaluate_braces(text, namespace)
    line, words = Line(), _WORD.findall(re.sub(r"\s*=\s*", "=", text.partition(" #")[0]))
    while words:
        word = words.pop(0)
        name, has_value, value = word.lstrip("-").partition("=")
        option = name.replace("-", "_")
        if word.startswith("**"):
            _take_dict(line, eval(word[2:], namespace))
        elif word == "--axis":
            continue
        elif word.startswith("-") or has_value and option in _OPTIONS:
            require("option", option, _OPTIONS)
            if not (has_value or option in _SWITCHES or words):
                raise XnbError(f"{word} needs a value after it.")
            value = value if has_value else "True" if option in _SWITCHES else words.pop(0)
            line.options[option] = _converted(option, value)
        elif has_value:
            line.axes |= {} if value == "None" else clean_axes({name: _filled_in(value)})
        elif word.isidentifier() and not keyword.iskeyword(word) and "name" not in line.options:
            line.options["name"] = word
        else:
            raise XnbError(f"Cannot read {word!r} on the line of %%xnb. Write it as: {USAGE}")
    line.options = {name: value for name, value in line.options.items() if value is not None}
    return line


def _evaluate_braces(text: str, namespace: dict[str, Any]) -> None:
    """Raise the error that IPython hid when it left the line as it was."""
    for expression in re.findall(r"(?<!\*)\{([^{}]+)\}", text.partition(" #")[0]):
        try:
            eval(expression, namespace)
        except XnbError:
            raise
        except Exception as error:
            known = (
                vars(error.obj)
                if isinstance(error, AttributeError) and hasattr(error.obj, "__dict__")
                else namespace
            )
            near = suggest(getattr(error, "name", None) or "", known)
            raise XnbError(
                f"{{{expression}}} on the line of %%xnb has no value: {error}.{near}"
            ) from None


def _take_dict(line: Line, options: Any) -> None:
    if not isinstance(options, Mapping):
        raise XnbError("On the line of %%xnb, ** takes a dict of the arguments of xnb.sweep.")
    for name in options:
        require("option", name, (*_OPTIONS, "axes", "case"))
    line.options |= options


def _filled_in(value: str) -> str:
    if re.search(r"\{.*\}|^\$", value):  # IPython leaves the whole line as it is if one part fails
        raise XnbError(
            f"{value} on the line of %%xnb has no value. Define all that the line names."
        )
    return value


def _converted(option: str, value: str) -> Any:
    if _filled_in(value) == "None":
        return None
    if option in _SWITCHES:
        return value.lower() not in ("false", "0")
    try:
        if value[:1] in ("'", '"'):
            value = value[1:-1] if value[0] == value[-1] else ast.literal_eval(value)
        return _NUMBERS.get(option, str)(value)
    except (ValueError, SyntaxError):
        raise XnbError(
            f"Cannot read {value} as the value of --{option}. Write it as: {USAGE}"
        ) from None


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
        from xnb.worker.hook import recorder

        with recorder.recording(stop, recorder.has_device()):
            script()
