"""Remove user names, home directories, host names and tokens from a run."""

from __future__ import annotations

import base64
import contextlib
import copy
import dataclasses
import functools
import getpass
import io
import re
import socket
import tokenize
import zlib
from pathlib import Path, PureWindowsPath
from typing import Any

from xnb.engine.trust import note_swept_here, was_swept_here
from xnb.model import spirv, store
from xnb.model.errors import XnbError
from xnb.model.files import PACKAGE, StrPath
from xnb.model.lines import lines_of
from xnb.model.records import Run

_HOME = re.compile(
    r"(?:(?<![\w.])/(?:[\w.-]{1,40}/){0,3}(?:home\d?|[Uu]sers)/(?P<unix>[^/\s'\"\\:;,)]+)"
    r"|\b[A-Za-z]:[\\/]+Users[\\/]+(?P<windows>[^\\/\n'\":]{1,64}(?=[\\/])|[^\\/\s'\":]+)"
    r"|(?<![\w.])/root\b)"
)
_SITE = re.compile(r"(?<![^\s'\"(=])[^\s'\"(=]{1,300}?[\\/](?=(?:site|dist)-packages[\\/])")
_SECRETS = re.compile(
    r"\b(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|hf_[A-Za-z0-9]{16,}|sk-[\w-]{16,}|glpat-[\w-]{16,}"
    r"|xox[a-z]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|pypi-[\w-]{30,}"
    r"|eyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]{8,})"
    r"|(?<=Bearer )[\w.~+/=-]{12,}|(?<=://)[^/\s:@]{1,100}:[^/\s@]{1,200}(?=@)"
)
# A quoted value, or one in the style of a shell or a URL: `token = tl.load(...)` is code.
_NAMED_SECRETS = re.compile(
    r"((?i:token|secret|passw(?:or)?d|(?:api|access|secret)_?key)['\"]?)"
    r"(?:(\s{0,3}[=:]\s{0,3}['\"])[^'\"\s]{6,}|(=|: )(?=[\w+/-]{0,64}\d)[\w+/-]{8,}(?![\w(.\[]))"
)
_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]{2,64}@[A-Za-z][\w-]{1,63}(?:(?:\.[\w-]{2,63})+\b(?![(.])|(?=:))"
)
_NOT_PRIVATE = {"root", "user", "admin", "test", "localhost", "ubuntu", "debian", "linux", "intel"}
_NOT_PRIVATE |= {"torch", "triton", "xpu", "cuda", "gpu", "cpu", "python", "runner", "kernel"}
_STRUCTURE = ("kind", "id", "run", "identity", "status", "cause", "phase", "stage", "ir", "map")


class Scrubber:
    def __init__(self, text: str, source: str) -> None:
        """`text` is all that will be scrubbed: a name seen in one path is removed everywhere."""
        users = {match["unix"] or match["windows"] for match in _HOME.finditer(text)}
        users |= set(re.findall(r"torchinductor_([\w.-]+)", text))
        with contextlib.suppress(OSError, KeyError):
            users.add(getpass.getuser())
        host = socket.gethostname()
        self._marks = dict.fromkeys(filter(None, users), "USER")
        self._marks |= dict.fromkeys((host, host.partition(".")[0]), "HOST")
        # A user called `acc` must not break the reproducer's code.
        spared = _NOT_PRIVATE | _identifiers(source)
        names = [name for name in self._marks if len(name) > 2 and name not in spared]
        either = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        self._names = re.compile(rf"(?<![A-Za-z0-9])(?:{either})(?![A-Za-z0-9])")
        self._folders = {str(PACKAGE): "xnb", str(Path.home()): "~"}
        self.text = functools.cache(self._scrub)  # most strings recur in every record

    def _scrub(self, text: str) -> str:
        text = _SITE.sub(".../", text)
        for folder, short in self._folders.items():
            text = re.sub(rf"{re.escape(folder)}\b", short, text) if len(folder) > 3 else text
        text = _SECRETS.sub("REDACTED", _HOME.sub("~", text))
        text = _NAMED_SECRETS.sub(lambda m: f"{m[1]}{m[2] or m[3]}REDACTED", text)
        text = _ADDRESS.sub("USER@HOST", text)
        return self._names.sub(lambda name: self._marks[name[0]], text)

    def json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in _STRUCTURE else self.json(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def artifact(self, content: bytes) -> str:
        try:
            content = spirv.map_strings(content, self.text)
        except ValueError:
            content = self.text(content.decode(errors="replace")).encode()
        return base64.b64encode(zlib.compress(content)).decode()


def _identifiers(source: str) -> set[str]:
    names = set()
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == tokenize.NAME:
                names.add(token.string)
    return names


def scrubbed(run: Run) -> Run:
    """A copy that is safe to publish. All of an export is made from it."""
    header = copy.deepcopy(run.header)
    case, target = header["case"], header["target"]
    paths = [case.get("path") or "", target.get("python") or ""]
    said = [text for r in run.cells.values() for text in (r.message, r.log) if text]
    values = [str(value) for axis in run.axes.values() for value in axis]
    seen = [*paths, case["source"], *map(str, header["environment"].values()), *values, *said]
    scrubber = Scrubber("\n".join(dict.fromkeys(seen)), case["source"])
    case["path"], target["python"] = paths[0] and PureWindowsPath(paths[0]).name, "python"
    runs: dict[str, Run] = {}
    for line in lines_of(dataclasses.replace(run, reads={})):  # the names of files are private
        if line["kind"] == "artifact":
            line["data"] = scrubber.artifact(run.artifact(line["id"]))
        else:
            line = scrubber.json(header if line["kind"] == "header" else line)
        store.apply(runs, line)
    return runs[header["id"]]


def save_scrubbed(run: Run, path: StrPath) -> None:
    with contextlib.closing(store.Store(path)) as file:
        if run.id in file.runs:
            raise XnbError(f"{path} holds this sweep already. Name another file.")
        public = scrubbed(run)
        file.append(*lines_of(public))
    if was_swept_here(run.header):
        note_swept_here(public.header)
