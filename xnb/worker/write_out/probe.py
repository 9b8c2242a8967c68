"""What the lines do that xnb/isolate/written_out.py adds to a case."""

from __future__ import annotations

import functools
import json
import traceback
from pathlib import Path
from typing import Any

from xnb.worker.write_out.in_place import in_place
from xnb.worker.write_out.launches import Seen, watching


def install(names: dict[str, Any], folder: str) -> None:
    """`launch` then keeps the case's rewritten text in the folder, and judges nothing."""
    request = json.loads(Path(folder, "request.json").read_text("utf-8"))
    plain_launch = names["launch"]
    launches: dict[Any, Seen] = {}  # the last of each kernel from each line

    def tell(seen: Seen) -> None:
        site = tuple((frame.f_code, line) for frame, line in seen.stack[:1])
        launches[id(seen.kernel), site] = seen
        try:
            text = in_place(request["text"], names, request["config"], list(launches.values()))
            Path(folder, "in_place.py").write_text(text, "utf-8")
        except Exception:  # the next launch may be the one that matters
            traceback.print_exc()

    @functools.wraps(plain_launch)
    def launch(*args: Any, **options: Any) -> None:
        with watching(tell, request["run_kernels"]):
            plain_launch(*args, **options)
        raise NotImplementedError("only the launches were wanted")

    names.update(launch=launch, reference=None)
