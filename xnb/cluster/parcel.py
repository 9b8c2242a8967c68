"""A case with the files beside it, for a machine that does not have its folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from xnb.engine.evaluate import NotSent
from xnb.engine.pool.warm import KEEPER
from xnb.model.source import Source
from xnb.pysource.reading import helper_modules
from xnb.stamps import WRITTEN, FileStamps, content_stamp, is_file_content

MAX_FILE_MIB = 64  # each batch carries it


@dataclass(frozen=True)
class Reads:
    """The files that a case read on the other machine."""

    beside: FileStamps  # named from its folder
    elsewhere: FileStamps  # named in full, or from the working folder if they are in that
    not_found: list[str]  # those elsewhere that were missing, named from its folder

    @classmethod
    def sorted_out(cls, reads: FileStamps, source: Source) -> Reads:
        found, working = cls({}, {}, []), Path.cwd()
        for name, stamp in inputs_among(reads).items():
            path = Path(name)
            if not path.is_absolute():
                found.beside[path.as_posix()] = stamp
                continue
            if path.is_relative_to(working) and working != Path(path.anchor):
                name = path.relative_to(working).as_posix()
            found.elsewhere[name] = stamp
            if stamp == "missing" and path.anchor == source.folder().anchor:
                found.not_found.append(os.path.relpath(path, source.folder()))
        return found


def inputs_among(reads: FileStamps) -> FileStamps:
    """Return the files that it reads. A worker's folders and variables are that machine's own."""
    return {k: stamp for k, stamp in reads.items() if stamp != WRITTEN and is_file_content(k)}


@dataclass(frozen=True)
class Parcel:
    source: Source
    files: dict[str, bytes]  # named from the case's folder

    @classmethod
    def of(cls, source: Source) -> Parcel:
        """Pack the case and the modules that it imports. Other files follow once it reads them."""
        folder, names = source.folder(), ["conftest.py"] if source.program else []
        for node in (Path(each.partition("::")[0]) for each in source.facts.get("nodes", [])):
            if not node.is_relative_to(folder):
                raise NotSent(f"A cluster gets the tests under {folder} alone, and {node} is not.")
            names += [each.relative_to(folder).as_posix() for each in [node, *node.rglob("*.py")]]
        parcel, imports = cls(source, {}), helper_modules(source.whole_text)
        while names or imports:
            for name in imports:
                modules = [folder / f"{name}.py", *(folder / name).rglob("*.py")]
                names += [module.relative_to(folder).as_posix() for module in modules]
            new = parcel.lacking(names)
            parcel = parcel.with_files(new)
            texts = (parcel.files[name].decode(errors="replace") for name in new)
            names, imports = [], {name for text in texts for name in helper_modules(text)}
        return parcel

    def lacking(self, names: Iterable[str]) -> list[str]:
        """Return those of these files that are in the case's folder, and not in the parcel."""
        folder = self.source.folder()
        inside = [n for n in names if not Path(n).anchor and ".." not in Path(n).parts]
        return [name for name in inside if name not in self.files and (folder / name).is_file()]

    def with_files(self, names: Iterable[str]) -> Parcel:
        files = dict(self.files)
        for name in self.lacking(names):
            file = self.source.folder() / name
            if file.stat().st_size > MAX_FILE_MIB << 20:
                raise NotSent(
                    f"{self.source.name} reads {file}, and files over {MAX_FILE_MIB} MiB are not "
                    "sent to a cluster. Put it on each worker, and open it by its full path there."
                )
            files[name] = file.read_bytes()
        return Parcel(self.source, files)

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[Source]:
        """Yield the case in a temporary folder, which also goes if this process is killed."""
        folder = KEEPER.open_scratch()
        try:
            for name, content in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            name = Path(self.source.path or "xnb_case.py").name
            if name not in self.files and "nodes" not in self.source.facts:
                (folder / name).write_text(self.source.text, encoding="utf-8")
            program = self.source.program
            if program and "nodes" in program:
                here = str(self.source.folder())
                nodes = [node.replace(here, str(folder)) for node in program["nodes"]]
                program = program | {"nodes": nodes}
            yield replace(self.source, path=str(folder / name), program=program)
        finally:
            KEEPER.close_scratch(folder)


def compare_elsewhere(reads: Reads, source: Source, worker: str, seen: FileStamps) -> FileStamps:
    """Refuse a file that is not the same on all machines. Return the stamps of those that are here.

    `seen` gathers the stamps that the workers have given.
    """
    here, folder = {}, source.folder()
    problems = [(name, "lacks it") for name in reads.not_found if (folder / name).is_file()]
    for name, stamp in reads.elsewhere.items():
        if Path(name).is_file():
            here[str(Path(name).absolute())] = seen[name] = content_stamp(name)
        # A large file's stamp is its size, and then times that differ between copies.
        if seen.setdefault(name, stamp).split()[0] != stamp.split()[0]:
            problems.append((name, "lacks it" if stamp == "missing" else "has other content in it"))
    if problems:
        name, how = problems[-1]
        raise NotSent(
            f"{source.name} reads {name}, and the Dask worker {worker} {how}. Put it beside the "
            "case and open Path(__file__).parent / NAME, or put it at one full path on each worker."
        )
    return here
