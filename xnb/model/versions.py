"""Triton's versions as values: of `triton=`, and of the axis of that name."""

from __future__ import annotations

import re

TRITON_AXIS = "triton"
LATEST = "latest"
WHEEL_MARK = "wheel"  # a wheel goes by its version and its hash: 3.6.0+wheel.1a2b3c4d
_VERSION = re.compile(r"(\d+(?:\.\d+){1,3})(?:(a|b|rc)(\d+))?(?:\.post(\d+))?(?:\+([a-z0-9.]+))?")


def is_version(value: object) -> bool:
    return isinstance(value, str) and len(value) < 100 and bool(_VERSION.fullmatch(value))


def is_from_wheel(version: str) -> bool:
    return WHEEL_MARK in version.partition("+")[2].split(".")


def version_key(version: object) -> tuple[object, ...]:
    """For sorting: 3.3.0b1, 3.3.0, 3.9.0, 3.10.0. Workers import this, so it uses no library."""
    match = _VERSION.fullmatch(str(version))
    if not match:
        return ((),)
    numbers, stage, number, post, local = match.groups()
    release = tuple(int(part) for part in numbers.split("."))
    return (release, stage or "released", int(number or 0), int(post or 0), local or "")
