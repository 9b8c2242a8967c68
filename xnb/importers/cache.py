"""Read a Triton or Inductor cache, or any folder or archive of attachments. Nothing is unpacked."""

from __future__ import annotations

import functools
import gzip
import io
import json
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from xnb.files import decode
from xnb.importers import ir
from xnb.importers.compile_only import IrKernel
from xnb.model.errors import XnbError

MAX_FILES = 50_000
MAX_FILE_BYTES = 128 << 20  # the dump of a few kernels has tens of MiB
MAX_READ_BYTES = 512 << 20
_STAGES = (".ttir", ".ttgir", ".source")  # the best to import comes first
_SUFFIXES = (*_STAGES, ".spv", ".mlir", ".py", ".txt", ".log", ".md", ".out", ".err", ".bin")
_VENDORS = {"intel": "xpu", "cuda": "cuda", "hip": "hip"}  # by the back end's name for itself
_GZIP = b"\x1f\x8b"
_PACKED = (b"PK\x03\x04", b"PK\x05\x06", _GZIP, b"\xfd7zXZ", b"BZh9")
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8")
_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Opener = Callable[[], Any]  # gives a file of bytes


@dataclass
class Files:
    """The files of a folder or an archive. Their names never become paths to write to."""

    openers: dict[PurePosixPath, Opener]
    bytes_read: int = 0

    def read(self, name: PurePosixPath) -> bytes:
        """Return a file's content. A zip may state a false size, so what comes out is counted."""
        try:
            with self.openers[name]() as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except _UNREADABLE:
            raise XnbError("It is damaged, encrypted or not readable.") from None
        self.bytes_read += len(content)
        if len(content) > MAX_FILE_BYTES:
            raise XnbError(f"It is over {MAX_FILE_BYTES >> 20} MiB, the limit for a file.")
        return content

    def worth_reading(self) -> Iterator[PurePosixPath]:
        """Yield the files to import: only a kernel's best stage, and never a binary or a pickle."""
        for name in sorted(self.openers):
            if name.suffix.lower() not in _SUFFIXES or "__MACOSX" in name.parts:
                continue
            better = _STAGES[: _STAGES.index(name.suffix)] if name.suffix in _STAGES else ()
            if not any(name.with_suffix(suffix) in self.openers for suffix in better):
                yield name
            if self.bytes_read > MAX_READ_BYTES:
                raise XnbError(
                    f"There is over {MAX_READ_BYTES >> 20} MiB to read, the limit. Import the "
                    "folder of one kernel, or ask for a cache of the failing run alone."
                )

    def kernels_in(self, name: PurePosixPath, content: bytes) -> list[IrKernel]:
        """Return the kernels in a file, with what the files beside it say about them."""
        if ir.is_spirv(content):
            return [ir.spirv_kernel(content)]
        if name.suffix not in _STAGES:
            return ir.kernels_in(decode(content))
        options = self._metadata(name)
        kernels = ir.kernels_in(decode(content), options)
        for kernel in kernels:
            kernel.unfinished |= name.suffix == ".source"
            kernel.failed |= not options  # Triton writes the metadata last
            if vendor := _VENDORS.get(str(options.get("backend_name"))):
                kernel.vendor = vendor
            elif name.with_suffix(".ttgir") in self.openers and kernel.form == "ttir":
                self._add_from_ttgir(kernel, name.with_suffix(".ttgir"))
        return kernels

    def _metadata(self, name: PurePosixPath) -> dict[str, Any]:
        with suppress(KeyError, ValueError, RecursionError):  # a kernel does without it
            found = json.loads(decode(self.read(name.with_suffix(".json"))))
            return found if isinstance(found, dict) else {}
        return {}

    def _add_from_ttgir(self, kernel: IrKernel, name: PurePosixPath) -> None:
        with suppress(XnbError):
            for later in ir.kernels_in(decode(self.read(name))):
                kernel.seen_with, kernel.vendor = later.seen_with, later.vendor


def is_archive(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(512)
        return head.startswith(_PACKED) or head[257:262] == b"ustar"
    return False


def is_binary(content: bytes) -> bool:
    return content.startswith((*_PACKED, *_PICTURES)) or bytes(4) in content[:4096]


@contextmanager
def open_files(path: Path) -> Iterator[Files]:
    """Open a folder, a zip, a tar file, or one file that gzip has packed."""
    with ExitStack() as stack:
        try:
            if path.is_dir():
                found = _in_folder(path)
            elif tarfile.is_tarfile(path):
                found = _in_tar(stack.enter_context(tarfile.open(path)), path)
            elif stack.enter_context(open(path, "rb")).read(2) == _GZIP:
                found = iter([(path.stem, functools.partial(gzip.open, path))])
            else:
                archive = stack.enter_context(zipfile.ZipFile(path))
                members = (each for each in archive.infolist() if not each.is_dir())
                found = ((each.filename, functools.partial(archive.open, each)) for each in members)
            files = _counted(path, found)
        except XnbError:
            raise
        except (*_UNREADABLE, ValueError, tarfile.TarError):
            raise XnbError(f"{path} is a damaged archive. Download it again.") from None
        yield files


def _in_tar(archive: tarfile.TarFile, path: Path) -> Iterator[tuple[str, Opener]]:
    """Read the files into memory, since a packed tar file can only be read from its start."""
    size = 0
    for member in archive:
        size += member.size
        if size > MAX_READ_BYTES:
            raise XnbError(
                f"{path} holds over {MAX_READ_BYTES >> 20} MiB, the limit. Unpack it, and give "
                "the files that matter."
            )
        if member.isfile() and (file := archive.extractfile(member)):
            yield member.name, functools.partial(io.BytesIO, file.read())


def _in_folder(folder: Path) -> Iterator[tuple[str, Opener]]:
    """Yield the plain files. Links are not followed: they could lead to a private file."""
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in names):
            with suppress(OSError):  # a cache that is in use changes
                if stat.S_ISREG(file.lstat().st_mode):
                    yield file.relative_to(folder).as_posix(), functools.partial(open, file, "rb")


def _counted(path: Path, found: Iterator[tuple[str, Opener]]) -> Files:
    files = Files({})
    for count, (name, opener) in enumerate(found, 1):
        if count > MAX_FILES:
            raise XnbError(
                f"{path} has over {MAX_FILES:,} files, the limit. Import the folder of one kernel, "
                "or ask for a cache of the failing run alone."
            )
        files.openers[PurePosixPath(name.replace("\\", "/"))] = opener
    return files
