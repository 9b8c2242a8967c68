"""The ways that this Triton gives its user to turn a part of the compiler off."""

from __future__ import annotations

import functools
import mmap
import os
import re
from pathlib import Path
from typing import Any

import triton
from triton._C import libtriton

from xnb.model.abilities import abilities_of
from xnb.model.jobs import Setting, Setup
from xnb.worker.survey import read_if_there

IGC_OPTIONS = "IGC_ExtraOCLOptions"  # IGC itself reads it
_LLVM = "DISABLE_LLVM_OPT"
# How a back end reads a variable: up to Triton 3.3 by its name, and then through a knob.
_VARIABLE = re.compile(r"""(?:getenv|environ\.get)\(\s*["'](\w*(?:DISABLE|CLOSE)_\w+)""")
_KNOB = re.compile(r"\bknobs\.(\w+)\.(disable_\w+)")


def settings_of(setup: Setup, options: Any) -> list[Setting]:
    """List the settings for a kernel with these options, less those that are off already."""
    abilities = abilities_of(setup.name, setup.kind)
    vendor = abilities.vendor
    if vendor is None:
        return []
    variables = _variables(vendor.triton_backend)
    settings = [
        Setting(kind="switch", name=name, value="1")
        for name in variables
        if os.environ.get(name, "").lower() not in ("1", "true", "on")
        and (abilities.builds_for_gpu or name != vendor.optimiser_switch)
    ]
    # Intel's Triton has had its switch since 3.4. A real driver's cache may not heed this one.
    lacks_switch = setup.kind == "intel-gpu" and vendor.optimiser_switch not in variables
    if lacks_switch and not {IGC_OPTIONS, vendor.optimiser_switch} & os.environ.keys():
        settings.append(Setting(kind="switch", name=IGC_OPTIONS, value="-cl-opt-disable"))
    settings += [Setting(kind="switch", name=names, value="1") for names in vendor.curing_switches]
    settings += [
        Setting(kind="switch", name=name, value=value)
        for name in filter(_is_read_natively, vendor.native_switches)
        for value in "01"  # the default differs between releases, and that one has no effect
    ]
    return settings + [
        Setting(kind="option", name=name, value=True)
        for name, value in vars(options).items()
        if name.lower().startswith(vendor.curing_options) and not value
    ]


@functools.cache
def _variables(backend: str) -> list[str]:
    source = read_if_there(Path(triton.__file__).parent / "backends" / backend / "compiler.py")
    source = re.sub(r"(?m)^\s*#.*", "", source)
    names = _VARIABLE.findall(source)
    for group, name in _KNOB.findall(source):
        knobs = getattr(triton.knobs, group)
        if not getattr(knobs, name):
            names.append(knobs.knob_descriptors[name].key)
    return list(dict.fromkeys([*names, *filter(_is_read_natively, [_LLVM])]))


@functools.cache
def _is_read_natively(name: str) -> bool:
    with (
        open(libtriton.__file__, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        return library.find(f"{name}\0".encode()) >= 0
