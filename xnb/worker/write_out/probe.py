"""What the line does that xnb/isolate/written_out.py adds to a case."""

from __future__ import annotations

import functools
import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from xnb.worker.refusal import Refusal
from xnb.worker.write_out.direct import direct
from xnb.worker.write_out.in_place import in_place
from xnb.worker.write_out.launches import Seen, watching


def install(names: dict[str, Any], folder: str) -> None:
    """`launch` then keeps the rewritten texts in the folder, and nothing is judged."""
    request = json.loads(Path(folder, "request.json").read_text("utf-8"))
    plain_launch, config = names["launch"], request["config"]
    launches: dict[Any, Seen] = {}  # the last of each kernel from each line
    texts: dict[Any, str] = {}  # in the order of the launches

    def keep(key: Any, write: Callable[[], str]) -> None:
        texts.pop(key, None)
        try:
            with torch._C.DisableTorchFunction():
                texts[key] = write()
        except Exception:  # the other texts still stand
            traceback.print_exc()

    def tell(seen: Seen) -> None:
        key = id(seen.kernel), *((frame.f_code, line) for frame, line in seen.stack[:1])
        if key in launches and launches[key].settings == seen.settings:
            return
        launches[key] = seen
        keep(None, lambda: in_place(request["text"], names, config, list(launches.values())))
        if not seen.can_be_made_plain(names):
            keep(key, lambda: direct(seen, config))
        answer = {
            "direct": [text for key, text in texts.items() if key],
            "in_place": texts.get(None),
        }
        Path(folder, "partial").write_text(json.dumps(answer), "utf-8")
        Path(folder, "partial").replace(Path(folder, "answer.json"))

    @functools.wraps(plain_launch)
    def launch(*args: Any, **options: Any) -> None:
        with watching(tell, request["run_kernels"]):
            plain_launch(*args, **options)
        raise Refusal("ruled_out", "only the launches were wanted")

    names.update(launch=launch, reference=None)
