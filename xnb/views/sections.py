"""A probe's family in sections, each of grids with the same tiles and warps. As one grid it is mostly gaps."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping

from xnb.model.axes import Axes, Config, Key, Value, describe, grid, key_of
from xnb.model.records import Record, Run

ROW_AXIS = "what is tested"  # no axis of a case has a space


def sections_of(run: Run, across: list[str], where: Mapping[str, Value]) -> list[Run]:
    """One run for each set of values on the axes `across`. Those with a failure come first."""
    only: Axes = {name: [value] for name, value in where.items()}
    plans = [plan | only for plan in run.plans if all(v in plan[k] for k, v in where.items())]
    sections: dict[object, Run] = {}

    def section_with(plan: Axes) -> Run:
        return sections.setdefault(tuple(tuple(plan[name]) for name in across), Run(run.header))

    for plan in plans:
        section_with(plan).plans.append(plan)
    for key, record in run.cells.items():
        config = record.config
        if plans and all(config[name] == value for name, value in where.items()):
            # A configuration that refine() added is in no plan.
            nearest = max(plans, key=lambda plan: sum(config[name] in plan[name] for name in plan))
            section_with(nearest).cells[key] = record
    return sorted(sections.values(), key=lambda part: not any(r.failed for r in part.records))


def in_rows(section: Run, across: list[str]) -> tuple[Run, Config]:
    """For drawing only: the other axes that vary as one, and the words that its rows leave out."""
    names = [name for name, values in section.axes.items() if len(values) > 1]
    names = [name for name in names if name not in across]
    configs = [config for plan in section.plans for config in grid(plan)]
    usual: Config = {}
    for name in names[1:]:
        value, count = Counter(config[name] for config in configs).most_common(1)[0]
        if isinstance(value, str) and 2 * count > len(configs):
            usual[name] = value

    def folded(config: Config) -> Config:
        row = describe({name: config[name] for name in names if config[name] != usual.get(name)})
        rest = {name: value for name, value in config.items() if name not in names}
        return {ROW_AXIS: row.removeprefix("form=").removeprefix("kernel="), **rest}

    header = section.header.copy()
    header["axes"] = [ROW_AXIS, *(name for name in header["axes"] if name not in names)]
    cells: dict[Key, Record] = {}
    for record in section.records:
        config = folded(record.config)
        cells[key_of(config)] = dataclasses.replace(record, config=config)
    plans = [{name: [value] for name, value in folded(config).items()} for config in configs]
    return Run(header, plans, cells), usual
