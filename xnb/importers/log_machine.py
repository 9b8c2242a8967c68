"""Whose GPU a log comes from, which one, and under which operating system."""

from __future__ import annotations

import re

from xnb.model.vendors import INTEL, KUNLUNXIN, NVIDIA
from xnb.targets.catalog import KINDS

OTHER = "other"  # a vendor that xnb does not support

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
    OTHER: rf"backends?[/\\]_?(?:{_BACKENDS})[/\\]|Error \[(?:HIP|MUSA|MACA)\]|torch_(?:npu|musa|mlu)"
    r"|DeviceProperties\(type='hip'|TritonAMDGPU",
    NVIDIA.name: r"backends[/\\]nvidia[/\\]|Error \[CUDA\]|ptxas[ `]|TritonNvidiaGPU"
    r"|DeviceProperties\(type='cuda'|'device_type': 'cuda'",
}
_SAID = {
    KUNLUNXIN.name: r"[Kk]un[Ll]un|KUNLUN|昆仑芯",
    OTHER: r"[Aa]scend\b|[Mm][Tt]hreads|[Mm]eta[Xx]\b|[Ii]luvatar|[Cc]ambricon|[Hh]ygon|MI[23]\d\dX?\b"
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


def machine(text: str, working: list[str]) -> tuple[str | None, str | None, str | None]:
    """The vendor, the GPU and its target. `working` has what the text says about other machines."""
    gpus = _gpus(text, working)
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
    """A report from any other vendor may name NVIDIA's GPUs, to compare."""
    others = of_gpus - {NVIDIA.name}
    said = next((name for name, words in _SAID.items() if re.search(words, text)), None)
    if not (said or of_gpus) and _ASKS_FOR_CUDA.search(text):
        return NVIDIA.name
    return said if said and others <= {said} else _only(of_gpus)


def _gpus(text: str, working: list[str]) -> list[tuple[str, str]]:
    """Each name with its key in the table: of the lines that state the GPU, or else of any."""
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
