"""One failure as a test: the code that it needs, and how to call that."""

from __future__ import annotations

import functools
import json
import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from xnb.export import case_code
from xnb.export.specialise import specialised
from xnb.findings import edges, strays
from xnb.model.abilities import Abilities, abilities_of
from xnb.model.axes import Config, for_launch, key_of, switches_of
from xnb.model.header import CaseHeader
from xnb.model.records import Record, Run
from xnb.model.strays import Stray
from xnb.model.switches import switches_in
from xnb.pysource.reading import bound_names, is_jit, top_statements
from xnb.store.join import part_with
from xnb.store.journal import launch_run

Expected = Literal["reference", "interpreter", "repeat"]


def literal(value: object) -> str:
    """Write a value as a formatter would, with double quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)


def place_of(name: str, abilities: Abilities, inject: str | None) -> str:
    """Name a target as a script does. A script knows a GPU only by torch's name for it."""
    if abilities.on_device and abilities.vendor:
        name = abilities.vendor.torch_device
    return f"{name} with the simulated fault {inject}" if inject else name


@dataclass(frozen=True)
class Reproducer:
    run: Run  # never a joined one, so it has the source and the target that the failure was seen with
    failing: Record
    neighbour: Config | None  # a configuration that works

    @classmethod
    def of(cls, run: Run, config: Config) -> Reproducer:
        """Make the test of a cell. Its neighbour has the same target, Triton and, if possible, form."""
        part, failing = part_with(run, config)
        alike = part.on_triton(part.triton_of(failing.config))
        words = {k: v for k, v in failing.config.items() if isinstance(v, str)}
        same_form = [k for k, r in alike.cells.items() if words.items() <= r.config.items()]
        neighbour = edges.nearest_passing(alike.narrowed(alike.plans, same_form), failing)
        neighbour = neighbour or edges.nearest_passing(alike, failing)
        return cls(part, failing, neighbour.config if neighbour and failing.failed else None)

    @classmethod
    def of_launch(cls, run: Run, config: Config) -> Reproducer | None:
        """Return a program's first wrong launch, if that fails by itself."""
        controls = run.controls.get(key_of(config))
        if not controls or "launch" not in controls or "case" not in controls["launch"]:
            return None
        launch = controls["launch"]
        frozen = launch_run(launch)
        return cls(frozen, frozen.cells[key_of(launch["failing"])], launch["passing"])

    @property
    def case(self) -> CaseHeader:
        return self.run.header["case"]

    @property
    def stray(self) -> Stray | None:
        controls = self.run.controls.get(key_of(self.failing.config))
        return self.failing.stray or (controls["interpreter"].get("stray") if controls else None)

    @property
    def only_in_interpreter(self) -> bool:
        """Whether the failure is a stray access that did no visible harm on the target."""
        is_hidden = any(record is self.failing for record, _ in strays.hidden(self.run))
        return is_hidden or "place" in (self.failing.stray or ())

    @property
    def moves_to_interpreter(self) -> bool:
        return self.only_in_interpreter and self.run.abilities.compiles

    @property
    def target(self) -> str:
        return "interpreter" if self.moves_to_interpreter else self.run.header["target"]["name"]

    @property
    def inject(self) -> str | None:
        return None if self.moves_to_interpreter else self.run.header["target"]["inject"]

    @property
    def abilities(self) -> Abilities:
        interpreter = abilities_of("interpreter", "interpreter")
        return interpreter if self.moves_to_interpreter else self.run.abilities

    @property
    def seen_on(self) -> str:
        return place_of(self.target, self.abilities, self.inject)

    @property
    def device(self) -> str:
        if self.abilities.vendor:
            return self.abilities.vendor.torch_device
        return "cuda" if self.abilities.compiles else "cpu"

    @property
    def ambient_switches(self) -> dict[str, str]:
        """The switches that the whole sweep ran under, but for paths, which mean nothing elsewhere."""
        switches = switches_in(self.run.header["environment"])
        return {name: value for name, value in switches if not re.search(r"[/\\~]", value)}

    def setting_switches(self, **more: str) -> list[str]:
        """Write the lines that give a script the failure's environment variables."""
        switches = self.ambient_switches | switches_of(self.failing.config) | more
        lines = [f"os.environ[{literal(k)}] = {literal(v)}" for k, v in switches.items() if v]
        return ["import os", "", *lines] if lines else []

    @property
    def varies(self) -> bool:
        controls = self.run.controls.get(key_of(self.failing.config))
        varies = controls and "repeats" in controls and controls["repeats"]["status"] == "flaky"
        return bool(varies) or self.failing.status == "flaky"

    @property
    def expected(self) -> Expected | None:
        """What the result is compared with. A kernel that does not compile needs nothing."""
        if edges.fails_at_build(self.failing) or not self.abilities.runs:
            return None
        if self.case.get("has_reference"):
            return "reference"
        if self.failing.status == "wrong" and not self.failing.stray:
            return "interpreter"
        return "repeat" if self.varies else None

    def code_for(self, *configs: Config) -> Code:
        """Return the part of the case that these configurations use."""
        first, case = configs[0], self.case
        agreed = {k: v if all(c[k] == v for c in configs) else None for k, v in first.items()}
        if agreed.get("grf_mode") != "default":  # each Triton spells the others in its own way
            agreed.pop("grf_mode", None)
        input_axes = [name for name in first if name in case.get("input_axes", [])]
        launch_axes = self._launch_axes(input_axes)
        given = {
            "make_inputs": {name: agreed.get(name) for name in ["n", *input_axes]},
            "launch": {name: agreed.get(name) for name in launch_axes},
        }
        said = self.failing.message + self.failing.log
        keeps_refusals = self.failing.phase == "inputs" or "NotImplementedError" in said
        cut = specialised(case["source"], given, keeps_refusals)
        needed = ["make_inputs", "launch", *(name.partition(".")[0] for name in self.tuned)]
        needed += ["reference"] if self.expected == "reference" else []
        source = case_code.trimmed(cut.source, needed)
        maker = case_code.function_named(source, "make_inputs")
        named = {each.arg for each in maker.args.args + maker.args.kwonlyargs} if maker else set()
        return Code(
            source,
            [name for name in input_axes if name not in cut.built_in["make_inputs"]],
            [name for name in launch_axes if name not in cut.built_in["launch"]],
            case.get("inputs_by_name", {"n", "device"} <= named),
        )

    def _launch_axes(self, input_axes: list[str]) -> list[str]:
        named = self.case.get("launch_axes", [])
        axes = list(for_launch(self.failing.config, input_axes, named))
        if not self.tuned:
            return axes
        # An autotuned kernel's axes reach it without launch, which may not take them.
        if launch := case_code.function_named(self.case["source"], "launch"):
            takes_any = launch.args.kwarg is not None
        else:
            takes_any = not set(named) <= set(self.case.get("accepted", []))
        return axes if takes_any else [name for name in axes if name in named]

    @property
    def tuned(self) -> list[str]:
        """The case's names for its autotuned kernels."""
        return [name for name in self.case.get("tuned", []) if re.fullmatch(r"[\w.]+", name)]

    @functools.cached_property
    def failing_code(self) -> Code:
        return self.code_for(self.failing.config)

    @functools.cached_property
    def _shared_code(self) -> Code | None:
        """The code for both configurations, unless that would bring another kernel in."""
        if self.neighbour is None:
            return None
        both = self.code_for(self.failing.config, self.neighbour)
        return both if both.kernels == self.failing_code.kernels else None

    @property
    def passing(self) -> Config | None:
        return self.neighbour if self.run.program or self._shared_code else None

    @property
    def code(self) -> Code:
        return self._shared_code or self.failing_code


@dataclass(frozen=True)
class Code:
    """The part of a case that a script holds."""

    source: str
    input_axes: list[str]  # that make_inputs and launch still take
    launch_axes: list[str]
    takes_names: bool  # make_inputs has parameters called n and device

    @property
    def kernels(self) -> set[str]:
        defined = filter(is_jit, top_statements(self.source))
        return case_code.launched_in(self.source) | bound_names(*defined, with_locals=False)

    def make_inputs(self, values: dict[str, str], device: str) -> str:
        """Write the call. `n` and `device` go by name if it has both, and otherwise first."""
        size = values.get("n", "None")
        function = case_code.function_named(self.source, "make_inputs")
        first = [each.arg for each in function.args.args[:2]] if function else []
        in_order = first == ["n", "device"] or not self.takes_names
        fixed = [size, device] if in_order else [f"n={size}", f"device={device}"]
        return f"make_inputs({', '.join([*fixed, *keywords(self.input_axes, values)])})"


def keywords(names: Iterable[str], values: dict[str, str]) -> list[str]:
    return [
        f"{name}={values[name]}"
        if name.isidentifier() and not keyword.iskeyword(name)
        else f"**{{{literal(name)}: {values[name]}}}"
        for name in names
    ]
