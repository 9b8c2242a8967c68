"""Write each small case where it can be swept like any other."""

from __future__ import annotations

import itertools
from pathlib import Path

from xnb.model.files import StrPath, user_path, write_new
from xnb.model.notes import say
from xnb.model.records import Run
from xnb.model.source import helper_modules


def write_case(small: Run, number: int, folder: StrPath) -> Path:
    """`number` is its finding's. A file that holds anything else is left as it is."""
    source = small.source
    stem = "".join(c if c.isalnum() else "_" for c in source.name.removesuffix("_small"))[:100]
    stem += "_small" if number == 1 else f"_small_{number}"
    user_path(folder).mkdir(parents=True, exist_ok=True)
    files = (user_path(folder) / f"{stem}{'_new' * more}.py" for more in itertools.count())
    file = write_new(files, source.text)
    beside = [*small.reads, *(f"{name}.py" for name in helper_modules(source.text))]
    beside += helper_modules(source.text)
    if needed := [
        n for n in beside if not Path(n).is_absolute() and (source.folder() / n).exists()
    ]:
        say(f"{file.name} needs {', '.join(needed)} beside it, from {source.folder()}.")
    return file
