"""Find what each axis is in the user's code, from the launches of a first run."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from xnb.model.axes import ENV_PREFIX, Axes, Config, Value, is_int, is_tile_name, ordered
from xnb.model.errors import UnknownAxis, XnbError, require, suggest
from xnb.model.header import CaseFacts
from xnb.model.program import AS_WRITTEN, MAIN, Binding
from xnb.model.vendors import usual_value
from xnb.model.versions import TRITON_AXIS
from xnb.pysource.reading import assigned_by, own_statements, parameters, scopes, sized_numbers
from xnb.worker import autotune
from xnb.worker.freezing.frozen import piece_file, place_of
from xnb.worker.hook.recorder import Launch, users_frames
from xnb.worker.program.launching import ProgramLauncher
from xnb.worker.program.variables import is_plain, like
from xnb.worker.tiles.call_site import written_call
from xnb.worker.tiles.space import FollowedLaunch

# A tensor decides these, and would not follow a change.
_OF_A_TENSOR = re.compile(r"\.(shape|ndim|dtype|device)\b|\.(numel|size|stride|dim)\(|\blen\(")
_SMALLEST_SIZE = 10  # a smaller number is too likely to mean something else as well
_MAX_LISTED = 30
_MAX_TUNED = 256
_USUAL_OPTIONS = ("num_warps", "num_stages", "buffer_size_limit")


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


class Sighting:
    """What a launch shows of the code's names. It holds no tensor."""

    def __init__(self, launch: Launch, launcher: ProgramLauncher) -> None:
        frames, followed = users_frames(launch.caller), FollowedLaunch(launch)
        script = None if launcher.is_test else piece_file(launcher.main_piece)
        _, written = written_call(launch, frames[0] if frames else None)
        self.kernel, self.parameters = launch.kernel.__name__, launch.kernel.arg_names
        self.call = place_of(frames[0]) if frames else None
        self.constants = {k: v for k, v in launch.constants.items() if is_plain(v)}  # options too
        self.constexprs: set[str] = launch.constants.keys() & self.parameters
        self.numbers = {k: v for k, v in launch.arguments.items() if is_int(v)}
        self.passed = {name: ast.unparse(node) for name, node in written.items()}
        self.variables = [each for frame in frames for each in _variables(frame, script)]
        self.tuned = autotune.configs_of(launch.outermost)
        self.tiles = {t: (followed.given[t], followed.is_free(t)) for t in followed.tiles}
        self.doubts = {tile: followed.doubt(tile) for tile in followed.tiles}
        self.leads = followed.leads()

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
    """Return the variables of a function, or of the module, that an axis can set."""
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
    """Yield what an axis can set in a frame. Of `__main__`, only the script's globals count."""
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
    """Binds the axes, or chooses some. `listed` has each set of parameters that a test lists."""

    def __init__(
        self, launcher: ProgramLauncher, sightings: list[Sighting], listed: list[Config]
    ) -> None:
        self._launcher, self._all, self._listed = launcher, sightings, listed
        self._kernel, self._options = launcher.program.get("kernel"), launcher.options
        self._sightings = [each for each in sightings if self._kernel in (None, each.kernel)]
        self._notes: list[str] = []
        self._doubts: list[str] = []
        self._unknown: dict[str, str] = {}  # by axis: the error. Another test may have that axis
        try:
            if self._kernel and sightings:
                require("launched kernel", self._kernel, dict.fromkeys(e.kernel for e in sightings))
        except XnbError as error:
            self._kernel, self._unknown["kernel"] = None, str(error)

    def facts(self, axes: Axes, is_checked: bool) -> CaseFacts:
        given = [name for name in axes if name != TRITON_AXIS and not name.startswith(ENV_PREFIX)]
        parameters = (*self._listed[0], *self._launcher.needed)
        bindings = {name: Binding(kind="parameter") for name in parameters}
        for axis in (name for name in given if name not in parameters):
            try:
                bindings[axis] = self._bind(axis, axes[axis])
            except UnknownAxis as error:
                self._unknown[axis] = str(error)
        space, tuned, kernel = ({}, [], None) if given - self._unknown.keys() else self._defaults()
        for axis in (*space, *(tuned[0] if tuned else ())):
            kind = "option" if axis in self._options else "constexpr"
            bindings.setdefault(axis, self._at_launch(kind, axis, kernel))
        pinned = ", ".join(sorted({each.kernel for each in self._all if each.tuned[1:]}))
        if pinned and not tuned:
            choice = "takes the first configuration that fits the axes"
            self._notes.append(f"The tuner of {pinned} {choice}.")
        options = {name for each in self._all for name in each.constants.keys() - each.constexprs}
        if foreign := sorted(filter(self._launcher.is_foreign, options)):
            self._notes.append(f"This target has no {', '.join(foreign)}, so that was left out.")
        self._notes += [f"{axis} is not in this test." for axis in self._unknown]
        program = self._launcher.program | {"is_checked": is_checked, "given": sorted(axes)}
        program |= {"bindings": bindings, "tiles": {e.kernel: e.tiles for e in self._sightings}}
        program |= {"notes": self._notes, "doubts": list(dict.fromkeys(self._doubts))}
        return {
            "program": program,
            "space": space,
            "tuned_configs": [a | b for a in self._listed for b in tuned[:_MAX_TUNED] or [{}]],
            "accepted": sorted(bindings),
            "unknown": self._unknown,
            "required": [],
            "input_axes": [k for k, v in bindings.items() if self._shapes_inputs(k, v)],
            "has_reference": is_checked,
        }

    def _bind(self, axis: str, values: list[Value]) -> Binding:
        found: dict[object, Binding] = {}
        for each in self._sightings:
            variables = each.named(axis)
            if axis in each.constexprs or (not variables and axis in each.numbers):
                variables = each.feeding(axis)
            elif axis in self._options:
                variables = []
            for variable in variables:
                for value in values:
                    like(variable.value, value)  # raises for a value that cannot be
                found[variable] = variable.binding()
            if variables or axis not in each.constexprs:
                continue
            if namesakes := each.namesakes(axis):
                found[namesakes[0]] = namesakes[0].binding() | {"kernel": each.kernel}
                continue
            found[f"a constexpr of {each.kernel}"] = self._at_launch("constexpr", axis, each.kernel)
            if (doubt := each.doubts.get(axis)) and values != [each.constants.get(axis)]:
                self._doubts.append(doubt)
        kernels = {each.kernel for each in self._sightings if axis in each.constexprs}
        if len(found) > 1 and len(kernels) == 1:  # its launches set it in different ways
            return self._at_launch("constexpr", axis, kernels.pop())
        if len(found) > 1:
            fix = "Rename one." if self._kernel else "Choose a kernel with kernel= (--kernel)."
            raise XnbError(f"{axis} is {' and '.join(map(str, found))}. {fix} {self._listing()}")
        if found:
            return next(iter(found.values()))
        if axis in self._options:
            return self._at_launch("option", axis, self._kernel)
        return self._as_number(axis)

    def _at_launch(self, kind: Any, axis: str, kernel: str | None) -> Binding:
        binding: Binding = {"kind": kind, "kernel": kernel} if kernel else {"kind": kind}
        chosen = [each for each in self._sightings if kernel in (None, each.kernel)]
        calls = [e.call for e in chosen if e.call and not (e.tuned or axis in e.leads)]
        if calls and len(calls) == len(chosen):
            binding["calls"] = calls
            if kind == "constexpr":
                binding["position"] = chosen[0].parameters.index(axis)
        return binding

    def _as_number(self, axis: str) -> Binding:
        """Bind a size that the script writes as a number wherever it needs it."""
        sizes = {each.numbers[axis] for each in self._sightings if axis in each.numbers}
        if not sizes:
            near = suggest(axis, [name for names in self._kinds().values() for name in names])
            raise UnknownAxis(f"{axis} is not in the code.{near} {self._listing()}")
        size, script = sizes.pop(), "" if self._launcher.is_test else self._launcher.source.text
        if sizes or size < _SMALLEST_SIZE or not (nodes := sized_numbers(ast.parse(script), size)):
            why = "is computed by the code, so it cannot be an axis"
            raise UnknownAxis(f"{axis} {why}. {self._listing()}")
        lines = ", ".join(map(str, sorted({node.lineno for node in nodes})))
        self._notes.append(f"{axis} takes the place of the number {size}, in line(s) {lines}.")
        return {"kind": "number", "number": size}

    def _kinds(self) -> dict[str, list[str]]:
        kinds = {"the test's parameters": sorted(self._listed[0])}
        kinds["launch options such as"] = [name for name in _USUAL_OPTIONS if name in self._options]
        for each in self._sightings:
            kinds[f"{each.kernel}'s constexprs"] = sorted(each.constexprs)
            for variable in each.variables:
                names = kinds.setdefault(f"variables of {variable.function or 'the script'}", [])
                if variable.name not in names:
                    names.append(variable.name)
        return kinds

    def _listing(self) -> str:
        parts = (f"{k} {', '.join(v[:_MAX_LISTED])}" for k, v in self._kinds().items() if v)
        return f"These can be swept: {'; '.join(parts)}."

    def _shapes_inputs(self, axis: str, binding: Binding) -> bool:
        """Return whether the axis changes the problem, and not only how that is worked on."""
        tiles = [e.passed.get(n) for e in self._sightings for n in e.constexprs if is_tile_name(n)]
        is_tile = is_tile_name(axis) or binding.get("name", axis) in tiles
        return binding["kind"] not in ("option", "constexpr") and not is_tile

    def _defaults(self) -> tuple[Axes, list[Config], str | None]:
        """Choose what cannot change a right answer: an axis, or else one tuner's configurations."""
        option, values = self._launcher.backend.abilities.main_option
        usual = usual_value(option, values)
        used = {each.constants.get(option, usual) for each in self._sightings} or {usual}
        written = min(used) if len(used) == 1 else AS_WRITTEN
        if self._launcher.program.get("only_as_written"):
            return {option: [written]}, [], None
        tuners = {each.kernel: each.tuned for each in self._sightings if each.tuned[1:]}
        tried = "No axis was given, so xnb tried"
        if len(tuners) == 1:
            kernel, configs = tuners.popitem()
            self._notes.append(f"{tried} the configurations of {kernel}'s tuner.")
            return {}, configs, kernel
        if option == "num_warps":
            values = max(1, min(used) // 4), min(32, 2 * max(used))
        chosen = ordered([*values, written])
        self._notes.append(f"{tried} {option} = {', '.join(map(str, chosen))}.")
        return {option: chosen}, [], self._kernel
