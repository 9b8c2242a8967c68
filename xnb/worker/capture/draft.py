"""The case of one captured launch. It is written before the launch, and again after each check."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
from typing import Any

import torch

from xnb.model.axes import Config, is_int
from xnb.worker.capture import answers
from xnb.worker.capture.addresses import Tables
from xnb.worker.capture.call_site import follow_tiles, stated_numbers
from xnb.worker.capture.check import Check, to_keep
from xnb.worker.capture.data import Data
from xnb.worker.capture.flow import Flow
from xnb.worker.capture.formula import Function
from xnb.worker.capture.kernel_writer import KernelWriter
from xnb.worker.capture.parts import Parts, binding
from xnb.worker.capture.recipe import Recipe
from xnb.worker.capture.recorder import Launch, layers
from xnb.worker.capture.size import with_size
from xnb.worker.capture.space import Space
from xnb.worker.capture.statements import Untraceable
from xnb.worker.capture.tape import Step, Tape, is_unfilled
from xnb.worker.tensors import checksum, to_host

MAX_REPLAYED_BYTES = 512 << 20
MAX_TUNED_PRODUCT = 32  # above this, only autotune's own configurations are in the default grid
# The interpreter rounds too, and where terms cancel both sides lose digits.
INTERPRETER_RTOL = 2e-4
NO_ADDRESSES = "The kernel makes pointers of numbers. Captured addresses do not carry over."
REDRAWN = "The inputs are made by the same calls as in the code, but with other random numbers."


class Draft:
    def __init__(
        self, launch: Launch, grid: Function | None, tape: Tape, asked: list[str] | None
    ) -> None:
        self.launch = launch
        self.is_users = is_users = asked is not None
        self.step, self.seed = Step(tape.now()), torch.initial_seed()
        self.flow = Flow(launch.kernel, {k: v for k, v in launch.constants.items() if layers(v)})
        variables = launch.caller.f_globals if launch.caller else {}
        self._stated = stated_numbers(launch.caller) if launch.caller else set()
        if launch.caller:
            follow_tiles(launch, self.flow, launch.caller)
            launch.caller = None
        self.space = Space(launch, self.flow, grid, is_users)
        self._asked = [name for name in asked or () if name not in self.space.axes]
        known = variables | launch.arguments | launch.constants
        self._sizes_asked = [
            known.get(name)
            for name in self._asked
            if name in variables or name in launch.kernel.arg_names
        ]
        writer = KernelWriter()
        self.bare = bare_parts(launch, writer, self.flow, self.space)
        has_tables = self.flow.makes_pointers and _follow_tables(self.bare, writer, tape)
        self.values = {key: tape.value_of(tensor) for key, tensor in writer.tensors.items()}
        self.tensors = {key: tensor.detach() for key, tensor in writer.tensors.items()}
        self.extents = {length for tensor in self.tensors.values() for length in tensor.shape}
        self.bare.shapes = [
            k for k in self.bare.held if is_int(known[k]) and known[k] in self.extents - {1}
        ]
        self.data = Data(self.tensors, self.flow.only_written())
        unsure = self.flow.written() - self.flow.only_written()
        self._checksums = {k: checksum(to_host(t)) for k, t in self.tensors.items() if k in unsure}
        self.checks: list[Check] = []
        self.recipe, self.is_exact = (None, False) if has_tables else self._recipe()
        if self.recipe and (self.is_exact or is_users):
            self.parts = self._with_recipe(self.bare, self.recipe, self.step.time)
        else:
            self.parts = with_data(self.bare, self.data)

    def _recipe(self) -> tuple[Recipe | None, bool]:
        size = sum(tensor.untyped_storage().nbytes() for tensor in self.tensors.values())
        with contextlib.suppress(Untraceable):
            recipe = Recipe(self.values, self.step.time, self.seed)
            if size <= MAX_REPLAYED_BYTES and not recipe.was_read(self.step.time, random_only=True):
                is_exact = recipe.gives(self.tensors, redraw=False)
                if is_exact or recipe.gives(self.tensors, redraw=True):
                    return recipe, is_exact
        return None, False

    def _with_recipe(self, parts: Parts, recipe: Recipe, until: int) -> Parts:
        notes = parts.notes + [REDRAWN] * (not self.is_exact)
        statements = recipe.statements + self._fills(recipe) * (not parts.expected)
        parts = dataclasses.replace(parts, statements=statements, inputs=recipe.views, notes=notes)
        if recipe.was_read(until, random_only=False) or self.space.slots and not parts.before:
            return parts
        return with_size(parts, self.space, self._sizes_asked, self._stated)

    def _fills(self, recipe: Recipe) -> list[str]:
        """A kernel may be meant to leave part of a buffer unwritten, and no check says which."""
        return [
            f"{recipe.views[key]}.fill_({'torch.nan' if tensor.is_floating_point() else 0})"
            for key, tensor in self.tensors.items()
            if not self.is_users and is_unfilled(self.values[key], self.step.time)
        ]

    def is_repeated_by(self, launch: Launch, tape: Tape) -> bool:
        """Whether that launch writes the same values into the same tensors again."""
        if launch.kernel is not self.launch.kernel or self._checksums:  # it may read its outputs
            return False
        tensors = {k: v for k, v in launch.arguments.items() if torch.is_tensor(v)}
        numbers = {k: v for k, v in launch.arguments.items() if isinstance(v, int | float)}
        later = (step for value in self.values.values() for step in value.writes)
        return (
            {name: tape.value_of(tensor) for name, tensor in tensors.items()} == self.values
            and all(self.launch.arguments.get(name) == number for name, number in numbers.items())
            and launch.constants == self.launch.constants
            and all(step.time <= self.step.time for step in later)
        )

    def changed(self) -> set[str]:
        """After the launch: the arguments that it wrote."""
        now = {key: checksum(to_host(self.tensors[key])) for key in self._checksums}
        changed = {key for key in now if now[key] != self._checksums[key]}
        sure = self.flow.only_written() & self.launch.arguments.keys()
        return changed | sure or self.flow.written() & self.launch.arguments.keys()

    def add(self, check: Check) -> None:
        """Take the check as the reference, or note why not."""
        try:
            answers.require_fair(self, check)
            checks = to_keep([*self.checks, check])
            self.parts, self.checks = self._with_checks(checks), checks
            self.parts.check_fails = not all(each.passes for each in checks)
        except Untraceable as why:
            note = f"A check of its result is not used: {why}."
            self.parts = dataclasses.replace(self.parts, notes=[*self.parts.notes, note])

    def _with_checks(self, checks: list[Check]) -> Parts:
        """The code's very values come first, unless the case is made to be read."""
        ways = [self._by_calls, self._by_data]
        if self.recipe:
            is_first = self.is_exact or self.is_users or self.data.notes
            ways.insert(0 if is_first else 2, self._by_recipe)
        problems = []
        for way in ways:
            try:
                parts = way(checks)
            except Untraceable as why:
                problems.append(why)
                continue
            for name in self._asked:
                if name in parts.held and name in parts.constants:
                    raise Untraceable(f"the axis {name} may change the right answer")
            return parts
        raise problems[0]

    def _by_calls(self, checks: list[Check]) -> Parts:
        return with_data(answers.by_calls(self, self.data, checks), self.data)

    def _by_recipe(self, checks: list[Check]) -> Parts:
        assert self.recipe
        parts, recipe, until = answers.by_recipe(self, self.recipe, checks)
        return self._with_recipe(parts, recipe, until)

    def _by_data(self, checks: list[Check]) -> Parts:
        data = copy.deepcopy(self.data)
        return with_data(answers.by_data(self, data, checks), data)


def bare_parts(launch: Launch, writer: KernelWriter, flow: Flow, space: Space) -> Parts:
    """All but the inputs."""
    kernel = writer.literal("", launch.kernel)
    arguments = {name: writer.literal(name, value) for name, value in launch.arguments.items()}
    constants = {
        k: writer.literal(k, v) for k, v in space.captured.items() if k not in space.derived
    }
    written, notes = flow.written(), list(space.notes)
    outputs = [key for key in writer.tensors if key in written or key not in arguments]
    kinds = {
        writer.tensors[key].dtype for key in outputs if writer.tensors[key].is_floating_point()
    }
    tuned = _tuned_configs(launch, space)
    own_n = launch.arguments.get("n")  # another number under that name would mislead
    largest = max((tensor.numel() for tensor in writer.tensors.values()), default=0)
    return Parts(
        kernel=kernel,
        imports=writer.imports,
        definitions=writer.blocks,
        axes={
            name: values for name, values in space.axes.items() if not tuned or name not in tuned[0]
        },
        tuned=tuned,
        constants=constants,
        limits=binding(space.limits),
        derived=space.derived,
        grid=space.grid,
        arguments=arguments,
        outputs={key: f"inputs[{key!r}]" for key in outputs or writer.tensors},
        notes=notes,
        tol={"rtol": INTERPRETER_RTOL} if kinds == {torch.float32} and not space.is_users else {},
        held=[
            k
            for k in constants
            if k in launch.kernel.arg_names and k not in {*space.tiles, *launch.tuned}
        ],
        n=own_n if is_int(own_n) and own_n >= 0 else largest,
    )


def _follow_tables(parts: Parts, writer: KernelWriter, tape: Tape) -> bool:
    """For a kernel that makes pointers of numbers: add what they point to, and say if any does."""
    tables = Tables(writer.tensors, tape.tensors())
    for key, text in tables.texts.items():
        parts.arguments[key] = text
        parts.outputs.pop(key, None)
        writer.tensors[key] = torch.zeros_like(writer.tensors[key])
    writer.tensors |= tables.targets
    parts.outputs |= {key: f"inputs[{key!r}]" for key in tables.targets}
    parts.notes += [NO_ADDRESSES] * (not tables.texts)
    return bool(tables.texts)


def _tuned_configs(launch: Launch, space: Space) -> list[Config]:
    varied: dict[str, Any] = {
        name: values
        for name, values in launch.tuned.items()
        if all(isinstance(value, int | float | str) for value in values)
        and (name in space.axes or len(set(values)) > 1)
    }
    configs = [dict(zip(varied, values)) for values in zip(*varied.values())]
    product = math.prod(map(len, space.axes.values()))
    return configs if configs[1:] and (space.is_users or product > MAX_TUNED_PRODUCT) else []


def with_data(parts: Parts, data: Data) -> Parts:
    seed = ["seed = torch.Generator().manual_seed(0)"] * bool(data.notes)
    return dataclasses.replace(
        parts,
        imports=parts.imports | ({"import base64", "import zlib"} if data.packed else set()),
        statements=seed + data.statements,
        inputs=data.views,
        notes=parts.notes + data.notes,
        appendix=data.appendix(),
    )
