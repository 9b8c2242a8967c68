"""The one table of options, which Python calls, the command line and `%%xnb` all read.

A function takes an option by having a parameter of that name, and its signature gives the default.
The command line and the magic offer whatever the function behind them takes.
"""

from __future__ import annotations

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar

from xnb.engine.options import check_positive
from xnb.model.abilities import INJECTIONS
from xnb.model.axes import is_int
from xnb.model.errors import XnbError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_check_count = functools.partial(check_positive, whole=True)


@dataclass(frozen=True)
class Option:
    kind: type  # what a word on a command line is converted to. A bool is a switch
    metavar: str
    help: str
    check: Callable[[str, Any], None] | None = None  # raises XnbError for a bad value
    default: Any = None


def _check_seed(name: str, value: object) -> None:
    if not is_int(value):
        raise XnbError(f"{name} must be a whole number, not {value!r}.")


def _check_search(name: str, value: object) -> None:
    if value not in ("full", "boundary"):
        raise XnbError(f"{name} is full or boundary, not {value!r}.")


OPTIONS = {
    # Where the code runs
    "target": Option(str, "TARGET", "where to compile and run; `xnb doctor` lists the targets"),
    "triton": Option(str, "VERSION", "the Triton to use: a version, latest or a wheel's path"),
    "python": Option(str, "PYTHON", "use the torch and Triton of another Python; it needs no xnb"),
    "scheduler": Option(
        str, "ADDRESS", "run on the workers of this Dask scheduler, as in tcp://127.0.0.1:8786"
    ),
    "inject": Option(str, "FAULT", f"simulate a fault: {', '.join(INJECTIONS)}"),
    # Limits
    "timeout": Option(
        float, "S", "seconds for one configuration, compiling included", check_positive
    ),
    "seconds": Option(float, "S", "time limit for this call; the next one goes on", check_positive),
    "jobs": Option(int, "N", "processes to use; by default one for each core", _check_count),
    "memory_gb": Option(
        float, "GB", "memory for one configuration; by default 80% of what is free", check_positive
    ),
    # What is measured
    "axes": Option(dict, "NAME=V1,V2", "names in the code, each with the values to try"),
    "kernel": Option(str, "NAME", "the kernel that the axes are for, if the code has several"),
    "grid": Option(str, "EXPR", "the launch grid, if xnb cannot find its formula"),
    "repeats": Option(
        int, "N", "launches of each configuration; if they disagree, it is flaky", _check_count
    ),
    "search": Option(
        str, "HOW", "full, or boundary to try only where pass turns to fail", _check_search
    ),
    "refine": Option(str, "AXIS", "then find the exact value of this axis at which failures start"),
    "diagnose": Option(bool, "", "then tell a fault of the kernel from one of the compiler"),
    "again": Option(bool, "", "also measure what the results file already has"),
    "seed": Option(int, "N", "the same seed gives the same kernels", _check_seed),
    "kernels": Option(int, "N", "stop once so many kernels have been generated", _check_count),
    "operations": Option(
        str, "FILE.py", "rows to add to the generator's table; in a shell, a file with OPERATIONS"
    ),
    # What is read and written
    "out": Option(str, "DIR", "the folder to write"),
    "run": Option(int, "N", "which sweep in the file; 0 is the oldest"),
    "trust": Option(bool, "", "run code that is someone else's, without asking"),
    "form": Option(
        str,
        "FORM",
        "follow the bug form of intel-xpu-backend-for-triton, torch-xpu-ops or flaggems",
    ),
    "metric": Option(str, "METRIC", "numbers to show in the grid, such as run_ms"),
    "names": Option(str, "A,B", "what to call the two sides, such as main,patch"),
    "progress": Option(bool, "", "show how far the work is"),
}


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """Return the options that a function takes, each with that function's default and help."""
    own_help = getattr(function, "option_help", {})
    return {
        name: replace(OPTIONS[name], default=each.default, help=own_help.get(name, option.help))
        for name, each in inspect.signature(function).parameters.items()
        if (option := OPTIONS.get(name))
    }


def takes_options(
    **own_help: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a function check its options, and add their help to its docstring.

    own_help: the help of an option whose meaning is special in this function.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        vars(function)["option_help"] = own_help
        options = options_of(function)

        @functools.wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            for name, value in kwargs.items():
                option = options.get(name)
                if option and option.check and value is not option.default:
                    option.check(name, value)
            return function(*args, **kwargs)

        wrapper = textwrap.TextWrapper(96, subsequent_indent="    ", break_on_hyphens=False)
        lines = (wrapper.fill(f"{name}: {option.help}.") for name, option in options.items())
        checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        return checked

    return decorate


def parse_axes(words: Iterable[str], what: str) -> dict[str, str]:
    """Read words such as BLOCK=64,128. `what` says where the user wrote them."""
    axes = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise XnbError(f"Write each axis of {what} as NAME=V1,V2, not {word!r}.")
        if name.strip() in axes:
            raise XnbError(f"{what} has {name} twice. Put its values in one, with commas.")
        axes[name.strip()] = values
    return axes
