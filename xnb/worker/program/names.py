"""What each axis is in the user's code, going by the launches of a first run."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from xnb.model.axes import Axes, Config, Value, is_int, is_tile_name, ordered
from xnb.model.errors import XnbError, require, suggest
from xnb.model.program import AS_WRITTEN, MAIN, Binding
from xnb.model.source import assigned_by, own_statements, parameters, scopes, sized_numbers
from xnb.model.strays import Place
from xnb.model.vendors import usual_value
from xnb.worker import autotune
from xnb.worker.freezing.frozen import place_of
from xnb.worker.hook.recorder import Launch, users_frames
from xnb.worker.program import tiles
from xnb.worker.program.variables import is_plain, like
from xnb.worker.tiles.call_site import written_arguments

# A tensor decides these, and would not follow a change.
_OF_A_TENSOR = re.compile(r"\.(shape|ndim|dtype|device)\b|\.(numel|size|stride|dim)\(|\blen\(")
_SMALLEST_SIZE = 10  # a smaller number is too likely to mean something else as well
_MAX_LISTED = 30


class NoSuchAxis(XnbError):
    """The name is nothing in this code. It may be something in another test."""


@dataclass(frozen=True)
class Variable:
    module: str
    function: str
    name: str
    value: Any = field(compare=False)

    def binding(self) -> Binding:
        return Binding(kind="variable", module=self.module, function=self.function, name=self.name)

    def __str__(self) -> str:
        return f"a variable of {self.function or 'the script'}"


@dataclass
class Sighting:
    """A launch without its tensors."""

    kernel: str
    call: Place | None
    constants: dict[str, Any]  # constexprs and launch options
    constexprs: set[str]
    numbers: dict[str, int]  # arguments at run time
    passed: dict[str, str]  # the source of each argument, where the launch spells it out
    variables: list[Variable]  # of its callers, the innermost first
    tuned: list[Config]
    parameters: list[str]
    tiles: dict[str, tuple[int, bool]]
    leads: set[str]  # the constexprs from which xnb computes the grid or another argument anew
    doubts: dict[str, str]  # by constexpr: what would not follow it

    @classmethod
    def of(cls, launch: Launch, script: str | None) -> Sighting:
        """`script` is the file of the main text, whose variables count although it is not a caller."""
        frames, followed = users_frames(launch.caller), tiles.Followed(launch)
        written = written_arguments(launch, frames[0]) if frames else {}
        return cls(
            kernel=launch.kernel.__name__,
            call=place_of(frames[0]) if frames else None,
            constants={k: v for k, v in launch.constants.items() if is_plain(v)},
            constexprs=launch.constants.keys() & launch.kernel.arg_names,
            numbers={k: v for k, v in launch.arguments.items() if is_int(v)},
            passed={name: ast.unparse(node) for name, node in written.items()},
            variables=[each for frame in frames for each in _variables(frame, script)],
            tuned=autotune.configs_of(launch.outermost),
            parameters=launch.kernel.arg_names,
            tiles={name: (followed.given[name], followed.is_free(name)) for name in followed.tiles},
            leads=followed.leads(),
            doubts=followed.doubts(),
        )

    def named(self, name: str) -> list[Variable]:
        """Return the variables of that name. Of those with one value, the outermost feeds the rest."""
        by_value = {repr(each.value): each for each in self.variables if each.name == name}
        return list(by_value.values())

    def namesakes(self, constexpr: str) -> list[Variable]:
        """Return the variables that may reach it indirectly, as through **config."""
        is_literal = self.passed.get(constexpr, "").isdecimal()
        same = [v for v in self.named(constexpr) if v.value == self.constants[constexpr]]
        return [] if is_literal else same

    def feeding(self, parameter: str) -> list[Variable]:
        """Return the variable that the launch passes for that parameter, and for no other."""
        text, value = self.passed.get(parameter), (self.numbers | self.constants).get(parameter)
        is_shared = parameter in self.constexprs and any(
            self.passed.get(other) == text for other in self.constexprs - {parameter}
        )
        found = [] if text is None or is_shared else self.named(text)
        return [each for each in found if getattr(each.value, "value", each.value) == value]


@functools.lru_cache(maxsize=64)
def _settable(source: str, function: str, is_script: bool) -> set[str]:
    tree, names, fixed = ast.parse(source), set[str](), set[str]()
    for scope in (node for name, node in scopes(tree) if name == function):
        names |= parameters(scope)
        for _, statement in own_statements(scope):
            value = getattr(statement, "value", None)
            is_direct = value and _OF_A_TENSOR.search(re.sub(r"\(.*\)", "()", ast.unparse(value)))
            (fixed if is_direct else names).update(assigned_by(statement))
    if not (function or is_script):  # it has been imported, and what was computed then stays
        outside = (n for n in tree.body if not isinstance(n, ast.FunctionDef | ast.ClassDef))
        used = (n for statement in outside for n in ast.walk(statement) if isinstance(n, ast.Name))
        fixed |= {node.id for node in used if isinstance(node.ctx, ast.Load)}
    return names - fixed


def _variables(frame: FrameType, script: str | None) -> Iterable[Variable]:
    code, module = frame.f_code, frame.f_globals.get("__name__", "")
    source, function = "".join(linecache.getlines(code.co_filename)), code.co_name
    places = [] if function == "<module>" else [(function, frame.f_locals)]
    if module != MAIN or code.co_filename == script:
        places.append(("", frame.f_globals))
    for function, values in places:
        for name in sorted(_settable(source, function, module == MAIN) & values.keys()):
            if is_plain(values[name]) and not name.startswith("__"):
                yield Variable(module, function, name, values[name])


class Names:
    def __init__(
        self,
        sightings: list[Sighting],
        kernel: str | None,
        options: set[str],
        of_test: Iterable[str],
        script: str,
    ) -> None:
        """`of_test` are its parameters, and `script` is the text if the code is no test."""
        if kernel and sightings:
            try:
                require("launched kernel", kernel, dict.fromkeys(e.kernel for e in sightings))
            except XnbError as error:
                raise NoSuchAxis(str(error)) from None
        self.sightings = [each for each in sightings if kernel in (None, each.kernel)]
        self._kernel, self._options, self._of_test = kernel, options, set(of_test)
        self._script = script
        self.notes: list[str] = []
        self.doubts: list[str] = []

    def bind(self, axis: str, values: Axes) -> Binding:
        if axis in self._of_test:
            return {"kind": "parameter"}
        found: dict[object, Binding] = {}
        for each in self.sightings:
            variables = each.named(axis)
            if axis in each.constexprs or (not variables and axis in each.numbers):
                variables = each.feeding(axis)
            elif axis in self._options:
                variables = []
            for variable in variables:
                for value in values[axis]:
                    like(variable.value, value)  # raises for a value that cannot be
                found[variable] = variable.binding()
            if not variables and axis in each.constexprs and (namesakes := each.namesakes(axis)):
                found[namesakes[0]] = namesakes[0].binding() | {"kernel": each.kernel}
            elif not variables and axis in each.constexprs:
                found[f"a constexpr of {each.kernel}"] = self.at_launch(
                    "constexpr", axis, each.kernel
                )
                if axis in each.doubts and values[axis] != [each.constants.get(axis)]:
                    self.doubts.append(each.doubts[axis])
        kernels = {each.kernel for each in self.sightings if axis in each.constexprs}
        if len(found) > 1 and len(kernels) == 1:  # its launches set it in different ways
            return self.at_launch("constexpr", axis, kernels.pop())
        if len(found) > 1:
            things = " and ".join(map(str, found))
            fix = "Rename one." if self._kernel else "Choose a kernel with kernel= (--kernel)."
            raise XnbError(f"{axis} is {things}. {fix} {self.listing()}")
        if found:
            return next(iter(found.values()))
        if axis in self._options:
            return self.at_launch("option", axis, self._kernel)
        return self._as_number(axis)

    def at_launch(self, kind: Any, axis: str, kernel: str | None) -> Binding:
        binding: Binding = {"kind": kind, "kernel": kernel} if kernel else {"kind": kind}
        chosen = [each for each in self.sightings if kernel in (None, each.kernel)]
        calls = [
            each.call for each in chosen if each.call and not (each.tuned or axis in each.leads)
        ]
        if calls and len(calls) == len(chosen):
            binding["calls"] = calls
            if kind == "constexpr":
                binding["position"] = chosen[0].parameters.index(axis)
        return binding

    def _as_number(self, axis: str) -> Binding:
        """A size that the script writes as a number wherever it needs it."""
        sizes = {each.numbers[axis] for each in self.sightings if axis in each.numbers}
        size = min(sizes) if len(sizes) == 1 else 0
        if size >= _SMALLEST_SIZE and (nodes := sized_numbers(ast.parse(self._script), size)):
            lines = ", ".join(map(str, sorted({node.lineno for node in nodes})))
            self.notes.append(f"{axis} takes the place of the number {size}, in line(s) {lines}.")
            return {"kind": "number", "number": size}
        what = "is computed by the code, so it cannot be an axis" if sizes else "is not in the code"
        near = (
            "" if sizes else suggest(axis, [n for names in self._kinds().values() for n in names])
        )
        raise NoSuchAxis(f"{axis} {what}.{near} {self.listing()}")

    def _kinds(self) -> dict[str, list[str]]:
        usual: list[str] = [
            n for n in ("num_warps", "num_stages", "buffer_size_limit") if n in self._options
        ]
        kinds: dict[str, list[str]] = {
            "the test's parameters": sorted(self._of_test),
            "launch options such as": usual,
        }
        for each in self.sightings:
            kinds[f"{each.kernel}'s constexprs"] = sorted(each.constexprs)
            for variable in each.variables:
                names = kinds.setdefault(f"variables of {variable.function or 'the script'}", [])
                names += [variable.name] * (variable.name not in names)
        return kinds

    def listing(self) -> str:
        parts = (f"{k} {', '.join(v[:_MAX_LISTED])}" for k, v in self._kinds().items() if v)
        return f"These can be swept: {'; '.join(parts)}."

    def shapes_inputs(self, axis: str, binding: Binding) -> bool:
        """Whether it changes the problem, and not only how that is worked on."""
        is_tile = is_tile_name(axis) or any(
            each.passed.get(name) == binding.get("name", axis)
            for each in self.sightings
            for name in each.constexprs
            if is_tile_name(name)
        )
        return binding["kind"] not in ("option", "constexpr") and not is_tile

    def as_launched(self, option: str, usual: int) -> Value:
        """Return the option's value in the code, or AS_WRITTEN if its launches differ in it."""
        used = {each.constants.get(option, usual) for each in self.sightings} or {usual}
        return used.pop() if len(used) == 1 else AS_WRITTEN

    def free_tiles(self) -> dict[str, dict[str, tuple[int, bool]]]:
        """Return each kernel's tiles, with their values and whether a change keeps the answer."""
        return {each.kernel: each.tiles for each in self.sightings}

    def defaults(
        self, option: str, values: tuple[int, ...]
    ) -> tuple[Axes, list[Config], str | None]:
        """Choose what cannot change a right answer: an axis, or else one tuner's configurations."""
        tuners = {each.kernel: each.tuned for each in self.sightings if each.tuned[1:]}
        if len(tuners) == 1:
            ((kernel, configs),) = tuners.items()
            self.notes.append(
                f"No axis was given, so xnb tried the configurations of {kernel}'s tuner."
            )
            return {}, configs, kernel
        written = self.as_launched(option, usual_value(option, values))
        chosen: list[Value] = [*values, written]
        if option == "num_warps":
            used = [each.constants.get(option, 4) for each in self.sightings] or [4]
            chosen = [max(1, min(used) // 4), written, min(32, 2 * max(used))]
        listed = ", ".join(map(str, ordered(chosen)))
        self.notes.append(f"No axis was given, so xnb tried {option} = {listed}.")
        return {option: ordered(chosen)}, [], self._kernel
