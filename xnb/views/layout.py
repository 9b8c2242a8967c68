"""Decide which cell goes where, for the picture, the terminal, the comment and the explorer."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xnb.findings.markdown import code, plain
from xnb.findings.toolchain_notes import is_old_intel
from xnb.model.axes import (
    Axes,
    Config,
    Key,
    Value,
    describe,
    grid,
    is_number,
    key_of,
    parse_values,
    tile_axis,
)
from xnb.model.errors import XnbError, require
from xnb.model.records import Record, Run
from xnb.model.vendors import INTEL, MAIN_OPTIONS
from xnb.model.versions import TRITON_AXIS
from xnb.views.scratch import grid_note, spill_of

# Each of these stands for several axes. No axis of a case has a space in its name.
LIST_AXIS, ROW_AXIS = "listed values", "what is tested"
UNMEASURED = "not measured"
# Okabe and Ito's palette: blues are good and warm colours fail, with any colour vision.
STYLES = {
    "pass": ("✓", "#7FC4EE"),
    "built": ("○", "#D3E6F3"),
    "wrong": ("✗", "#D55E00"),
    "flaky": ("≈", "#CC79A7"),
    "compile_error": ("C", "#E69F00"),
    "out_of_resources": ("R", "#A33A00"),
    "runtime_error": ("E", "#F0E442"),
    "crash": ("!", "#3A3A3A"),
    "timeout": ("T", "#8C6D31"),
    "invalid": ("–", "#E4E4E4"),
    UNMEASURED: ("·", "#FFFFFF"),
}
_STATUS_WORDS = {
    "pass": "passes",
    "built": "compiles, not run",
    "wrong": "wrong result",
    "flaky": "result changes between runs",
    "invalid": "skipped",
}
REBUILT = "↻"
REBUILT_MEANING = "rebuilt by the driver with large GRF"
_MAX_ACROSS = 14  # squares in a row of a section, over all its panels
Cells = list[list[Record | None]]
_Slice = dict[tuple[Value, Value | None], Record]  # by the values of x and y


def listed_names(run: Run) -> list[str]:
    """Return the axes that are drawn as one, since they vary together as autotune's list does."""
    tuned = run.header["case"].get("tuned_configs")
    if not tuned or LIST_AXIS in run.header["axes"]:
        return []
    axes = {name: values for name, values in run.axes.items() if name in tuned[0]}
    names = [n for n in axes if len(axes[n]) > 1 and all(len(plan[n]) == 1 for plan in run.plans)]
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
    """Return the run with its listed axes as one."""
    names = listed_names(run)
    return _merged(run, LIST_AXIS, names, lambda config: folded(config, names)) if names else run


def _merged(run: Run, axis: str, names: list[str], fold: Callable[[Config], Config]) -> Run:
    """Return a run, for drawing only, in which one new axis stands for the named ones."""
    header = run.header.copy()
    header["axes"] = [axis, *(name for name in header["axes"] if name not in names)]
    configs = (fold(config) for plan in run.plans for config in grid(plan))
    plans = [{name: [value] for name, value in config.items()} for config in configs]
    records = [dataclasses.replace(record, config=fold(record.config)) for record in run.records]
    return Run(header, plans, {key_of(record.config): record for record in records})


def _sections_of(run: Run, across: list[str], where: Mapping[str, Value]) -> list[Run]:
    """Return a run for each set of values on the axes `across`, those with a failure first."""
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


def _in_rows(section: Run, names: list[str]) -> tuple[Run, Config]:
    """Return the section with these axes as one, and the usual values that its rows leave out."""
    configs = [config for plan in section.plans for config in grid(plan)]
    usual: Config = {}
    for name in names[1:]:
        value, count = Counter(config[name] for config in configs).most_common(1)[0]
        if isinstance(value, str) and 2 * count > len(configs):
            usual[name] = value

    def fold(config: Config) -> Config:
        row = describe({name: config[name] for name in names if config[name] != usual.get(name)})
        rest = {name: value for name, value in config.items() if name not in names}
        return {ROW_AXIS: row.removeprefix("form=").removeprefix("kernel="), **rest}

    return _merged(section, ROW_AXIS, names, fold), usual


@dataclass(frozen=True)
class Layout:
    metric: str
    x: str
    y: str | None
    xs: list[Value]
    ys: Sequence[Value | None]  # [None] where there is no axis y
    fixed: Config  # the axes with one value
    panels: list[tuple[Config, Cells]]
    omitted: str  # says what did not fit, or is empty
    listed: list[str]  # the axes that stand together as autotune's configurations
    sections: tuple[Layout, ...] = ()  # of a probe's family, to be shown in place of `panels`
    heading: str = ""  # of a section

    @property
    def records(self) -> list[Record | None]:
        if self.sections:
            return [record for section in self.sections for record in section.records]
        return [record for _, cells in self.panels for row in cells for record in row]

    def text_of(self, record: Record | None) -> tuple[str, str]:
        """Return a cell's symbol and its figure: the metric, or beside the status any spills."""
        symbol, spill = STYLES[status_of(record)][0], spill_of(record)
        if spill and (self.metric == "spill_bytes" or (self.metric == "status" and spill.occurs)):
            if spill.second is not None:
                symbol += REBUILT
            return symbol, figure(spill.size) + (f" ({spill.share})" if spill.share else "")
        if record is None or self.metric not in record.metrics:
            return symbol, ""
        return symbol, figure(record.metrics[self.metric])

    def legend(self) -> list[tuple[str, str]]:
        """Return each symbol in use and its meaning, with the cause where there is just one."""
        records, entries = self.records, []
        for status, (symbol, _) in STYLES.items():
            causes = {r.cause if r else None for r in records if status_of(r) == status}
            if causes:
                cause = causes.pop() if len(causes) == 1 else None
                entries.append((symbol, status_words(status, cause)))
        if any(REBUILT in self.text_of(record)[0] for record in records):
            entries.append((REBUILT, REBUILT_MEANING))
        return entries

    def notes(self) -> list[str]:
        """Say in Markdown what the figures are, and what the grid does not show."""
        notes = []
        spills = list(filter(None, map(spill_of, self.records)))
        if self.metric not in ("status", "spill_bytes"):
            notes.append(f"Numbers are {code(self.metric)}.")
        elif self.metric == "spill_bytes" or any(spill.occurs for spill in spills):
            notes.append(grid_note(spills))
        if self.listed:
            notes.append(f"The listed values are those of {code(','.join(self.listed))}.")
        if self.fixed:
            notes.append(f"All with {code(title_of(self.fixed))}.")
        if self.omitted:
            notes.append(plain(self.omitted))
        return notes


def status_words(status: str, cause: str | None = None) -> str:
    words = _STATUS_WORDS.get(status, status.replace("_", " "))
    detail = (cause or "").replace("_", " ")
    if words in detail:  # "run timeout"
        return detail
    # These causes only repeat their status.
    return words if detail in ("", "mismatch", "varies") else f"{words} ({detail})"


def status_of(record: Record | None) -> str:
    return record.status if record else UNMEASURED


def figure(value: float) -> str:
    if abs(value) < 1e7 and (abs(value) >= 1000 or float(value).is_integer()):
        return f"{value:,.0f}"
    return f"{value:.3g}"


def metrics_of(run: Run) -> list[str]:
    return ["status", *sorted({name for r in run.cells.values() for name in r.metrics})]


def lay_out(
    run: Run,
    metric: str | None = None,
    x: str | None = None,
    y: str | None = None,
    where: Mapping[str, Value] | None = None,
    *,
    max_panels: int = 12,
    max_side: int = 24,
    about: Sequence[str] = (),
    example: Config | None = None,
    sections: bool = True,
) -> Layout:
    """Arrange a run in panels. `about` are the axes of the rules, which x and y default to.

    With an `example`, there is only the panel that holds it. A probe's family gets sections.
    """
    where = where or {}
    sections &= run.is_family and len(run.plans) > 1 and not (x or y) and example is None
    whole, listed = run, listed_names(run)
    if listed and not {x, y, *where} & set(listed):
        run = as_list(run)
        y = y or (None if x == LIST_AXIS or LIST_AXIS in where else LIST_AXIS)
    else:
        listed = []
    axes, metrics = run.axes, metrics_of(run)
    wanted = run.header.get("probe", {}).get("metric", "status")
    metric = metric or (wanted if wanted in metrics else "status")
    require("metric", metric, metrics)
    for name in filter(None, (x, y, *where)):
        require("axis", name, axes)
    if x and x == y:
        raise XnbError(f"x and y are both {x}. Choose two different axes.")
    for name, value in where.items():
        if value not in axes[name]:
            raise XnbError(f"{name} was never {value!r}. Its values are {axes[name][:30]}.")
        axes[name] = [value]
    x, y = _choose_axes(axes, x, y, () if sections else about)
    others = {name: values for name, values in axes.items() if name not in (x, y)}
    fixed = {name: values[0] for name, values in others.items() if len(values) == 1}

    slices: dict[Key, _Slice] = {}
    for record in run.records:
        config = record.config
        if where.items() <= config.items():
            facet = tuple((name, config[name]) for name in others if name not in fixed)
            slices.setdefault(facet, {})[config[x], config[y] if y else None] = record
    slices = slices or {(): {}}
    count = max_panels if example is None else 1
    shown = _most_telling(slices, count, folded(example or {}, listed))
    failing = [place for panel in shown.values() for place, r in panel.items() if r.failed]
    xs = _thin(axes[x], {place[0] for place in failing}, max_side)
    ys = _thin(axes[y], {place[1] for place in failing}, max_side) if y else (None,)
    left_out = {
        "panels": (len(shown), len(slices) if example is None else 1),
        f"values of {x}": (len(xs), len(axes[x])),
        f"values of {y}": (len(ys), len(axes[y]) if y else 1),
    }
    omitted = " and ".join(f"{a:,} of {b:,} {what}" for what, (a, b) in left_out.items() if a < b)
    panels = [(dict(k), [[p.get((a, b)) for a in xs] for b in ys]) for k, p in shown.items()]
    layout = Layout(metric, x, y, xs, ys, fixed, panels, omitted and f"Showing {omitted}.", listed)
    return _with_sections(layout, whole, where, max_panels, max_side) if sections else layout


def _most_telling(slices: dict[Key, _Slice], count: int, example: Config) -> dict[Key, _Slice]:
    def interest(key: Key) -> tuple[bool, bool, bool, float, int]:
        records = slices[key].values()
        failed = {record.failed for record in records}
        spills = max((record.metrics.get("spill_bytes", 0) for record in records), default=0)
        has_example = all(example.get(name) == value for name, value in key)
        return has_example, len(failed) > 1, True in failed, spills, len(records)

    kept = set(sorted(slices, key=interest, reverse=True)[:count])
    return {key: panel for key, panel in slices.items() if key in kept}


def _with_sections(
    whole: Layout, run: Run, where: Mapping[str, Value], max_panels: int, max_side: int
) -> Layout:
    across = [name for name in dict.fromkeys([whole.x, *MAIN_OPTIONS]) if name in run.axes]
    parts, sections = _sections_of(run, across, where), []
    for part in parts[:max_panels]:
        varying = [name for name in across if len(part.axes[name]) > 1]
        x, y, side, usual = None, None, max_side, Config()
        down = [n for n, values in part.axes.items() if len(values) > 1 and n not in across]
        if down and math.prod(len(part.axes[name]) for name in varying) <= _MAX_ACROSS:
            part, usual = _in_rows(part, down)
            x, y, side = (varying or across)[0], ROW_AXIS, 2 * max_side
        layout = lay_out(part, "status", x, y, max_panels=max_panels, max_side=side, sections=False)
        heading = title_of({k: v for k, v in layout.fixed.items() if k not in whole.fixed})
        if usual:
            heading += f"{'; ' if heading else ''}{title_of(usual)} unless a row says otherwise"
        sections.append(dataclasses.replace(layout, metric=whole.metric, heading=heading))
    omitted = [section.omitted for section in sections if section.omitted]
    if len(sections) < len(parts):
        omitted.append(f"Showing {len(sections)} of {len(parts)} sections.")
    return dataclasses.replace(whole, sections=tuple(sections), omitted=" ".join(omitted))


def _choose_axes(
    axes: Axes, x: str | None, y: str | None, about: Sequence[str]
) -> tuple[str, str | None]:
    def preference(name: str) -> tuple[bool, bool, bool, bool, int]:
        # A joined sweep's targets belong in panels, side by side.
        is_known = name == TRITON_AXIS, name in MAIN_OPTIONS
        return name != "target", name in about, *is_known, len(axes[name])

    def longest(*taken: str | None) -> str | None:
        free = [name for name in axes if name not in taken and len(axes[name]) > 1]
        return max(free, key=preference, default=None)

    rest = {name: values for name, values in axes.items() if name != y}
    ruled = {name: rest[name] for name in rest if name in about and name not in MAIN_OPTIONS}
    # Two axes of a rule must both be drawn, and so may push the tile out.
    keeps_tile = sum(len(rest[name]) > 1 for name in about if name in rest and name != "target") < 2
    tile = tile_axis(ruled) or (tile_axis(rest) if keeps_tile else None)
    x = x or tile or longest(y) or next(iter(rest), y or "n")
    return x, y if y and y != x else longest(x)


def _thin(values: list[Value], failing: set[Value | None], limit: int) -> list[Value]:
    """Keep at most `limit` values: those beside a change from good to failing, then a spread."""
    if len(values) <= limit:
        return values
    fails = [value in failing for value in values]
    flips = [i for i in range(1, len(values)) if fails[i] != fails[i - 1]]
    keep = {j for i in flips[: limit // 4] for j in (i - 1, i)}
    spread = limit - len(keep)
    keep |= {round(i * (len(values) - 1) / (spread - 1)) for i in range(spread)}
    return [values[index] for index in sorted(keep)]


def label(value: Value | None) -> str:
    """Write a value for a tick. A list of values may be longer than a word before it is cut."""
    text = "" if value is None else str(value)
    room = 24 + 2 * text.count(",") + 16 * text.count("=")
    return text if is_number(value) or len(text) <= room else f"{text[:10]}...{text[-11:]}"


def title_of(config: Config) -> str:
    """Name each value by its axis. A target, or the side of a diff, speaks for itself."""
    return ", ".join(label(v) if k == "target" else f"{k}={label(v)}" for k, v in config.items())


def versions(run: Run, *, dated: bool = False) -> str:
    environment = run.environment
    package = "triton-xpu" if run.tritons and run.abilities.vendor is INTEL else "triton"
    triton = environment.get("triton_distribution") or f"{package} {environment.get('triton')}"
    triton += " (March 2025)" if dated and is_old_intel(run) else ""
    names = ("torch", "ocloc", "igc", "opencl_cpu", "driver")
    return ", ".join([triton, *(f"{n} {environment[n]}" for n in names if n in environment)])
