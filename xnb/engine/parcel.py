"""A case with the files beside it, for a machine that does not have its folder."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from xnb.engine.pool.warm import KEEPER
from xnb.model.errors import ClusterError
from xnb.model.source import Source, helper_modules
from xnb.model.stamps import WRITTEN, FileStamps, content_stamp

MAX_FILE_MIB = 64  # each batch carries it


@dataclass(frozen=True)
class Reads:
    """The files that a case read on the other machine."""

    beside: FileStamps  # named from its folder
    elsewhere: FileStamps  # named in full, or from the working folder if they are in that

    @classmethod
    def sorted_out(cls, reads: FileStamps) -> Reads:
        found = cls({}, {})
        for name, stamp in reads.items():
            path = Path(name)
            if not path.is_absolute():
                found.beside[path.as_posix()] = stamp
            elif path.is_relative_to(Path.cwd()) and Path.cwd() != Path(path.anchor):
                found.elsewhere[path.relative_to(Path.cwd()).as_posix()] = stamp
            else:
                found.elsewhere[name] = stamp
        return found


@dataclass(frozen=True)
class Parcel:
    source: Source
    files: dict[str, bytes]  # named from the case's folder

    @classmethod
    def of(cls, source: Source) -> Parcel:
        """With the modules that it imports from its folder. Other files follow once it reads them."""
        folder, parcel = source.folder(), cls(source, {})
        pending = [source.text]
        while pending:
            for name in helper_modules(pending.pop()):
                modules = [folder / f"{name}.py", *(folder / name).rglob("*.py")]
                names = {module.relative_to(folder).as_posix() for module in modules}
                new = parcel.lacking(names)
                parcel = parcel.with_files(new)
                pending += [parcel.files[each].decode(errors="replace") for each in new]
        return parcel

    def lacking(self, names: Iterable[str]) -> list[str]:
        """Those of these files that are in the case's folder, and not in the parcel."""
        folder = self.source.folder()
        inside = [n for n in names if not Path(n).anchor and ".." not in Path(n).parts]
        return [name for name in inside if name not in self.files and (folder / name).is_file()]

    def with_files(self, names: Iterable[str]) -> Parcel:
        files = dict(self.files)
        for name in self.lacking(names):
            file = self.source.folder() / name
            if file.stat().st_size > MAX_FILE_MIB << 20:
                raise ClusterError(
                    f"{self.source.name} reads {file}, and files over {MAX_FILE_MIB} MiB are not "
                    "sent to a cluster. Put it on each worker, and open it by its full path there."
                )
            files[name] = file.read_bytes()
        return Parcel(self.source, files)

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[Source]:
        """The case in a temporary folder, which also goes if this process is killed."""
        folder = KEEPER.open_scratch()
        try:
            for name, content in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            name = f"{Path(self.source.name).name}.py"
            if name not in self.files:
                (folder / name).write_text(self.source.text, encoding="utf-8")
            yield dataclasses.replace(self.source, path=str(folder / name))
        finally:
            KEEPER.close_scratch(folder)


def compare_elsewhere(reads: Reads, worker: str, seen: FileStamps) -> FileStamps:
    """Refuse a file that is not the same on all machines. Returns the stamps of those that are here.

    `seen` gathers the stamps that the workers have given.
    """
    here = {}
    for name, stamp in reads.elsewhere.items():
        if stamp == WRITTEN:
            continue
        if Path(name).is_file():
            here[str(Path(name).absolute())] = seen[name] = content_stamp(name)
        # A large file's stamp is its size, and then times that differ between copies.
        if seen.setdefault(name, stamp).split()[0] != stamp.split()[0]:
            how = "lacks it" if stamp == "missing" else "has other content in it"
            raise ClusterError(
                f"The case reads {name}, and the Dask worker {worker} {how}. Put the same file on "
                "each worker, or put it beside the case and open Path(__file__).parent / NAME."
            )
    return here
