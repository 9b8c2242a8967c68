"""Where in the user's source the interpreter is."""

from __future__ import annotations

import linecache
import sys
from pathlib import PurePath
from types import FrameType

from xnb.model.strays import Place
from xnb.worker.backends.interpreter.language import NAME


def here() -> Place:
    """The innermost line of a kernel that is not one of Triton's own, such as tl.argmax."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if NAME in frame.f_globals and not module.startswith("triton."):
            file, line = frame.f_code.co_filename, frame.f_lineno
            source = linecache.getline(file, line).strip()[:200]
            return {"file": PurePath(file).name, "line": line, "source": source}
        frame = frame.f_back
    return {"file": "", "line": 0, "source": ""}
