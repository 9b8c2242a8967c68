"""The values of --axis."""

from __future__ import annotations

from collections.abc import Iterable

from xnb.model.errors import XnbError


def parse_axes(words: Iterable[str]) -> dict[str, str]:
    axes = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise XnbError(f"Write --axis as NAME=V1,V2, not {word!r}.")
        if name.strip() in axes:
            raise XnbError(f"--axis {name} is given twice. Put its values in one, with commas.")
        axes[name.strip()] = values
    return axes
