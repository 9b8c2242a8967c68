"""Find user names, home directories, host names and tokens in text, and put marks in their place."""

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
        is_code = mark in ("USER@HOST", "REDACTED") and words and words <= self._code
        if is_code or _NOT_PRIVATE.fullmatch(private) or _PLACEHOLDER.search(private):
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
    for host in (socket.gethostname(), *hosts):
        marks |= dict.fromkeys((host, host.partition(".")[0]), "HOST")
    # In `TOKEN = "..."`, the string alone does not show what it is.
    marks |= {match["value"]: "REDACTED" for match in _QUOTED_SECRET.finditer(text)}
    return {
        word: mark
        for word, mark in marks.items()
        if len(word) > 2 and not (_NOT_PRIVATE.fullmatch(word) or _PLACEHOLDER.search(word))
    }
