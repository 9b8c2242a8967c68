"""The exceptions that xnb raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class XnbError(ValueError):
    """Something the user can put right. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: xnb's own frames would bury the message.
        return [f"XnbError: {self}"]


class ClusterError(XnbError):
    """The cluster has a problem. This says nothing of a case or a target."""


class UnknownAxis(XnbError):
    """The code has nothing of the name that an axis was given."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, or "" when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def require(what: str, name: object, known: Iterable[str]) -> None:
    """Refuse a name that is not among the known ones, and offer those."""
    known = list(known)
    if name not in known:
        nearest = suggest(str(name), known)
        raise XnbError(f"There is no {what} {name!r}.{nearest} There are: {', '.join(known)}.")
