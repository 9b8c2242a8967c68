"""xnb cache: what the toolchains and the compiled kernels take on disk, and removing them."""

from __future__ import annotations

import re
from pathlib import Path

import filelock

from xnb.engine.pool import kernel_cache
from xnb.files import cache_dir
from xnb.findings.markdown import aligned
from xnb.model.errors import require
from xnb.model.records import Json
from xnb.targets.toolchain import toolchain_dir

# XNB_CACHE may be a folder that holds the user's files too.
_TOOLCHAIN = re.compile(r"(triton-.+-py3\.\d+|opencl-[\d.]+|ocloc)(\.\w{8})?(\.partial)?")


def _toolchains() -> dict[str, list[Path]]:
    paths = sorted(toolchain_dir().glob("*"))
    folders = [path for path in paths if path.is_dir() and not path.is_symlink()]
    return {path.name: [path] for path in folders if _TOOLCHAIN.fullmatch(path.name)}


def _parts() -> dict[str, list[Path]]:
    return _toolchains() | {"kernels": kernel_cache.own_folders()}


def _size(paths: list[Path]) -> int:
    return sum(kernel_cache.usage_of(path).size for path in paths)


def readable(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def to_json() -> Json:
    return {
        "cache": str(cache_dir()),
        "kernel_cache": str(kernel_cache.root()),
        "kernel_limit_bytes": kernel_cache.limit_bytes(),
        "bytes": {name: _size(paths) for name, paths in _parts().items()},
    }


def describe() -> str:
    found = to_json()
    sizes = {**found["bytes"], "all": sum(found["bytes"].values())}
    table = aligned([["name", "size"], *([name, readable(size)] for name, size in sizes.items())])
    return (
        f"{table}\n\nToolchains are in {toolchain_dir()}, and install themselves again when needed."
        f"\nKernels are in {found['kernel_cache']}, and the oldest are deleted above "
        f"{readable(found['kernel_limit_bytes'])} ({kernel_cache.LIMIT_VARIABLE})."
        "\nTo remove some: xnb cache --remove NAME, or kernels, toolchains or all."
    )


def remove(names: list[str]) -> int:
    """Delete the named parts of the cache, and return the bytes that were freed."""
    parts = _parts()
    parts["all"] = [path for paths in parts.values() for path in paths]
    parts["toolchains"] = [path for paths in _toolchains().values() for path in paths]
    for name in names:
        require("part of the cache named", name, parts)
    paths = list(dict.fromkeys(path for name in names for path in parts[name]))
    freed = _size(paths)
    for path in paths:
        if path.parent == toolchain_dir():  # wait for an install that is under way
            with filelock.FileLock(f"{str(path).removesuffix('.partial')}.lock"):
                if path.exists():
                    kernel_cache.discard(path)
        else:
            kernel_cache.discard(path)
    return freed
