"""Remove the private details from a run, so that its verdict stays the same."""

from __future__ import annotations

import base64
import contextlib
import copy
import dataclasses
import functools
import getpass
import re
import socket
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from xnb.engine.identity import note_swept_here, was_swept_here
from xnb.files import PACKAGE, StrPath, cache_dir
from xnb.ir import spirv
from xnb.model.axes import ENV_PREFIX, Key, switches_of
from xnb.model.errors import XnbError
from xnb.model.header import Header, Part
from xnb.model.isolation import Isolation
from xnb.model.program import Piece
from xnb.model.records import Json, Record, Run
from xnb.model.switches import publishable
from xnb.pysource.text import identifiers_in, map_text, strings_in
from xnb.store import journal
from xnb.store.lines import isolation_line, lines_of

_HOME = re.compile(
    r"(?:(?<![\w.])/(?:[\w.-]{1,40}/){0,3}(?:home\d?|[Uu]sers)/(?P<unix>[^/\s'\"\\:;,)]+)"
    r"|\b[A-Za-z]:[\\/]+Users[\\/]+(?P<windows>[^\\/\n'\":]{1,64}(?=[\\/])|[^\\/\s'\":]+)"
    r"|(?<![\w.])/root\b)"
)
_SITE = re.compile(r"(?<![^\s'\"(=])[^\s'\"(=]{1,300}?(?=[\\/](?:site|dist)-packages[\\/])")
_SECRETS = re.compile(
    r"\b(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|hf_[A-Za-z0-9]{16,}|sk-[\w-]{16,}|glpat-[\w-]{16,}"
    r"|xox[a-z]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|pypi-[\w-]{30,}"
    r"|eyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]{8,})"
    r"|(?<=Bearer )[\w.~+/=-]{12,}|(?<=://)[^/\s:@]{1,100}:[^/\s@]{1,200}(?=@)"
)
_LABEL = r"(?i:token|secret|passw(?:or)?d|(?:api|access|secret)_?key|_auth)['\"]?\]?"
_QUOTED_SECRET = re.compile(rf"{_LABEL}\s{{0,3}}[=:]\s{{0,3}}['\"](?P<value>[^'\"\s]{{6,}})")
# In the style of a shell or a URL: `token = tl.load(...)` is code.
_BARE_SECRET = re.compile(
    rf"{_LABEL}(?:=|: )(?=[\w+/-]{{0,64}}\d)(?P<value>[\w+/-]{{8,}})(?![\w(.\[])"
)
_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]{2,64}@[A-Za-z][\w-]{1,63}(?:(?:\.[\w-]{2,63})+\b(?![(.])|(?=:))"
)
# The folders of a path outside the system's, up to its file or to a compiler's own source tree.
_PART = r"[\w.+@-]{1,100}"
_OF_THE_SYSTEM = (
    r"(?:usr|lib\d*|s?bin|etc|proc|sys|dev|tmp|var/tmp|opt/(?:intel|conda|rocm|venv|torch)[\w.-]*)/"
)
_SOURCE_TREE = r"/(?:lib/[A-Z]\w+|third_party|include|triton|torch|llvm|mlir)/"
_FOLDERS = re.compile(
    rf"(?<![^\s'\"`(=\[,])/(?!{_OF_THE_SYSTEM}){_PART}"
    rf"(?:(?:/{_PART}){{0,30}}?(?={_SOURCE_TREE}|/{_PART}\.[A-Za-z]\w{{0,5}}(?![\w/-]))|(?:/{_PART}){{1,30}})"
    rf"|\b[D-Z]:(?:\\{{1,2}}{_PART}){{1,30}}(?=\\)"
)
_BYTE = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
# A version such as 12.4.5.8 looks the same, so what stands before it decides.
_IP = re.compile(
    rf"(?<![\w.+-])(?<!==)(?!127\.|0\.)(?:(?:[1-9]\d|[12]\d\d)(?:\.{_BYTE}){{3}}|"
    rf"\d(?:\.{_BYTE}){{3}}(?=:\d))(?!\.?[\w+])"
    r"|(?<![\w:])(?:[0-9a-f]{4}:(?:[0-9a-f]{1,4}:){6}|(?:2[0-9a-f]{3}|f[de][0-9a-f]{2}):"
    r"(?:[0-9a-f]{1,4}:){0,5}:(?:[0-9a-f]{1,4}:){0,4})[0-9a-f]{1,4}(?![\w:])"
)
_BEFORE_A_VERSION = re.compile(r"(?:version|driver|cu\d\d|igc|ocloc|cudnn|cuda|\bv)\W{0,40}$", re.I)
_HOSTS = (
    r"\[(?<![\w\])]\[)([a-z][\w.-]{2,100}):\d{3,7}\]",  # as MPI and UCX begin their lines
    r"://(?!(?:www|docs?|download|raw|discuss|en)\.)"
    r"([\w-]{1,63}(?:(?:\.[\w-]{1,63}){2,8}|\.(?:local|lan|internal))?)(?![\w.-]|:\D)",
    r"[Hh]ost(?:name)?(?:=|: {1,20})['\"]?([a-z][\w.-]{2,100}\d[\w.-]{0,100})",
)
_DOMAIN = re.compile(
    r"\.(?:com|org|net|edu|gov|cn|io|de|uk|local|lan|internal|corp|example)\b(?!\.?\w)"
)
_MACHINE = re.compile(r"(?<![\w.@/-])[a-z][a-z-]{0,40}\d[\w-]{0,40}(?:\.[\w-]{1,63}){2,8}$")
_PLACEHOLDER = re.compile(r"%[sdr]\b|%\(|\{\w*\}")  # as in "/home/%s" % name
# They name nobody, and code may look them up by name, as in getattr(tl, op).
_NOT_PRIVATE = re.compile(
    r"root|user|admin|test|localhost|ubuntu|debian|linux|intel|torch|triton|xpu|cuda|gpu|cpu|python"
    r"|runner|kernel|shared|max|min|sum|abs|add|dot|(b?float|u?int|fp|bf|tf)\d\w*"
)


class Scrubber:
    """Replaces private words by marks such as USER.

    Equal strings stay equal. Those of the source, and the `distinct` ones, also stay unequal.
    """

    def __init__(
        self,
        text: str,
        *sources: str,
        names: Iterable[str] = (),
        distinct: Iterable[str] = (),
        hosts: Iterable[str] = (),
    ) -> None:
        """`text` is all that will be scrubbed: a name seen in one path is removed everywhere.

        The sources' identifiers and `names` are code. A user called `acc` must not break it.
        `hosts` are the names of other machines that took part.
        """
        self._code = set(names).union(*map(identifiers_in, sources))
        self._marks = _private_words("\n".join([text, *sources]), hosts)
        words = sorted(self._marks, key=lambda word: (-len(word), word))
        either = "|".join(map(re.escape, words)) or "(?!)"
        self._words = re.compile(rf"(?<![A-Za-z0-9])(?:{either})(?![A-Za-z0-9])")
        home = re.escape(str(Path.home())) if len(str(Path.home())) > 3 else "(?!)"
        self._patterns = [
            (_SITE, "..."),
            (re.compile(rf"{re.escape(str(PACKAGE))}\b"), "xnb"),
            (re.compile(rf"{re.escape(str(cache_dir()))}\b"), "~/.cache/xnb"),
            (re.compile(rf"{home}\b"), "~"),
            (_HOME, "~"),
            (_FOLDERS, "/PATH"),
            (_IP, "IP"),
            (_SECRETS, "REDACTED"),
            (_QUOTED_SECRET, "REDACTED"),
            (_BARE_SECRET, "REDACTED"),
            (_ADDRESS, "USER@HOST"),
        ]
        compared = dict.fromkeys([*distinct, *(s for each in sources for s in strings_in(each))])
        # A first pass finds which marks stand for several things. Those get numbers.
        self._numbered: dict[str, str] = {}
        self._hidden: dict[str, dict[str, None]] = defaultdict(dict)
        for each in compared:
            self._scrub(each)
        for mark, hidden in self._hidden.items():
            for number, private in enumerate(hidden if len(hidden) > 1 else (), 1):
                self._numbered[private] = f"{mark}{number:0{len(str(len(hidden)))}}"
        self._public = self._kept_apart(compared)
        self.shapes = functools.cache(self._shapes)  # most strings recur in every record

    def _kept_apart(self, strings: Collection[str]) -> dict[str, str]:
        """Scrub the strings, with a suffix on any that would then equal another, as `~/x` can."""
        public = {each: self._scrub(each) for each in strings}
        taken = {each for each in strings if public[each] == each}
        for each in strings:
            if public[each] != each:
                while public[each] in taken:
                    public[each] += "_"
                taken.add(public[each])
        return public

    def text(self, text: str) -> str:
        if text not in self._public:
            self._public[text] = self._scrub(text)
        return self._public[text]

    def _scrub(self, text: str) -> str:
        return self._words.sub(self._hide_word, self._shapes(text))

    def _shapes(self, text: str) -> str:
        """Remove only paths, tokens and addresses, for a field whose bare words are xnb's own."""
        for pattern, mark in self._patterns:
            text = pattern.sub(functools.partial(self._hide_match, mark), text)
        return text

    def _hide_match(self, mark: str, match: re.Match[str]) -> str:
        private = match.groupdict().get("value") or match[0]
        is_public = _NOT_PRIVATE.fullmatch(private) or _PLACEHOLDER.search(private)
        if mark == "IP":
            before = match.string[max(0, match.start() - 60) : match.start()]
            is_public = is_public or _BEFORE_A_VERSION.search(before)
        elif mark in ("USER@HOST", "REDACTED", "/PATH"):
            # `lhs@rhs.mT` has the shape of an address, and a traceback may quote it.
            words = set(re.findall(r"\b[A-Za-z_]\w*", private))
            if words and words <= self._code:
                return match[0]
        return match[0] if is_public else match[0].removesuffix(private) + self._hide(private, mark)

    def _hide_word(self, match: re.Match[str]) -> str:
        """Hide a name, unless it is part of the code, as `zelda` is of `zelda_kernel`."""
        before = re.split(r"\W", match.string[max(0, match.start() - 200) : match.start()])[-1]
        after = re.split(r"\W", match.string[match.end() : match.end() + 200], maxsplit=1)[0]
        if before + match[0] + after in self._code:
            return match[0]
        return self._hide(match[0], self._marks[match[0]])

    def _hide(self, private: str, mark: str) -> str:
        self._hidden[mark][private] = None
        return self._numbered.get(private, mark)


def _private_words(text: str, hosts: Iterable[str]) -> dict[str, str]:
    """Find the names of users and hosts, and the secrets, each with its mark."""
    users = {match["unix"] or match["windows"] for match in _HOME.finditer(text)}
    users |= set(re.findall(r"torchinductor_([\w.-]+)", text))
    with contextlib.suppress(OSError, KeyError):
        users.add(getpass.getuser())
    marks = dict.fromkeys(filter(None, users), "USER")
    named = [name for pattern in _HOSTS for name in re.findall(pattern, text)]
    endings = (text[max(0, found.start() - 200) : found.end()] for found in _DOMAIN.finditer(text))
    named += [found[0] for found in map(_MACHINE.search, endings) if found]
    for host in named:  # its first part alone may be a common word
        short = host.partition(".")[0]
        if not host.replace(".", "").isdecimal() and re.search(r"[\d.]", host):
            marks |= dict.fromkeys((host, short if re.search(r"\d", short) else host), "HOST")
    for host in (socket.gethostname(), *hosts):
        marks |= dict.fromkeys((host, host.partition(".")[0]), "HOST")
    # In `TOKEN = "..."`, the string alone does not show what it is.
    marks |= {match["value"]: "REDACTED" for match in _QUOTED_SECRET.finditer(text)}
    return {
        word: mark
        for word, mark in marks.items()
        if len(word) > 2 and not (_NOT_PRIVATE.fullmatch(word) or _PLACEHOLDER.search(word))
    }


# Fields that hold xnb's own words. A user called `wrong` must not change a status.
_OWN_WORDS = {"kind", "id", "run", "identity", "status", "cause", "phase", "stage", "ir", "map"}
_OWN_WORDS |= {"inject", "signs", "targets", "dtype", "state", "metric", "blame", "stopped"}
_OWN_WORDS |= {"original"}  # a status. Where it is a source, that is scrubbed on its own
# The metrics that findings read.
_OWN_METRICS = (
    "spill_bytes", "rebuilt", "rebuilt_spill_bytes", "spill_estimated", "scratch_headroom_bytes", "shared_bytes",
    "registers", "max_abs_error", "wrong_elements", "timeout_s", "cell_s", "run_ms",
)  # fmt: skip
# Fields that hold the user's axes, which may be called `kind` or `source` too.
_BY_AXIS = {"config", "axes", "space", "where", "control", "failing", "passing", "tuned_configs"}


def scrubbed(run: Run) -> Run:
    """Return a copy that is safe to publish. All of an export is made from it."""
    return scrubbed_together([run])[0]


def scrubbed_together(runs: Sequence[Run]) -> list[Run]:
    """Scrub runs that go into one file, so that their names stay apart."""
    scrubber = scrubber_for(runs)
    return [_scrubbed(run, scrubber) for run in runs]


def scrubber_for(runs: Sequence[Run], *more: str) -> Scrubber:
    """Make a scrubber for these runs. `more` is other text that it will be given."""
    isolations = [each for run in runs for each in run.isolations.values()]
    runs = [each for run in runs for each in _with_inner_runs(run)]
    parts = [part for run in runs for part in _parts(run.header)]
    records = [record for run in runs for record in run.cells.values()]
    axes = [name for run in runs for name in run.header["axes"]]
    distinct = [*axes, *(part["case"]["name"] for part in parts)]
    values = (value for run in runs for axis in run.axes.values() for value in axis)
    distinct += [value for value in values if isinstance(value, str)]
    distinct += [fact for part in parts for fact in publishable(part["environment"]).values()]
    distinct += [name for record in records for name in record.metrics]
    seen = [*more, *distinct, *(fact for part in parts for fact in part["environment"].values())]
    for part in parts:
        seen += filter(None, [part["case"].get("path"), part["target"].get("python")])
    seen += [run.header.get("diff", "") for run in runs]
    seen += [text for record in records for text in (record.message, record.log)]
    seen += [text for each in isolations for text in _strings(_beside_the_run(each))]
    seen += [text for run in runs for text in _strings(run.workaround)]
    # The variable's name may be all that shows a value to be secret.
    seen += [f'{k}="{v}"' for record in records for k, v in switches_of(record.config).items()]
    return Scrubber(
        "\n".join(dict.fromkeys(seen)),
        *dict.fromkeys(part["case"]["source"] for part in parts),
        *dict.fromkeys(piece["source"] for run in runs for piece in _pieces(run)),
        *dict.fromkeys(each["shrinking"]["original"] for each in isolations),
        names=[*(name.removeprefix(ENV_PREFIX) for name in axes), *_OWN_METRICS],
        distinct=distinct,
        hosts={record.host for record in records if record.host},
    )


def _pieces(run: Run) -> Iterator[Piece]:
    yield from run.source.facts.get("earlier", [])
    for controls in run.controls.values():
        if facts := controls.get("launch") or controls.get("kernel"):
            yield from facts["functions"]


def _beside_the_run(isolation: Isolation) -> dict[str, object]:
    return {key: value for key, value in isolation.items() if key != "small"}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _parts(header: Header) -> list[Header | Part]:
    return [header, *header.get("parts", {}).values()]


def _scrubbed(run: Run, scrubber: Scrubber) -> Run:
    header = copy.deepcopy(run.header)
    for part in header.get("parts", {}).values():
        part.pop("reads", None)  # the names of files are private
    for each in _parts(header):
        path = each["case"].get("path") or ""
        each["case"]["path"], each["target"]["python"] = PureWindowsPath(path).name, "python"
        each["environment"] = publishable(each["environment"])
    runs: dict[str, Run] = {}
    cells = _with_numbered_workers(run.cells)
    bare = dataclasses.replace(run, header=header, cells=cells, reads={}, modules={}, isolations={})
    for line in lines_of(bare):
        if line["kind"] == "artifact":
            line["data"] = _artifact(run.artifact(line["id"]), scrubber)
        elif line["kind"] == "controls" and "case" in line["controls"].get("launch", {}):
            launch = line["controls"]["launch"]
            line["controls"] = line["controls"] | {"launch": launch | {"case": []}}
            public_line = _json(line, scrubber)
            public_line["controls"]["launch"]["case"] = _lines(journal.launch_run(launch), scrubber)
            line = public_line
        else:
            line = _json(line, scrubber)
        journal.apply(runs, line)
    (public,) = runs.values()
    for found in public.workaround["found"] if public.workaround else ():
        found["folder"] = ""
    for isolation in run.isolations.values():
        journal.apply(runs, isolation_line(public, _isolation(isolation, scrubber)))
    return public


def _lines(inner: Run, scrubber: Scrubber) -> list[Json]:
    return [dict(line) for line in lines_of(_scrubbed(inner, scrubber))]


def _with_numbered_workers(cells: dict[Key, Record]) -> dict[Key, Record]:
    """Number the Dask workers, whose names are mostly addresses. That still shows what ran together."""
    names = dict.fromkeys(record.worker for record in cells.values() if record.worker)
    public: dict[str | None, str] = {name: f"worker {i}" for i, name in enumerate(names, 1)}
    return {
        key: dataclasses.replace(record, worker=public.get(record.worker), host=None)
        for key, record in cells.items()
    }


def _isolation(isolation: Isolation, scrubber: Scrubber) -> Isolation:
    public: Isolation = _json(_beside_the_run(isolation), scrubber)
    public["small"] = _lines(journal.small_run(isolation), scrubber)
    public["shrinking"]["original"] = map_text(isolation["shrinking"]["original"], scrubber.text)
    return public


def _json(value: Any, scrubber: Scrubber, field: str = "") -> Any:
    """Scrub a stored value. `field` is the key that it is under."""
    if isinstance(value, list | tuple):
        return [_json(item, scrubber, field) for item in value]
    if isinstance(value, dict) and field in (*_BY_AXIS, "parts", "bindings", "unknown"):
        return {scrubber.text(key): _json(item, scrubber) for key, item in value.items()}
    if isinstance(value, dict):
        public = {}
        for key, item in value.items():
            is_own = field != "metrics" and key.isidentifier()  # a case may name its own metrics
            name = scrubber.shapes(key) if is_own else scrubber.text(key)
            public[name] = _json(item, scrubber, field if field == "ir" else key)
        return public
    if not isinstance(value, str):
        return value
    if field == "source":
        return map_text(value, scrubber.text)
    return scrubber.shapes(value) if field in _OWN_WORDS else scrubber.text(value)


def _artifact(content: bytes, scrubber: Scrubber) -> str:
    try:
        content = spirv.map_strings(content, scrubber.text)
    except ValueError:
        content = scrubber.text(content.decode(errors="replace")).encode()
    return base64.b64encode(zlib.compress(content)).decode()


def save_scrubbed(run: Run, path: StrPath, *, again: bool = False) -> None:
    with contextlib.closing(journal.Store(path)) as file:
        if run.id in file.runs and not again:
            raise XnbError(f"{path} holds this sweep already. Name another file.")
        public = scrubbed(run)
        file.append(*lines_of(public))
    for before, after in zip(_with_inner_runs(run), _with_inner_runs(public)):
        if was_swept_here(before.header, before.tritons):
            note_swept_here(after.header, after.tritons)


def _with_inner_runs(run: Run) -> list[Run]:
    launches = [each["launch"] for each in run.controls.values() if "launch" in each]
    frozen = [journal.launch_run(each) for each in launches if "case" in each]
    return [run, *map(journal.small_run, run.isolations.values()), *frozen]
