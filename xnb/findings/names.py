"""Several names in a sentence."""

from __future__ import annotations

from xnb.findings.markdown import code

MAX_NAMES = 8


def listed(names: list[str]) -> str:
    shown = [code(name, 120) for name in names[:MAX_NAMES]]
    shown += [f"{len(names) - MAX_NAMES} more"] if len(names) > MAX_NAMES else []
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
