"""Join several runs into one, and split such a run again."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from xnb.model.axes import Config, Value, key_of
from xnb.model.errors import XnbError
from xnb.model.header import Header, Part
from xnb.model.records import Record, Run
from xnb.store.modules import modules_diff


def join(runs: Sequence[Run], labels: Sequence[str] | None = None) -> Run:
    """Return the runs as one, with a new axis `target` if they differ in more than their cells.

    `labels` name the two sides of a diff.
    """
    first = runs[0]
    if any(set(run.header["axes"]) != set(first.header["axes"]) for run in runs):
        listed = "; ".join(dict.fromkeys(", ".join(run.header["axes"]) for run in runs))
        raise XnbError(f"These sweeps have different axes ({listed}). Open them one at a time.")
    is_diff, labels = labels is not None, labels or _labels(runs)
    several = len(set(labels)) > 1
    joined = Run(_joined_header(runs, labels) if several else first.header)
    targets = {(run.header["target"]["name"], run.header["target"]["inject"]) for run in runs}
    if len(runs) == 2 and several and (is_diff or len(targets) == 1):
        joined.header["diff"] = modules_diff(first.modules, runs[1].modules)
    for run, label in zip(runs, labels):
        added: Config = {"target": label} if several else {}
        joined.plans += [{"target": [label], **plan} if several else plan for plan in run.plans]
        joined.artifacts |= run.artifacts
        _copy_results(run, joined, added.__or__)
    return joined


def _copy_results(source: Run, to: Run, moved: Callable[[Config], Config | None]) -> None:
    """Copy what was measured. `moved` gives the new configuration, or None to leave one out."""
    for key, record in source.cells.items():
        if (config := moved(record.config)) is not None:
            to.cells[key_of(config)] = dataclasses.replace(record, config=config)
            if key in source.controls:
                to.controls[key_of(config)] = source.controls[key]
    for trial in source.trials:
        if (config := moved(trial["config"])) is not None:
            to.trials.append(trial | {"config": config})
    for isolation in source.isolations.values():  # its small case keeps its own axes
        if (config := moved(isolation["config"])) is not None:
            to.isolations[key_of(config)] = isolation | {"config": config}


def _labels(runs: Sequence[Run]) -> list[str]:
    """Name each run by its target and its case, and number those that still differ."""
    variants: dict[str, list[object]] = {}
    labels = []
    for run in runs:
        target = run.header["target"]
        name = target["name"] + (f" + {target['inject']}" if target["inject"] else "")
        name += f": {run.name}" if len({each.name for each in runs}) > 1 else ""
        versions = {k: v for k, v in run.header["environment"].items() if k not in ("os", "cpu")}
        variant = (versions, run.header["case"]["source"], run.modules)
        known = variants.setdefault(name, [])
        if variant not in known:
            known.append(variant)
        number = known.index(variant) + 1
        labels.append(name if number == 1 else f"{name} ({number})")
    return labels


def _distinct(values: Iterable[str | None], separator: str) -> str:
    return separator.join(dict.fromkeys(value for value in values if value))


def _joined_header(runs: Sequence[Run], labels: Sequence[str]) -> Header:
    header = runs[0].header.copy()
    if "target" in header["axes"]:
        raise XnbError("These sweeps have an axis named target already. Join the original files.")
    targets = [run.header["target"] for run in runs]
    environments = [run.header["environment"] for run in runs]
    facts = dict.fromkeys(name for environment in environments for name in environment)
    header["id"] = "+".join(run.id for run in runs)
    header["case"] = header["case"] | {"name": _distinct((run.name for run in runs), ", ")}
    header["axes"] = ["target", *header["axes"]]
    header["target"] = {
        "name": _distinct((target["name"] for target in targets), ", "),
        "kind": "joined",
        "summary": _distinct((target["summary"] for target in targets), " / "),
        "inject": _distinct((target["inject"] for target in targets), ", ") or None,
    }
    header["environment"] = {
        name: _distinct((environment.get(name) for environment in environments), " / ")
        for name in facts
    }
    header["probe"] = {"metric": header.get("probe", {}).get("metric", "status")}
    header["parts"] = {label: _as_part(run) for label, run in zip(labels, runs)}
    return header


def _as_part(run: Run) -> Part:
    header = run.header
    return {
        "case": header["case"],
        "target": header["target"],
        "environment": header["environment"],
        "axes": header["axes"],
        "identity": header.get("identity", ""),
        "reads": run.reads,
    }


def split(run: Run) -> dict[str, Run]:
    """Return the runs that a joined one was made of, by their labels. Any other run has none."""
    if run.header["target"]["kind"] != "joined":
        return {}
    return {str(label): _part(run, label) for label in run.axes.get("target", [])}


def part_with(run: Run, config: Config) -> tuple[Run, Record]:
    """Return a record and its run as they were measured, before any join."""
    if run.header["target"]["kind"] != "joined" or "target" not in config:
        return run, run.cells[key_of(config)]
    part = _part(run, config["target"])
    return part, part.cells[key_of(config, "target")]


def _part(run: Run, label: Value) -> Run:
    header = run.header.copy()
    # A file from an older xnb has only the joined header, with the first run's case.
    own = header.pop("parts", {}).get(str(label)) or _as_part(run)
    header.pop("diff", None)
    header["case"], header["target"] = own["case"], own["target"]
    header["environment"], header["identity"] = own["environment"], own.get("identity", "")
    axes = [name for name in header["axes"] if name != "target"]
    header["axes"] = own["axes"] if sorted(own.get("axes", ["target"])) == sorted(axes) else axes
    part = Run(header, artifacts=run.artifacts, reads=own.get("reads", {}))
    for plan in run.plans:
        if label in plan["target"]:
            part.plans.append({name: plan[name] for name in header["axes"]})

    def moved(config: Config) -> Config | None:
        return {k: config[k] for k in header["axes"]} if config["target"] == label else None

    _copy_results(run, part, moved)
    return part
