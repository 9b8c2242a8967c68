"""From the axes that were given, and the case's defaults, to the grids to measure."""

from __future__ import annotations

from collections.abc import Sequence

from xnb.model.abilities import Abilities
from xnb.model.axes import ENV_PREFIX, Axes, check_size, ordered
from xnb.model.errors import UnknownAxis, XnbError, suggest
from xnb.model.faults import ProbeFacts
from xnb.model.header import CaseHeader
from xnb.model.versions import TRITON_AXIS


def plans_for(case: CaseHeader, given: Axes, target: str, grids: Sequence[Axes] = ()) -> list[Axes]:
    """One grid, or one for each of autotune's configurations and of a probe's `grids`."""
    plans: list[Axes] = []
    for config in case.get("tuned_configs", [{}]):
        for part in grids or [{}]:
            _check_names(case, part | given, target)
            plan = {name: [value] for name, value in config.items()} | case["space"] | part | given
            if plan not in plans:
                plans.append(plan)
    odd = {name for plan in plans for name in plan.keys() ^ plans[0].keys()}
    if grids and odd:
        raise XnbError(f"Only some grids of {case['name']} have {min(odd)}. Give it in each.")
    size = [] if "compile_only" in case or "program" in case else ["n"]
    for name in (*size, *case["required"]):
        if name not in plans[0]:
            where = "SIZES" if name == "n" else "SPACE"
            raise XnbError(
                f"The case {case['name']} needs values for {name}. Add them to its {where}, "
                "or give them as an axis."
            )
    check_size(plans[0], len(plans))
    return plans


def for_vendor(
    plans: list[Axes], given: Axes, abilities: Abilities, probe: ProbeFacts
) -> list[Axes]:
    """Fit a probe's grids to the target. What the call itself names stays."""
    option, values = abilities.main_option
    vendor = abilities.vendor.name if abilities.vendor and abilities.on_device else ""
    unsafe = {form for form, known_on in probe.get("risky", {}).items() if vendor in known_on}
    fitted = []
    for plan in map(dict, plans):
        if option not in plan and "num_warps" in plan.keys() - given.keys():
            plan[option] = [*values]
        if option != "num_warps" and "num_warps" not in given:
            plan.pop("num_warps", None)
        if "form" in plan:
            plan["form"] = [form for form in plan["form"] if form not in unsafe]
        if all(plan.values()) and plan not in fitted:
            fitted.append(plan)
    return fitted


def axes_of(plans: list[Axes]) -> Axes:
    return {name: ordered(value for plan in plans for value in plan[name]) for name in plans[0]}


def _check_names(case: CaseHeader, given: Axes, target: str) -> None:
    if TRITON_AXIS in case["space"] and TRITON_AXIS not in given:
        raise XnbError(
            f"The SPACE of {case['name']} has triton, but a case is loaded by the Triton that was "
            "chosen. Take it out, and pass triton= (--triton)."
        )
    for name in given:
        if name in case.get("unknown", {}):
            raise UnknownAxis(case["unknown"][name])
        if name not in (*case["accepted"], TRITON_AXIS) and not name.startswith(ENV_PREFIX):
            raise UnknownAxis(
                f"The case {case['name']} takes no axis {name!r} on {target}."
                f"{suggest(name, case['accepted'])} Its default axes are "
                f"{', '.join(case['space']) or 'none'}. If launch does use {name}, add it to SPACE."
            )
