"""The little that xnb reads from the text of TTIR and TTGIR."""

from __future__ import annotations

import re

# Two patterns that each start with plain text are several times faster than one with both.
_LOCATION = re.compile(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_LOCATION_ALIAS = re.compile(r"#loc(?<![^\n]#loc)\d* = .*\n?")


def without_locations(ir: str) -> str:
    return _LOCATION.sub("", _LOCATION_ALIAS.sub("", ir))


def module_number(ir: str, name: str) -> int | None:
    """An attribute of the module, such as num-warps. Its dialect was renamed in Triton 3.3."""
    found = re.search(rf'"(?:ttg|triton_gpu)\.{name}" = (\d{{1,9}})', ir)
    return int(found[1]) if found else None


def cuda_arch(ir: str) -> int | None:
    found = re.search(r'\.target"? = "cuda:(\d{1,4})"', ir)
    return int(found[1]) if found else None
