"""A tuner's configurations, or a test's parameters, as one axis. As a grid they are mostly gaps."""

from __future__ import annotations

import dataclasses
import math

from xnb.model.axes import Config, key_of, parse_values
from xnb.model.records import Run

LIST_AXIS = "listed values"  # no axis of a case has a space


def listed_names(run: Run) -> list[str]:
    """The axes that become one, if any do."""
    tuned = run.header["case"].get("tuned_configs")
    if not tuned or LIST_AXIS in run.header["axes"]:
        return []
    axes = run.axes
    names = [
        n
        for n in axes
        if n in tuned[0] and len(axes[n]) > 1 and all(len(plan[n]) == 1 for plan in run.plans)
    ]
    used = {tuple(plan[name][0] for name in names) for plan in run.plans}
    return names if len(names) > 1 and len(used) < math.prod(len(axes[n]) for n in names) else []


def folded(config: Config, names: list[str]) -> Config:
    if not names or not set(names) <= config.keys():
        return config
    rest = {name: value for name, value in config.items() if name not in names}
    return {LIST_AXIS: ",".join(str(config[name]) for name in names), **rest}


def unfolded(config: Config, names: list[str]) -> Config:
    rest = {name: value for name, value in config.items() if name != LIST_AXIS}
    return dict(zip(names, parse_values(str(config.get(LIST_AXIS, ""))))) | rest


def as_list(run: Run) -> Run:
    """The same run, for drawing only."""
    names = listed_names(run)
    if not names:
        return run
    header = run.header.copy()
    header["axes"] = [LIST_AXIS, *(name for name in header["axes"] if name not in names)]
    records = [dataclasses.replace(r, config=folded(r.config, names)) for r in run.cells.values()]
    plans = []
    for plan in run.plans:
        row = folded({name: plan[name][0] for name in names}, names)[LIST_AXIS]
        plans.append({LIST_AXIS: [row]} | {k: v for k, v in plan.items() if k not in names})
    return Run(header, plans, {key_of(record.config): record for record in records})
