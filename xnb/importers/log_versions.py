"""The versions that a report names."""

from __future__ import annotations

import re

from xnb.importers.log_prose import Clause
from xnb.model.vendors import NVIDIA

_NUMBER = r"\d{1,4}\.\d{1,6}(?:[\w.+~-]{0,60}\w)?"
_TRITON = r"(?:pytorch[-_])?triton(?:[-_](?:xpu|windows))?"
# As in collect_env, pip and conda lists, dpkg, capture-hw-details.sh and prose. The surest first.
_LABELS = {
    "triton": (r"(?:pytorch[-_])?triton[-_]xpu", _TRITON),
    "torch": (r"(?:py)?torch",),
    "driver": (
        "agama",
        r"(?:nvidia |gpu )?driver",
        r"intel[-_]opencl(?:-icd)?|libze-intel-gpu1|intel-level-zero-gpu|compute[- ]runtime",
    ),
    "igc": (r"(?:lib)?igc[12]?|intel-igc-core(?:-2)?",),
    "level_zero": (r"level[-_ ]zero|libze1",),
    "python": ("python",),
}
_BETWEEN = (
    r"(?::amd64)?(?:[ _]version|\.__version__)?(?: is)?[ \t:=|*`'\"]{1,60}v?"
    r"|-(?=\d[\w.+]{1,40}(?:-cp3|\.dist-info))"
)
_STATED = re.compile(
    rf"(?<![\w.-])([a-z][\w-]{{1,30}}?(?: zero| runtime)?)(?:{_BETWEEN})"
    rf"({_NUMBER}|(?<=agama_version=)\d{{3,5}}|(?<=agama )\d{{3,5}})",
    re.I,
)
_HAS_VERSION = re.compile(r"\.\d|gama|GAMA")
_PYTHON_FOLDER = re.compile(r"[/\\]python(3\.\d{1,2})[/\\]")
_PRODUCT_OR_VERSION = re.compile(
    rf"(?P<triton>{_TRITON})|(?<![\w.])v?(?P<version>[23]\.\d{{1,2}}(?:[\w.+]{{0,40}}\w)?)"
    r"|torch|python|driver|oneapi|cuda|rocm|ipex|vllm|flag(?:gems|tree)|igc|dle|llvm|numpy",
    re.I,
)


def versions(text: str, remarks: list[list[Clause]], vendor: str | None) -> dict[str, str]:
    """Those of the machine that fails. A version that is said to work is another machine's."""
    working = "\n".join(c.text for clauses in remarks for c in clauses if c.works)
    spared = set(_STATED.findall(working))
    lines = list(filter(_HAS_VERSION.search, text.split("\n")))
    if vendor not in (None, NVIDIA.name):  # collect_env lists every vendor's driver
        lines = [line for line in lines if "Nvidia driver" not in line]
    numbered = "\n".join(lines)
    stated = [pair for pair in dict.fromkeys(_STATED.findall(numbered)) if pair not in spared]
    found = {}
    for key, labels in _LABELS.items():
        for label in labels:
            values = [value for name, value in stated if re.fullmatch(label, name, re.I)]
            if key == "triton":
                values = [value for value in values if value[:2] in ("2.", "3.")]
            if values:
                found[key] = _fullest(values)
                break
    if "triton" not in found and len(failing := tritons_that(remarks, work=False)) == 1:
        found["triton"] = failing[0]
    if "python" not in found and len(folders := set(_PYTHON_FOLDER.findall(text))) == 1:
        found["python"] = folders.pop()
    return {key: value.removesuffix(".x") for key, value in found.items()}


def tritons_that(remarks: list[list[Clause]], *, work: bool) -> list[str]:
    """A bare number belongs to the product that its line named last."""
    found = []
    for clauses in remarks:
        of_triton = False
        for clause in clauses:
            for word in _PRODUCT_OR_VERSION.finditer(clause.text):
                if not word["version"]:
                    of_triton = bool(word["triton"])
                elif of_triton and clause.works is work:
                    found.append(word["version"].removesuffix(".x"))
    return list(dict.fromkeys(found))


def _fullest(values: list[str]) -> str:
    """The first with the most parts: "3.5.0+git1b04" says more than "3.5"."""
    return max(values, key=lambda value: (min(value.count("."), 2), "+" in value))
