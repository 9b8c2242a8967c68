"""How a target's processes are started: which Python, and in what environment."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from xnb.engine.pool import kernel_cache
from xnb.files import cache_dir
from xnb.model.jobs import FOR_PROGRAMS
from xnb.stamps import fingerprint
from xnb.targets.python import boot_command, inherited_environment
from xnb.targets.target import Target
from xnb.version import __version__


@dataclass(frozen=True)
class Recipe:
    """All that can matter to importing torch and Triton. Equal recipes share their imports."""

    python: str
    overlay: str | None
    env: frozenset[tuple[str, str]]
    toolchain: tuple[str | None, ...]
    forks: bool
    for_device: bool
    is_default: bool  # with no switches and no choice of device, as every call starts


def recipe_for(
    target: Target, switches: dict[str, str], selector: dict[str, str], for_programs: bool
) -> Recipe:
    # Threads do not survive a fork. A worker gives torch its share of the cores later.
    env = {"OMP_NUM_THREADS": "1"} | environment(target, switches) | selector
    env |= {FOR_PROGRAMS: "1"} if for_programs else {}
    env.pop("TRITON_CACHE_DIR", None)  # Triton reads it at each use, so it is sent with the case
    vendor = target.abilities.vendor if target.abilities.on_device else None
    can_fork = sys.platform == "linux" and "XNB_NO_FORK" not in os.environ
    survey = target.survey
    return Recipe(
        python=target.python,
        overlay=target.overlay,
        env=frozenset(env.items()),
        toolchain=(survey.stamp, survey.torch_folder, survey.triton_folder),
        forks=can_fork and (vendor is None or vendor.survives_fork),
        for_device=target.abilities.on_device,
        is_default=not (switches or selector),
    )


def environment(target: Target, switches: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables of a process that compiles for the target."""
    # Triton's cache does not know of vendors' switches or of injected faults.
    fault = (target.inject, __version__) if target.inject else None
    kernels = kernel_cache.folder(fingerprint(target.survey.stamp, dict(switches), fault))
    env = inherited_environment() | {"TRITON_CACHE_DIR": str(kernels), "PYTHONIOENCODING": "utf-8"}
    if target.survey.lacks_bytecode:  # or every start would compile torch's source again
        env["PYTHONPYCACHEPREFIX"] = str(cache_dir() / "bytecode")
        env.pop("PYTHONDONTWRITEBYTECODE", None)
    if target.triton:  # for the Pythons that a case or repro.py starts
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [target.overlay, env.get("PYTHONPATH")]))
        env["TRITON_BACKENDS_IN_TREE"] = "1"  # and not those that the user's own Triton registered
    env |= switches
    env["TRITON_INTERPRET"] = "0" if target.abilities.compiles else "1"
    # An empty switch means that the variable is unset.
    return {name: value for name, value in env.items() if value or name not in switches}


def script_command(target: Target) -> list[str]:
    """Return the start of a command that runs a script with the target under its Triton."""
    return [*boot_command(target.python, "script", target.overlay), json.dumps(vars(target.setup))]
