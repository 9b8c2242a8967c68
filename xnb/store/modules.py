"""The source of the modules that a case imports, kept so that a diff can show what changed."""

from __future__ import annotations

import base64
import contextlib
import difflib
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from xnb.model.records import Modules

_MAX_FILE_BYTES, _MAX_STORED_BYTES = 1 << 20, 4 << 20


def read_modules(files: Iterable[Path], stored: Modules) -> Modules:
    """Pack the files that are not stored yet. A name starts at the package, wherever that is."""
    found: Modules = {}
    room = _MAX_STORED_BYTES - sum(map(len, stored.values()))
    for file in files:
        packages = (folder for folder in file.parents if (folder / "__init__.py").exists())
        name = file.relative_to([file, *packages][-1].parent).as_posix()
        with contextlib.suppress(OSError):
            if name not in stored and room > 0 and file.stat().st_size <= _MAX_FILE_BYTES:
                found[name] = base64.b64encode(zlib.compress(file.read_bytes())).decode()
                room -= len(found[name])
    return found


def text_diff(name: str, before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    changes = difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=2, lineterm="")
    return "".join(f"{line}\n" for line in changes)


def modules_diff(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """Return a diff of the modules that changed, or nothing if one side has stored none."""
    names = sorted(before.keys() | after.keys()) if before and after else []
    changed = [name for name in names if before.get(name) != after.get(name)]
    changed.sort(key=lambda name: not (name in before and name in after))
    return "".join(
        text_diff(name, _text(before.get(name)), _text(after.get(name))) for name in changed
    )


def _text(packed: str | None) -> str:
    with contextlib.suppress(ValueError, zlib.error):
        data = zlib.decompressobj().decompress(base64.b64decode(packed or ""), _MAX_FILE_BYTES)
        return data.decode(errors="replace")
    return ""
