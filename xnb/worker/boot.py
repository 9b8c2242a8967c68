"""The script that starts every child process: `python boot.py ROLE OVERLAY [ARGUMENT...]`.

The Python that runs it may lack xnb. Only xnb's own folder is made importable, so that the
parent's torch and Triton cannot leak in, and the child needs nothing but its own two.
"""

import importlib
import json
import os
import sys
import types

ROLES = {
    "serve": ("xnb.worker.child", "serve"),
    "fork": ("xnb.worker.child", "serve_forks"),
    "script": ("xnb.worker.child", "run_script"),
    "reap": ("xnb.worker.reaper", "outlive_parent"),
    "report": ("xnb.targets.environment", "report"),
    "detect": ("xnb.targets.backends.live", "detect"),
    "capture": ("xnb.importers.capture.run", "run_script"),
}


def main() -> None:
    role, overlay, *arguments = sys.argv[1:]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in (overlay, *sys.path) if path not in (here, "")]
    package = sys.modules["xnb"] = types.ModuleType("xnb")
    package.__path__ = [os.path.dirname(here)]
    module, function = ROLES[role]
    answer = getattr(importlib.import_module(module), function)(*arguments)
    if answer is not None:
        print("\n" + json.dumps({"xnb": answer}))


if __name__ == "__main__":
    main()
