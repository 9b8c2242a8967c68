"""Makes a damaged entry of Triton's cache a miss. Triton would load it, and fail as a compiler."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Any

from triton.runtime.cache import FileCacheManager


def verify_entries() -> None:
    plain_put = FileCacheManager.put
    plain_has_file = FileCacheManager.has_file
    plain_get_group = FileCacheManager.get_group

    def put(cache: Any, *args: Any, **options: Any) -> str:
        path = plain_put(cache, *args, **options)
        if path.startswith(os.environ.get("TRITON_CACHE_DIR", os.devnull)):  # and is no dump
            Path(f"{path}.crc32").write_bytes(_checksum(path))
        return path

    def has_file(cache: Any, filename: str) -> bool:
        return plain_has_file(cache, filename) and _is_whole(
            os.path.join(cache.cache_dir, filename)
        )

    def get_group(cache: Any, filename: str) -> dict[str, str] | None:
        group = plain_get_group(cache, filename)
        if group is None:
            return None
        # Older Tritons leave a missing member out of the group, and fail on that later.
        listed = json.loads(Path(cache.cache_dir, f"__grp__{filename}").read_bytes())["child_paths"]
        return group if len(group) == len(listed) and all(map(_is_whole, group.values())) else None

    FileCacheManager.put = put
    FileCacheManager.has_file = has_file
    FileCacheManager.get_group = get_group


def _checksum(path: str) -> bytes:
    with open(path, "rb") as file:
        return b"%d" % zlib.crc32(file.read())


def _is_whole(path: str) -> bool:
    try:
        with open(f"{path}.crc32", "rb") as file:
            return file.read() == _checksum(path)
    except FileNotFoundError:  # something other than xnb wrote it
        return True
