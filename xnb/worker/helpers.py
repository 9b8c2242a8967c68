"""The state of the modules that a case imports: editing one of them is editing the case."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path

from xnb.model.source import Source, helper_modules
from xnb.model.stamps import content_stamp
from xnb.worker.survey import read_if_there, sizes_and_times


def stamp_helpers(case: Source, by_content: bool) -> list[str]:
    sys.path.insert(0, str(case.folder()))
    seen = {"__main__"}
    stamps: list[str] = []
    pending = [case.whole_text]
    while pending:
        for name in sorted(helper_modules(pending.pop()) - seen):
            seen.add(name)
            spec = importlib.util.find_spec(name)
            if spec and spec.submodule_search_locations:
                folders = map(Path, spec.submodule_search_locations)
                files = [file for each in folders for file in each.rglob("*.py")]
                stamps += (
                    sorted(map(content_stamp, files)) if by_content else sizes_and_times(files)
                )
            elif spec and spec.origin and spec.origin.endswith(".py"):
                source = read_if_there(Path(spec.origin))
                stamps.append(source)
                pending.append(source)
    return stamps
