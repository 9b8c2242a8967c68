"""Find names of users and hosts, addresses, private folders and tokens in text, and put marks in their place."""

from __future__ import annotations

import contextlib
import functools
import getpass
import re
import socket
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from xnb.export.python_text import identifiers_in, strings_in
from xnb.model.files import PACKAGE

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
    """Equal strings stay equal. Those of the source, and the `distinct` ones, also stay unequal."""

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
            (re.compile(rf"{home}\b"), "~"),
            (_HOME, "~"),
            (_FOLDERS, "/PATH"),
            (_IP, "IP"),
            (_SECRETS, "REDACTED"),
            (_QUOTED_SECRET, "REDACTED"),
            (_BARE_SECRET, "REDACTED"),
            (_ADDRESS, "USER@HOST"),
        ]
        compared = list(
            dict.fromkeys([*distinct, *(s for each in sources for s in strings_in(each))])
        )
        # A first pass finds which marks stand for several things. Those get numbers.
        self._numbered: dict[str, str] = {}
        self._hidden: dict[str, dict[str, None]] = defaultdict(dict)
        for each in compared:
            self._scrub(each)
        for mark, hidden in self._hidden.items():
            for number, private in enumerate(hidden if len(hidden) > 1 else (), 1):
                self._numbered[private] = f"{mark}{number:0{len(str(len(hidden)))}}"
        self._public = self._kept_apart(compared)
        self.text = functools.cache(self._text)  # most strings recur in every record
        self.shapes = functools.cache(self._shapes)

    def _kept_apart(self, strings: list[str]) -> dict[str, str]:
        """A mark can still equal what the user wrote, as `~/x` does. Then a suffix parts them."""
        public = {each: self._scrub(each) for each in strings}
        taken = {each for each in strings if public[each] == each}
        for each in strings:
            if public[each] != each:
                while public[each] in taken:
                    public[each] += "_"
                taken.add(public[each])
        return public

    def _text(self, text: str) -> str:
        return self._public[text] if text in self._public else self._scrub(text)

    def _scrub(self, text: str) -> str:
        return self._words.sub(self._hide_word, self._shapes(text))

    def _shapes(self, text: str) -> str:
        """Less paths, tokens and addresses only, for where a bare word is one of xnb's own."""
        for pattern, mark in self._patterns:
            text = pattern.sub(functools.partial(self._hide_match, mark), text)
        return text

    def _hide_match(self, mark: str, match: re.Match[str]) -> str:
        private = match.groupdict().get("value") or match[0]
        # `lhs@rhs.mT` has the shape of an address, and a traceback may quote it.
        words = set(re.findall(r"\b[A-Za-z_]\w*", private))
        is_code = mark in ("USER@HOST", "REDACTED", "/PATH") and words and words <= self._code
        before = match.string[max(0, match.start() - 60) : match.start()]
        is_version = mark == "IP" and _BEFORE_A_VERSION.search(before)
        if is_code or is_version or _NOT_PRIVATE.fullmatch(private) or _PLACEHOLDER.search(private):
            return match[0]
        return match[0].removesuffix(private) + self._hide(private, mark)

    def _hide_word(self, match: re.Match[str]) -> str:
        """It may be a part of an identifier, as `zelda` is of `zelda_kernel`."""
        before = re.split(r"\W", match.string[max(0, match.start() - 200) : match.start()])[-1]
        after = re.split(r"\W", match.string[match.end() : match.end() + 200], maxsplit=1)[0]
        if before + match[0] + after in self._code:
            return match[0]
        return self._hide(match[0], self._marks[match[0]])

    def _hide(self, private: str, mark: str) -> str:
        self._hidden[mark][private] = None
        return self._numbered.get(private, mark)


def _private_words(text: str, hosts: Iterable[str]) -> dict[str, str]:
    """Each with its mark."""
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
