"""Find the machine and the versions that a report names."""

from __future__ import annotations

import re

from xnb.importers.logs.prose import Remarks, clauses_that
from xnb.model.vendors import INTEL, KUNLUNXIN, NVIDIA
from xnb.targets.catalog import KINDS

_OTHER = "other"  # a vendor that xnb does not support

_BACKENDS = (
    "amd|ascend|mthreads|musa|metax|iluvatar|cambricon|mlu|hcu|hygon|enflame|tsingmicro|sunrise"
    "|aipu|spacemit|thead"
)
# What a vendor's own software prints. Kunlunxin's and others' pose as CUDA, so NVIDIA comes last.
_PRINTED = {
    INTEL.name: r"backends[/\\]intel[/\\]|third_party[/\\]intel[/\\]|_RESULT_ERROR_|Error \[ZE\]"
    r"|TritonIntel|Intel loadBinary|IntelGPUError|L0 build module|IGC: |ocloc|PTSS|ttig\."
    r"|triton_intel_gpu|XPUOptions\(num_warps|DeviceProperties\(type='xpu'|'device_type': 'xpu'"
    r"|software\.intel\.com|Native API failed|libsycl|libigc|make_spv"
    r"|abnormal program termination",
    KUNLUNXIN.name: r"make_ttxir|uni_sram|triton_xpu\.[a-z_]{2,40}['\" ]|TritonXPU[A-Z]|_kunlunxin"
    r"|XMLIR|xmlir|elfconv|KL_XID|backends[/\\]xpu[/\\]",
    _OTHER: rf"backends?[/\\]_?(?:{_BACKENDS})[/\\]|Error \[(?:HIP|MUSA|MACA)\]|torch_(?:npu|musa|mlu)"
    r"|DeviceProperties\(type='hip'|TritonAMDGPU",
    NVIDIA.name: r"backends[/\\]nvidia[/\\]|Error \[CUDA\]|ptxas[ `]|TritonNvidiaGPU"
    r"|DeviceProperties\(type='cuda'|'device_type': 'cuda'",
}
_SAID = {
    KUNLUNXIN.name: r"[Kk]un[Ll]un|KUNLUN|昆仑芯",
    _OTHER: r"[Aa]scend\b|[Mm][Tt]hreads|[Mm]eta[Xx]\b|[Ii]luvatar|[Cc]ambricon|[Hh]ygon|MI[23]\d\dX?\b"
    r"|昇腾|摩尔|沐曦|天数|寒武纪|海光",
    INTEL.name: r"torch\.xpu\.|['\"]xpu(?::\d)?['\"]|\dxpu\b|\+xpu|triton[-_]xpu|torch-xpu-ops"
    r"|XPU available: True|XPU out of memory|_xpu\.py|intel-xpu-backend|Intel (?:XPU|GPU|Arc)\b(?! (?:driver|models))",
}
_ASKS_FOR_CUDA = re.compile(r"""['"]cuda(?::\d)?['"]|\.cuda\(\)""")
_ARC = r"Arc(?:\(TM\)|™)? (?:Pro )?"
_GPUS = {
    "intel-pvc": r"(?:Data Center )?GPU Max(?: 1[0-9]{3}C?)?|(?:Max|MAX|PVC) ?1(?:100|350|550)C?"
    r"|PVC|pvc|Ponte Vecchio",
    "intel-bmg": rf"{_ARC}B[5-7]\d0?|[Bb]5[78]0|B[567]0|BMG|bmg|Battlemage",
    "intel-dg2": rf"{_ARC}A\d{{2,3}}M?|[Aa](?:770|750|580|380|310)M?|DG2|dg2|Flex 1[47]0|Alchemist",
    "intel-lnl": rf"{_ARC}1[34]0V|LNL|lnl|Lunar ?Lake",
    "intel-arl": rf"{_ARC}1[34]0T|ARL-?H|arl-h|Arrow ?Lake[ -]H",
    "intel-mtl": r"MTL|mtl|Meteor ?Lake",
    "intel-ptl": rf"{_ARC}B3[79]0|PTL|ptl|Panther ?Lake",
    "cuda-sm75": r"Tesla T4|RTX ?20[678]0",
    "cuda-sm80": r"A[18]00",
    "cuda-sm86": r"A10G|(?:NVIDIA) A[14]0|RTX ?30[5-9]0|RTX A[456]000",
    "cuda-sm89": r"L40S?|NVIDIA L(?:4|20)|RTX ?40[5-9]0|RTX [456]000 Ada",
    "cuda-sm90": r"G?H[128]00|H20",
    "cuda-sm100": r"G?B200",
    "cuda-sm103": r"G?B300",
    "cuda-sm120": r"RTX ?50[5-9]0|RTX PRO 6000",
    "cuda-sm70": r"V100",
    KUNLUNXIN.name: r"P800|R[23]00",
}
_GPU = re.compile(
    r"(?=[A-Z]|[ab]\d|pvc|bmg|dg2|[lmp][nt]l|arl)"  # only for speed
    rf"(?<![\w/\\=%#])(?:{'|'.join(f'({names})' for names in _GPUS.values())})(?![\w/\\=(]|\.\w)"
)
_GPU_LINE = re.compile(
    r"(?:GPU_DEVICE=|\* Intel|GPU \d: |'name': '|Properties\(name='|(?:GPU|Platform|Device|Hardware)\W{0,2}: )"
    r"[^\n']{1,100}"
)
_CAPABILITY = re.compile(r"(?:\bcc=|'cc': |\"cuda:|--gpu-name[= ]sm_)(\d{2,3})a?\b")
_OS_LINE = re.compile(r"OS\W{0,2} {0,30}(?:: {1,30}|=)((?:Microsoft )?[A-Za-z][^\n(|]{2,60})")
_WINDOWS = re.compile(r"File \"[A-Za-z]:\\|Windows fatal exception")
_LINUX = re.compile(r"/lib/python3\.\d{1,2}/[a-z]{4}-packages/")


def machine(text: str, remarks: Remarks) -> tuple[str | None, str | None, str | None]:
    """Return the vendor, the GPU and its target. A GPU that is said to work is another machine's."""
    gpus = _gpus(text, clauses_that(remarks, work=True))
    vendor = printed_by(text) or _told(text, {_vendor_of(kind) for _, kind in gpus})
    gpus = [gpu for gpu in gpus if _vendor_of(gpu[1]) == vendor]
    gpu, kind = gpus[0] if len({kind for _, kind in gpus}) == 1 else (None, None)
    capability = _only(set(_CAPABILITY.findall(text))) if vendor == NVIDIA.name else None
    if capability and kind != f"cuda-sm{capability}":
        gpu, kind = None, f"cuda-sm{capability}"
    return vendor, gpu, kind if KINDS.get(kind or "", "live") != "live" else None


def operating_system(text: str) -> str | None:
    for found in _OS_LINE.finditer(text):
        if not text[found.start() - 1 : found.start()].isalnum():
            return found[1].strip()
    signs = {"Windows": _WINDOWS, "Linux": _LINUX}
    return _only({name for name, sign in signs.items() if sign.search(text)})


def printed_by(text: str) -> str | None:
    return next((name for name, words in _PRINTED.items() if re.search(words, text)), None)


def _told(text: str, of_gpus: set[str]) -> str | None:
    """Guess the vendor from prose. Another vendor's report may name NVIDIA's GPUs, to compare."""
    others = of_gpus - {NVIDIA.name}
    said = next((name for name, words in _SAID.items() if re.search(words, text)), None)
    if not (said or of_gpus) and _ASKS_FOR_CUDA.search(text):
        return NVIDIA.name
    return said if said and others <= {said} else _only(of_gpus)


def _gpus(text: str, working: list[str]) -> list[tuple[str, str]]:
    """Return each GPU with its key in the table: from lines that state the GPU, or else from any."""
    kinds = list(_GPUS)

    def named(part: str) -> list[tuple[str, str]]:
        return [(found[0], kinds[(found.lastindex or 1) - 1]) for found in _GPU.finditer(part)]

    spared = {kind for _, kind in named("\n".join(working))}
    stated = named("\n".join(_GPU_LINE.findall(text)))
    return stated or [gpu for gpu in named(text) if gpu[1] not in spared]


def _vendor_of(kind: str) -> str:
    return {"intel": INTEL.name, "cuda": NVIDIA.name}.get(kind.partition("-")[0], kind)


def _only(values: set[str]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None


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


def versions(text: str, remarks: Remarks, vendor: str | None) -> dict[str, str]:
    """Return the versions of the failing machine. One that is said to work is another machine's."""
    spared = set(_STATED.findall("\n".join(clauses_that(remarks, work=True))))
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


def those_that(remarks: Remarks, *, work: bool, product: str = "triton") -> list[str]:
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


def fails_on_newest(remarks: Remarks) -> bool:
    return any(map(_NEWEST.search, clauses_that(remarks, work=False)))


def _names_a_product(line: str) -> bool:
    return any(not word["version"] for word in _PRODUCT_OR_VERSION.finditer(line))


def _fullest(values: list[str]) -> str:
    """Return the first version with the most parts: "3.5.0+git1b04" says more than "3.5"."""
    return max(values, key=lambda value: (min(value.count("."), 2), "+" in value))
