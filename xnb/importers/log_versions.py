"""The versions that a report names."""

from __future__ import annotations

import re

from xnb.importers.log_prose import ProseClause
from xnb.model.vendors import NVIDIA

_MAX_PROSE = 1000  # lines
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
_KUNLUNXINS_DRIVER = re.compile(r"(?:xre|XRE)[ -]?\d[\d.]{1,20}\d")
_PYTHON_FOLDER = re.compile(r"[/\\]python(3\.\d{1,2})[/\\]")
_PRODUCT_OR_VERSION = re.compile(
    rf"(?P<triton>{_TRITON})|(?<![\w.])v?(?P<version>[23]\.\d{{1,2}}(?:[\w.+]{{0,40}}\w)?)"
    r"|torch|python|driver|oneapi|cuda|rocm|ipex|vllm|flag(?:gems|tree)|igc|dle|llvm|numpy",
    re.I,
)
_BARE = re.compile(
    r"\b(?:in|on|with|since|from|to|the|version|release) `?v?(3\.\d(?:\.[0-2x])?)(?!\.?\w| ?(?:times|[%x]))",
    re.I,
)
_NEWEST = re.compile(
    r"\b(?:(?:on|with|in|from|latest|current|today's) `?(?:main|master|HEAD|trunk)\b|(?:main|master)`? "
    r"(?:branch|also|still|fails)|(?:latest|newest|nightly) (?:triton|release|wheel|build))",
    re.I,
)


def versions(text: str, remarks: list[list[ProseClause]], vendor: str | None) -> dict[str, str]:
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
    if "triton" not in found and len(failing := those_that(remarks, work=False)) == 1:
        found["triton"] = failing[0]
    if "triton" not in found:
        alone = (line for line in lines[:_MAX_PROSE] if not _names_a_product(line))
        bare = {each for line in alone for each in _BARE.findall(line) if each.count(".") == 2}
        if len(bare := bare - {*those_that(remarks, work=True)}) == 1:
            found["triton"] = bare.pop()
    if "driver" not in found and (runtime := _KUNLUNXINS_DRIVER.search(numbered)):
        found["driver"] = runtime[0]
    if "python" not in found and len(folders := set(_PYTHON_FOLDER.findall(text))) == 1:
        found["python"] = folders.pop()
    return {key: value.removesuffix(".x") for key, value in found.items()}


def those_that(
    remarks: list[list[ProseClause]], *, work: bool, product: str = "triton"
) -> list[str]:
    """Return the versions that are said to work, or to fail.

    A number belongs to the product that its line named last. With none, one like 3.4 is Triton's.
    """
    found = []
    for clauses in remarks:
        named = None
        for clause in clauses:
            for word in _PRODUCT_OR_VERSION.finditer(clause.text):
                if not word["version"]:
                    named = "triton" if word["triton"] else word[0].lower()
                elif clause.works is work:
                    is_bare = not named and _BARE.search(clause.text, 0, word.end() + 1)
                    if (named or ("triton" if is_bare else None)) == product:
                        found.append(word["version"].removesuffix(".x"))
    return list(dict.fromkeys(found))


def fails_on_newest(remarks: list[list[ProseClause]]) -> bool:
    failing = (clause.text for clauses in remarks for clause in clauses if clause.works is False)
    return any(map(_NEWEST.search, failing))


def _names_a_product(line: str) -> bool:
    return any(not word["version"] for word in _PRODUCT_OR_VERSION.finditer(line))


def _fullest(values: list[str]) -> str:
    """The first with the most parts: "3.5.0+git1b04" says more than "3.5"."""
    return max(values, key=lambda value: (min(value.count("."), 2), "+" in value))
