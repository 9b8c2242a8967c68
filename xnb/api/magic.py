"""The cell magic `%%xnb`: from a kernel and its launch to a picture.

`import xnb` loads this file, so all that sweeps is imported only when a cell runs.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import io
import keyword
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from xnb.api.options import Option, options_of
from xnb.model.axes import Axes, clean_axes
from xnb.model.errors import XnbError, require, suggest
from xnb.notes import brief_interrupt, say

USAGE = "%%xnb NAME BLOCK=64..512 num_warps=1,4 --target intel-cpu --diagnose"
_OWN_OPTIONS = {
    "name": Option(str, "NAME", "the name that the result gets"),
    "once": Option(bool, "", "sweep nothing: run the cell with its launches made on the target"),
}
# Brackets and quotes may hold spaces, since {blocks} is replaced by [64, 128].
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|,\s*(?=[\w"']+(?![\w.]*=))|\S)+""")
_NO_GPU = (
    "There is no GPU here. To run a launch all the same, start its cell with `%%xnb --once`, or "
    "call xnb.run(lambda: kernel[grid](...))."
)


def register_magic() -> None:
    ipython = sys.modules.get("IPython")
    if shell := ipython and ipython.get_ipython():
        load_ipython_extension(shell)


def load_ipython_extension(shell: Any) -> None:
    """Give an IPython shell the magic, and a way to show a Record."""
    from IPython.core.error import UsageError

    def xnb(line: str, cell: str) -> Any:
        """Sweep the Triton launch in this cell, and bind the result to a name.

            %%xnb [NAME] BLOCK=64..512 num_warps=1,4 n=1000,1024 --target intel-cpu --diagnose

        The cell is a script: a kernel, its inputs, its launch, and if you like an assert_close.
        NAME is `sweep` by default. The options are those that `help(xnb.sweep)` lists, and:

        --once             sweep nothing: run the cell with its launches made on the target
        --axis NAME=V1,V2  an axis, even if an option has the same name
        """
        try:
            return _run_cell(shell, line, cell)
        except XnbError as error:
            raise UsageError(str(error)) from None  # IPython shows it with no traceback

    def show_record(record: Any) -> str:
        from xnb.views.code import record_html

        return record_html(record)

    def advise(result: Any) -> None:
        if result and "0 active drivers" in str(result.error_in_exec):  # Triton's words
            say(_NO_GPU)

    if "xnb" not in shell.magics_manager.magics["cell"]:
        shell.events.register("post_run_cell", advise)
    shell.register_magic_function(xnb, "cell")
    shell.display_formatter.formatters["text/html"].for_type(
        "xnb.model.records.Record", show_record
    )


@brief_interrupt()
def _run_cell(shell: Any, line: str, cell: str) -> Any:
    from xnb.api.running import run
    from xnb.api.sweeping import EVERY_INTEL_GPU, sweep
    from xnb.cases.programs import of_cell

    axes, options = parse_line(line, shell.user_ns)
    name, source = options.pop("name", "sweep"), shell.transform_cell(cell)

    def script() -> None:
        file = shell.compile.cache(source)  # Triton reads a kernel's source there
        exec(compile(source, file, "exec"), shell.user_ns)

    if options.pop("once", False):
        if axes:
            raise XnbError("--once runs the launch as it is written. Take the axes off the line.")
        for option in options:
            require("option of --once", option, options_of(run))
        return run(script, **options)
    if "case" in options:  # it takes the place of the cell, and of the cell's axes and kernel
        options |= {"kernel": None, "grid": None}
    else:
        options["axes"] = axes | clean_axes(options.get("axes", {}))
        options["case"] = of_cell(source, shell.user_ns)
        _run_up_to_launch(script)
    # The name is bound first, so that an interrupted diagnosis loses nothing. Only the sweep
    # itself can diagnose the parts that it joins.
    diagnose = options.get("target") != EVERY_INTEL_GPU and options.pop("diagnose", False)
    shell.user_ns[name] = result = sweep(**options)
    return result.diagnose(progress=options.get("progress", True)) if diagnose else result


def _run_up_to_launch(script: Callable[[], None]) -> None:
    """Define the cell's kernel and inputs for later cells. A launch could crash the notebook."""

    def stop(*_: Any) -> None:
        raise StopIteration

    # A worker runs the cell too, and reports its mistakes.
    with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stdout(io.StringIO()):
        from xnb.worker.hook import recorder

        with recorder.recording(stop, recorder.has_device()):
            script()


def parse_line(line: str, namespace: dict[str, Any]) -> tuple[Axes, dict[str, Any]]:
    """Return the axes and the options on the magic's first line."""
    from xnb.api.sweeping import sweep

    line = line.partition(" #")[0]
    _evaluate_braces(line, namespace)
    known = options_of(sweep) | _OWN_OPTIONS
    del known["axes"]
    axes: Axes = {}
    options: dict[str, Any] = {}
    words = _WORD.findall(re.sub(r"\s*=\s*", "=", line))
    for before, word in (pairs := zip(["", *words], words)):
        name, has_value, value = word.lstrip("-").partition("=")
        option = name.replace("-", "_")
        if word.startswith("**"):
            given = eval(word[2:], namespace)
            if not isinstance(given, Mapping):
                raise XnbError("On the line of %%xnb, ** takes a dict of xnb.sweep's arguments.")
            for key in given:
                require("option", key, [*inspect.signature(sweep).parameters, *_OWN_OPTIONS])
            options |= given
        elif word == "--no-progress":
            options["progress"] = False
        elif word == "--axis":
            continue
        elif word.startswith("-") or (has_value and option in known and before != "--axis"):
            require("option", option, known)
            if not has_value:
                value = "True" if known[option].kind is bool else next(pairs, ("", ""))[1]
            if not (has_value or value):
                raise XnbError(f"{word} needs a value after it.")
            options[option] = _converted(option, known[option].kind, _filled_in(value))
        elif has_value:
            axes |= {} if value == "None" else clean_axes({name: _filled_in(value)})
        elif word.isidentifier() and not keyword.iskeyword(word) and "name" not in options:
            options["name"] = word
        else:
            raise XnbError(f"Cannot read {word!r} on the line of %%xnb. Write it as: {USAGE}")
    return axes, {name: value for name, value in options.items() if value is not None}


def _evaluate_braces(line: str, namespace: dict[str, Any]) -> None:
    """Raise the error that IPython hid when it left the line as it was."""
    for expression in re.findall(r"(?<!\*)\{([^{}]+)\}", line):
        try:
            eval(expression, namespace)
        except XnbError:
            raise
        except Exception as error:
            owner = error.obj if isinstance(error, AttributeError) else None
            near = suggest(
                getattr(error, "name", None) or "", getattr(owner, "__dict__", namespace)
            )
            raise XnbError(
                f"{{{expression}}} on the line of %%xnb has no value: {error}.{near}"
            ) from None


def _filled_in(value: str) -> str:
    if re.search(r"\{.*\}|^\$", value):  # IPython leaves the whole line as it is if one part fails
        raise XnbError(
            f"{value} on the line of %%xnb has no value. Define all that the line names."
        )
    return value


def _converted(option: str, kind: type, value: str) -> Any:
    if value == "None":
        return None
    if kind is bool:
        return value.lower() not in ("false", "0")
    try:
        if value[:1] in ("'", '"'):
            value = value[1:-1] if value[0] == value[-1] else ast.literal_eval(value)
        return kind(value)
    except (ValueError, SyntaxError):
        raise XnbError(
            f"Cannot read {value} as the value of --{option}. Write it as: {USAGE}"
        ) from None
