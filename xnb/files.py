"""Where xnb's own files are, and how users' text files are read and written."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from xnb.model.errors import XnbError

StrPath = str | os.PathLike[str]
PACKAGE = Path(__file__).resolve().parent
_ENCODINGS = ("utf-8", "gb18030", "windows-1252", "latin-1")


def bundled(folder: str) -> Path:
    """Return the folder `data` or `notebooks`, which only a wheel has inside the package."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parent / folder


def user_path(path: StrPath) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise XnbError(
            f"{path} starts with the home folder of an unknown user. Check the path."
        ) from None


def flat_paths(given: Iterable[StrPath | Iterable[StrPath]]) -> list[StrPath]:
    groups = ([each] if isinstance(each, str | os.PathLike) else each for each in given)
    return [path for group in groups for path in group]


def cache_dir() -> Path:
    if chosen := os.environ.get("XNB_CACHE"):
        return user_path(chosen).absolute()
    import platformdirs  # workers import this module, and may not have it

    return Path(platformdirs.user_cache_dir("xnb"))


def encoding_of(raw: bytes) -> str:
    """Return the code that a byte order mark names, or else the first that fits."""
    from bs4.dammit import UnicodeDammit  # workers import this module, and may not have it

    return UnicodeDammit(raw or b" ", user_encodings=_ENCODINGS).original_encoding or "utf-8"


def decode(raw: bytes) -> str:
    """Return a user's text, with plain newlines."""
    text = raw.decode(encoding_of(raw), "replace").removeprefix("\ufeff")
    return re.sub("\r\n?", "\n", text.replace("\0", ""))


def read_bytes(path: StrPath, *, what: str, limit: int) -> bytes:
    try:
        with open(user_path(path), "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit
            raw = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise XnbError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path."
        ) from None
    if too_large or len(raw) > limit:
        raise XnbError(
            f"{path} is over {limit >> 20} MiB, the limit for a {what}. "
            "Cut it down to the part that matters."
        )
    return raw


def read_text(path: StrPath, *, what: str, limit: int) -> str:
    """Read a user's text file, however it was saved. `limit` is in bytes."""
    return decode(read_bytes(path, what=what, limit=limit))


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Make the folder, and report any failure to write there as an XnbError."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise XnbError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from None


def write_new(paths: Iterator[Path], text: str) -> Path:
    """Write to the first of the paths that is free, or that holds this text already."""
    while True:
        path = next(paths)
        try:
            with open(path, "xb") as file:
                file.write(text.encode())
            return path
        except FileExistsError:
            if path.is_file() and path.read_bytes() == text.encode():
                return path
        except OSError as error:
            path.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(path)) from None


def numbered(folder: Path, stem: str, mark: str = "_") -> Iterator[Path]:
    """Yield stem.py, stem_2.py, stem_3.py and so on."""
    yield folder / f"{stem}.py"
    for number in itertools.count(2):
        yield folder / f"{stem}{mark}{number}.py"
