"""The environment variables that steer a compiler, and which of them may be published.

The names are those of Triton's knobs.py and GetEnv.hpp, with Intel's and FlagTree's additions.
Other software shares their prefixes: TRITON_SERVER_URL is for NVIDIA's inference server.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from xnb.model.vendors import SWITCH_PREFIXES
from xnb.stamps import fingerprint

_NEVER = re.compile(r"TRITON_(CACHE_DIR|HOME|INTERPRET)|.*(TOKEN|KEY|SECRET|PASSWORD)")
# Published with any value.
_KNOWN = re.compile(
    r"TRITON_(F32_DEFAULT|OVERRIDE_ARCH|LLVM_DEBUG_ONLY|MOCK_PTX_VERSION|INSTRUMENTATION_MODE"
    r"|INTEL_RAISE_BLOCK_POINTER|(PTXAS|LIBDEVICE|XPU_CLANG)_PATH|(DUMP|OVERRIDE)_DIR)"
    r"|DISABLE_LLVM_OPT|PTXAS_OPTIONS|MLIR_(ENABLE_DUMP|ENABLE_DIAGNOSTICS|DUMP_PATH)"
    r"|LLVM_PASS_PLUGIN_PATH|IGC_(ExtraOCLOptions|VISAOptions|DumpToCustomDir)"
    r"|SYCL_(PROGRAM_COMPILE_OPTIONS|DEVICE_FILTER)|CL_CONFIG_CPU_(TARGET_ARCH|FORCE_\w+_SIZE)"
)
# These grow with each release. They are published with a value such as 1 or off, and no other.
_KNOWN_FAMILIES = re.compile(
    r"TRITON_(DEBUG|ALWAYS_COMPILE|DEFAULT_FP_FUSION|ALLOW_NON_CONSTEXPR_GLOBALS|STORE_BINARY_ONLY"
    r"|FRONT_END_DEBUGGING|(PRINT|CACHE)_AUTOTUNING|KERNEL_(DUMP|OVERRIDE)"
    r"|(ENABLE|DISABLE|FORCE|PREFER|DUMP|INTEL|XPU|SDNN|HIP)_\w+)|TRITON(XPU|GEN)_\w+"
    r"|(MLIR|LLVM|LLVM_IR)_(ENABLE|DISABLE|EXTRACT)_\w+|(ALLOW_LHS|FLAGTREE|XMLIR)_\w+"
    r"|DISABLE_(MMA_V\d|PTXAS_OPT|FAST_REDUCTION)"
    r"|(IGC|NEO)_\w*[a-z]\w*|NEOReadDebugKeys|SYCL_(CACHE|PI|UR)_\w+|CL_CONFIG_(CPU|USE)_\w+"
)
_IDLE = re.compile(r"_(PATH|DIR)$|DUMP|Dump|PRINT|DIAGNOSTICS|DEBUG_ONLY|ALWAYS|CACHE|FILTER")
_PLAIN_VALUE = re.compile(r"-?\d{0,12}|0x[0-9a-f]{1,8}|on|off|true|false|yes|no", re.IGNORECASE)


def may_be_switch(name: str) -> bool:
    """Return whether a variable may steer a compiler, and so is part of a sweep's identity."""
    return name.startswith(SWITCH_PREFIXES) and not _NEVER.match(name)


def _is_known(name: str, value: str) -> bool:
    in_family = _KNOWN_FAMILIES.fullmatch(name) and _PLAIN_VALUE.fullmatch(value)
    return may_be_switch(name) and bool(_KNOWN.fullmatch(name) or in_family)


def steers_compiler(name: str, value: str) -> bool:
    """Return whether it is a known switch that names no file, and does more than print."""
    return _is_known(name, value) and not _IDLE.search(name)


def switches_in(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """Parse the entry `switches`, which reads `A=1 B=-x -y`. A join puts ` / ` between several."""
    settings = re.split(r" (?:/ )?(?=[A-Za-z_]\w*=)", environment.get("switches", ""))
    return [(name, value) for name, _, value in (s.partition("=") for s in settings) if name]


def publishable(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment with only the known switches. Older results files hold others too."""
    switches = switches_in(environment)
    known = [switch for switch in switches if _is_known(*switch)]
    if known == switches:
        return dict(environment)
    facts = {**environment, "switches": " ".join(map("=".join, known))}
    others = [each for each in switches if each not in known and may_be_switch(each[0])]
    if others:  # enough to tell two sweeps apart, and too little to guess a value from
        facts["other_switches"] = f"{len(others)} not shown, checksum {fingerprint(others)[:4]}"
    return {name: value for name, value in facts.items() if value}
