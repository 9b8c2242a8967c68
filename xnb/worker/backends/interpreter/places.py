"""Where in the user's source the interpreter is."""

from __future__ import annotations

import linecache
import sys
from pathlib import PurePath
from types import FrameType

from xnb.model.strays import Place
from xnb.worker.backends.interpreter.language import NAME
from xnb.worker.backends.interpreter.launch import launch


def here() -> Place:
    """The innermost line of a kernel that is not one of Triton's own, such as tl.argmax."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if NAME in frame.f_globals and not frame.f_globals.get("__name__", "").startswith(
            "triton."
        ):
            frames.append(frame)
        frame = frame.f_back
        if frame and frame.f_code is launch.__code__:  # above that is the case's own Python
            break
    if not frames:
        return {"file": "", "line": 0, "source": ""}
    file, line = frames[0].f_code.co_filename, frames[0].f_lineno
    source, kernel = linecache.getline(file, line).strip()[:200], frames[-1].f_code.co_name
    return {"file": PurePath(file).name, "line": line, "source": source, "kernel": kernel}
