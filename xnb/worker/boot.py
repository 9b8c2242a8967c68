"""The script that starts every child process: `python boot.py ROLE OVERLAY [ARGUMENT...]`.

The Python that runs it may lack xnb. Only xnb's own folder is made importable, so that the
parent's torch and Triton cannot leak in. Each role's code is imported late, since some must
work without torch.
"""

import importlib
import json
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

# Each role is a function of that module, and gets the arguments. What it returns is the reply.
ROLES = {
    "serve": ("xnb.worker.serve", "serve_one"),
    "fork": ("xnb.worker.serve", "serve_forks"),
    "script": ("xnb.worker.serve", "run_script"),
    "survey": ("xnb.worker.survey", "take_survey"),
    "helpers": ("xnb.worker.survey", "stamp_helpers"),
    "detect": ("xnb.worker.detect", "detect"),
    "capture": ("xnb.capturing.script", "run_script"),
}


def hide_other_back_ends(overlay: str) -> None:
    """Hide the back ends that another Triton has registered. From 3.4 Triton loads them all."""
    from importlib import metadata

    plain_find = metadata.distributions

    def is_foreign(distribution: metadata.Distribution) -> bool:
        registers = "[triton.backends]" in (distribution.read_text("entry_points.txt") or "")
        return registers and os.path.normpath(str(distribution.locate_file(""))) != overlay

    def find(**how: Any) -> Iterator[metadata.Distribution]:
        return (each for each in plain_find(**how) if not is_foreign(each))

    metadata.distributions = find


def main() -> None:
    role, overlay, *arguments = sys.argv[1:]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in (overlay, *sys.path) if path not in (here, "")]
    if overlay:
        hide_other_back_ends(os.path.normpath(overlay))
    package = sys.modules["xnb"] = types.ModuleType("xnb")
    package.__path__ = [os.path.dirname(here)]
    module, function = ROLES[role]
    reply = getattr(importlib.import_module(module), function)(*arguments)
    if reply is not None:  # on a line of its own, whatever else was printed
        print("\n" + json.dumps({"xnb": reply}, default=vars))


if __name__ == "__main__":
    main()
