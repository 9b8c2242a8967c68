"""The script that starts every child process: `python boot.py ROLE OVERLAY [ARGUMENT...]`.

The Python that runs it may lack xnb. Only xnb's own folder is made importable, so that the
parent's torch and Triton cannot leak in, and the child needs nothing but its own two.
"""

import json
import os
import sys
import types


def main() -> None:
    role, overlay = sys.argv[1:3]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [overlay] * bool(overlay) + [path for path in sys.path if path != here]
    package = sys.modules["xnb"] = types.ModuleType("xnb")
    package.__path__ = [os.path.dirname(here)]

    if role == "serve":
        from xnb.worker.child import serve

        serve()
    elif role == "script":
        from xnb.worker.child import run_script

        run_script(json.loads(sys.argv[3]), sys.argv[4:])
    elif role == "reap":
        from xnb.worker.reaper import outlive_parent

        outlive_parent(*sys.argv[3:])
    elif role == "detect":
        from xnb.targets.backends.live import detect

        print("\n" + json.dumps({"xnb": {"vendor": detect()}}))
    else:
        from xnb.targets.environment import report

        print("\n" + json.dumps({"xnb": report(json.load(sys.stdin))}))


if __name__ == "__main__":
    main()
