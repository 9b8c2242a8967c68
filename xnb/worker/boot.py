"""The script that starts every child process: `python boot.py ROLE OVERLAY [ARGUMENT...]`.

The Python that runs it may lack xnb. Only xnb's own folder is made importable, so that the
parent's torch and Triton cannot leak in. Each role imports its code late, since some must
work without torch.
"""

import json
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any


def serve(report_file: str) -> None:
    from xnb.worker import serve

    serve.serve_one(report_file)


def fork(report_file: str, *flags: str) -> None:
    from xnb.worker import serve

    serve.serve_forks(report_file, for_device="--for-device" in flags)


def script(setup: str, *argv: str) -> None:
    from xnb.worker import serve

    serve.run_script(setup, *argv)


def survey() -> None:
    from xnb.worker import survey

    reply(vars(survey.take_survey()))


def helpers() -> None:
    from xnb.model.source import Source
    from xnb.worker import survey

    source, by_content = json.load(sys.stdin)
    reply(survey.stamp_helpers(Source(**source), by_content))


def detect() -> None:
    from xnb.worker import detect

    reply(detect.detect())


def capture(request: str) -> None:
    from xnb.capturing import script

    script.run_script(request)


def reply(answer: object) -> None:
    print("\n" + json.dumps({"xnb": answer}))  # on a line of its own, whatever else was printed


def hide_other_back_ends(overlay: str) -> None:
    """From 3.4 Triton loads every back end that is registered, also by the Triton that it hides."""
    import importlib.metadata

    plain_find = importlib.metadata.distributions

    def is_foreign(distribution: importlib.metadata.Distribution) -> bool:
        registers = "[triton.backends]" in (distribution.read_text("entry_points.txt") or "")
        return registers and os.path.normpath(str(distribution.locate_file(""))) != overlay

    def find(**how: Any) -> Iterator[importlib.metadata.Distribution]:
        return (each for each in plain_find(**how) if not is_foreign(each))

    importlib.metadata.distributions = find


def main() -> None:
    name, overlay, *arguments = sys.argv[1:]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in (overlay, *sys.path) if path not in (here, "")]
    if overlay:
        hide_other_back_ends(os.path.normpath(overlay))
    package = sys.modules["xnb"] = types.ModuleType("xnb")
    package.__path__ = [os.path.dirname(here)]
    roles: list[Callable[..., None]] = [serve, fork, script, survey, helpers, detect, capture]
    by_name = {role.__name__: role for role in roles}
    by_name[name](*arguments)


if __name__ == "__main__":
    main()
