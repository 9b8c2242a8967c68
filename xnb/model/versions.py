"""Triton's versions as values: of `triton=`, and of the axis of that name."""

from __future__ import annotations

import re
from collections.abc import Iterable

from xnb.model.errors import XnbError

TRITON_AXIS = "triton"
LATEST = "latest"
WHEEL_MARK = "wheel"  # a wheel goes by its version and its hash: 3.6.0+wheel.1a2b3c4d
_VERSION = re.compile(r"(\d+\.\d+\.\d+)(?:(a|b|rc)(\d+))?(?:\.post(\d+))?(?:\+([a-z0-9.]+))?")


def is_version(value: object) -> bool:
    """Return whether the value names one release, as every stored version does."""
    return isinstance(value, str) and len(value) < 100 and bool(_VERSION.fullmatch(value))


def clean_versions(given: object) -> list[str]:
    """Return the versions that a user asks for. A string may hold several, with commas."""
    if isinstance(given, str) and "," in given:
        given = [word for word in given.strip().strip("[]()").split(",") if word.strip()]
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [_clean_version(value) for value in values]


def _clean_version(value: object) -> str:
    text = str(value).strip().strip("[]'\"")
    if isinstance(value, float) and text.endswith(".1"):
        raise XnbError(
            f'The number {text} may be Triton {text} or {text}0. Write "{text}.0" or "{text}0.0".'
        )
    if text.endswith(".whl"):
        return text
    text = text.lower().removeprefix("v")
    if not (text == LATEST or is_version(text) or re.fullmatch(r"\d+\.\d+", text)):
        raise XnbError(
            f"triton takes a version such as 3.6.0 or 3.6, {LATEST}, or the path of a .whl file, "
            f"and not {value!r}."
        )
    return text


def is_from_wheel(version: str) -> bool:
    return WHEEL_MARK in version.partition("+")[2].split(".")


def version_key(version: object) -> tuple[tuple[int, ...], str, int, int, str]:
    """Return a key that sorts 3.3.0b1, 3.3.0, 3.9.0, 3.10.0. Workers may lack `packaging`."""
    match = _VERSION.fullmatch(str(version))
    if not match:
        return ((), "", 0, 0, "")
    numbers, stage, number, post, local = match.groups()
    release = tuple(int(part) for part in numbers.split("."))
    return (release, stage or "released", int(number or 0), int(post or 0), local or "")
