"""The patches to try: rewrites of the kernel, launch options, limits on a tile, and switches."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from xnb.model.axes import Config, is_pow2, is_tile_name
from xnb.model.jobs import Setting
from xnb.model.program import MAIN as MAIN_MODULE
from xnb.model.workaround import Change
from xnb.pysource import trees
from xnb.pysource.edits import Edits
from xnb.pysource.reading import assigned_by, bound_names, own_statements, parsed, scopes
from xnb.workaround.code import MAIN, FoundLaunch, Key, Patch, UsersCode, launches_in
from xnb.workaround.kernel import KernelText
from xnb.workaround.rewrites import Rewrite

_NEAR = 3  # lines from the first wrong one
_HALVINGS, _DOUBLINGS = 6, 2


@dataclass(frozen=True)
class Focus:
    """What is known of the failure that the patches are for."""

    config: Config
    kernel: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class _Spot:
    key: Key
    function: str
    number: int  # among the function's expressions
    line: int
    is_focus: bool  # in the kernel that failed, or in a helper of it


class Candidates:
    """Offers patches that each add one change to `patch`."""

    def __init__(self, code: UsersCode, patch: Patch, focus: Focus) -> None:
        self._code, self._patch, self._focus = code, patch, focus
        named = [each for each in code.launches if each.site["kernel"] == focus.kernel]
        self.launches = named or code.launches

    def rewrites(self, rows: list[Rewrite]) -> Iterator[Patch]:
        """Offer each rewrite at one place, from the first wrong line outward, and then at all."""
        places = [(row, self._places(row)) for row in rows]
        for is_near in (True, False):
            for row, found in places:
                single = [
                    each for each in found if each.is_focus and self._is_near(each) == is_near
                ]
                yield from self._applied(row, ([place] for place in single))
        for row in rows:
            yield from self.everywhere(row)

    def everywhere(self, row: Rewrite) -> Iterator[Patch]:
        """Offer a rewrite at all its places in the kernel that failed, and then in all kernels."""
        places = self._places(row)
        return self._applied(row, [[place for place in places if place.is_focus], places])

    def _is_near(self, place: _Spot) -> bool:
        return abs(place.line - (self._focus.line or place.line)) <= _NEAR

    def _kernel(self, edits: Edits, name: str) -> KernelText | None:
        function = next((each for each in trees.kernels(edits.tree) if each.name == name), None)
        return KernelText(edits, function) if function else None

    def _places(self, row: Rewrite) -> list[_Spot]:
        in_focus = {each for launch in self.launches for each in launch.functions}
        found = []
        for key, name in dict.fromkeys(f for each in self._code.launches for f in each.functions):
            if kernel := self._kernel(self._code.edits(self._patch, key), name):
                for number, node in enumerate(kernel.expressions()):
                    if row.apply(kernel, node):
                        line = self._code.line_of(key, node)
                        found.append(_Spot(key, name, number, line, (key, name) in in_focus))
        return sorted(found, key=lambda place: abs(place.line - (self._focus.line or 0)))

    def _applied(self, row: Rewrite, choices: Iterable[list[_Spot]]) -> Iterator[Patch]:
        for places in filter(None, choices):
            edits = {place.key: self._code.edits(self._patch, place.key) for place in places}
            for key, name in dict.fromkeys((place.key, place.function) for place in places):
                kernel = self._kernel(edits[key], name)
                assert kernel
                chosen = {
                    each.number for each in places if (each.key, each.function) == (key, name)
                }
                for number, node in enumerate(kernel.expressions()):
                    if number in chosen:
                        row.apply(kernel, node)
            what = row.what + (f", in {len(places)} places" if len(places) > 1 else "")
            for patch in self._with(edits, what, row.same_if, places[0].line):
                yield replace(patch, rewrites=True)

    def _with(self, edits: dict[Key, Edits], what: str, same_if: str, line: int) -> Iterator[Patch]:
        texts = {key: each.text() for key, each in edits.items()}
        file = self._code.name_of(next(iter(edits)))
        changes = (*self._patch.changes, Change(what=what, same_if=same_if, file=file, line=line))
        if all(map(parsed, texts.values())):  # a statement may have shared its line with another
            yield replace(self._patch, texts=self._patch.texts | texts, changes=changes)

    def options(
        self, main: tuple[str, tuple[int, ...]], settings: list[Setting]
    ) -> Iterator[Patch]:
        """Offer other values of the vendor's main option, the nearest first, and its other options."""
        option, values = main
        for launch in self.launches:
            now = launch.site["numbers"].get(option, 0)
            others = sorted(
                {*values, 2 * values[-1]} - {now}, key=lambda v: (v < now, abs(v - now))
            )
            wanted: list[tuple[str, object]] = [(option, value) for value in others]
            wanted += [
                (each["name"], each["value"]) for each in settings if each["kind"] == "option"
            ]
            for name, value in [*wanted, ("num_stages", 1)]:
                yield from self._set(launch, name, repr(value), f"launch with `{name}={value!r}`")

    def limits(self) -> Iterator[Patch]:
        """Offer an upper limit for each tile, the mildest first, and then a lower one."""
        steps = [-at for at in range(1, _HALVINGS + 1)] + list(range(1, _DOUBLINGS + 1))
        for step in steps:
            for launch in self.launches:
                for name, now in (self._variables() | launch.site["numbers"]).items():
                    if is_tile_name(name) and is_pow2(now) and (limit := int(now * 2**step)):
                        bound, word = ("min", "most") if step < 0 else ("max", "least")
                        what = f"keep `{name}` at {limit:,} at {word}"
                        for patch in self._set(launch, name, f"{bound}($, {limit})", what):
                            yield replace(patch, resizes=True)

    def _variables(self) -> dict[str, int]:
        """Return the axes that are variables of the user's code, such as `block_size`."""
        bindings = self._code.source.facts.get("bindings", {})
        values = {k: self._focus.config.get(k) for k, v in bindings.items() if "name" in v}
        return {name: value for name, value in values.items() if isinstance(value, int)}

    def _set(self, launch: FoundLaunch, name: str, template: str, what: str) -> Iterator[Patch]:
        """Offer to give an option or a tile a new value, in which `$` is the old one."""
        source, is_axis = self._code.source, name in self._focus.config
        binding = source.facts.get("bindings", {}).get(name)
        key: Key | None = launch.call and launch.call[0]
        if is_axis and not source.program:
            key = MAIN
        elif binding and "name" in binding:
            module = binding.get("module", MAIN_MODULE)
            key = MAIN if module == MAIN_MODULE else self._code.key_of_module(launch, module)
        if key is None:
            return
        edits = self._code.edits(self._patch, key)
        node: ast.stmt | ast.expr | None
        if is_axis and not source.program:
            node = _set_in_case(edits, name, template)
        elif binding and "name" in binding:
            node = _set_variable(edits, binding["function"], binding["name"], template)
        else:
            assert launch.call
            node = _set_argument(
                edits, launches_in(edits.tree)[launch.call[1]], launch, name, template
            )
        same_if = "the result does not depend on the tile" if "$" in template else ""
        for patch in (
            self._with({key: edits}, what, same_if, self._code.line_of(key, node)) if node else ()
        ):
            yield (
                replace(patch, freed=patch.freed | {name}) if is_axis and source.program else patch
            )

    def switches(self, settings: list[Setting]) -> Iterator[Patch]:
        """Offer the vendor's switches. They come last, since they stay on for later kernels too."""
        for setting in (each for each in settings if each["kind"] == "switch"):
            for key, number in filter(None, (launch.call for launch in self.launches)):
                edits = self._code.edits(self._patch, key)
                call = launches_in(edits.tree)[number]
                statement = _statement_with(edits, call)
                if "os" not in bound_names(edits.tree, with_locals=False):
                    edits.add_line(statement, "import os")
                for name in setting["name"].split():
                    edits.add_line(statement, f'os.environ["{name}"] = "{setting["value"]}"')
                what = f"set `{setting['name']}` to `{setting['value']}`"
                yield from self._with({key: edits}, what, "", self._code.line_of(key, call))


def _statement_with(edits: Edits, node: ast.AST) -> ast.stmt:
    return next(each for each in trees.statements(edits.tree) if node in trees.own_nodes(each))


def _set_in_case(edits: Edits, name: str, template: str) -> ast.stmt | None:
    """A case gets its axes as arguments of `launch`, so they are set at its top."""
    launch = trees.functions(edits.tree).get("launch")
    if launch is None or not (name in trees.parameters(launch) or launch.args.kwarg):
        return None
    if launch.args.kwarg and name not in trees.parameters(launch):
        name = f'{launch.args.kwarg.arg}["{name}"]'
    first = launch.body[-1 if len(launch.body) == 1 else int(bool(ast.get_docstring(launch)))]
    edits.add_line(first, f"{name} = {template.replace('$', name)}")
    return first


def _set_variable(edits: Edits, function: str, name: str, template: str) -> ast.stmt | None:
    scope = dict(scopes(edits.tree)).get(function, ast.Pass())
    found = [each for _, each in own_statements(scope) if name in assigned_by(each)]
    if not found or isinstance(found[-1], ast.For):
        return None
    edits.add_line(found[-1], f"{name} = {template.replace('$', name)}", after=True)
    return found[-1]


def _set_argument(
    edits: Edits, call: ast.Call, launch: FoundLaunch, name: str, template: str
) -> ast.stmt | ast.expr | None:
    """A tile that is a variable is set where that is assigned, so that the grid follows it."""
    given = {each.arg: each.value for each in call.keywords}
    names = [each for each in launch.site["parameters"] if each not in given]
    stars = [at for at, each in enumerate(call.args) if isinstance(each, ast.Starred)]
    if stars:
        given |= dict(zip(reversed(names), reversed(call.args[stars[-1] + 1 :])))
    given |= dict(zip(names, call.args[: stars[0] if stars else None]))
    value = given.get(name)
    if value is None:
        if "$" in template:
            return None
        edits.add_argument(call, f"{name}={template}")
    elif isinstance(value, ast.Name) and "$" in template:
        function = [f for f, scope in scopes(edits.tree) if call in ast.walk(scope)][-1]
        return _set_variable(edits, function, value.id, template)
    else:
        edits.replace(value, template.replace("$", edits.written(value)))
    return call
