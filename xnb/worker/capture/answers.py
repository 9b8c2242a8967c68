"""From the checks of a launch to what its case returns, and what the reference must."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from torch.utils._pytree import tree_leaves

from xnb.model.axes import is_int
from xnb.worker.capture.check import Check
from xnb.worker.capture.data import Data
from xnb.worker.capture.parts import Parts, numbers_in
from xnb.worker.capture.recipe import Recipe, run, variable
from xnb.worker.capture.space import SLOTS
from xnb.worker.capture.statements import Statements, Untraceable
from xnb.worker.capture.tape import RANDOM, Step, Value, history, is_unfilled
from xnb.worker.tensors import to_host

if TYPE_CHECKING:
    from xnb.worker.capture.draft import Draft

_READ = "the code computes with numbers that it takes out of its tensors"


def by_recipe(draft: Draft, inputs: Recipe, checks: list[Check]) -> tuple[Parts, Recipe, int]:
    """The reference repeats the code's torch calls. Also gives the time of its last number."""
    wanted = {step for check in checks for step in history([check.want], check.time)}
    drawn = [step for step in wanted if RANDOM.search(step.name)]
    shared = {*inputs.steps, *drawn}
    shared.update(*(history(step.inputs, step.time) for step in drawn))
    own = sorted(wanted - shared, key=lambda step: step.time)
    after = _steps_after(draft, checks)
    # Tensors that the kernel does not get, but the code around it does.
    values = dict(draft.values)
    for value in [*_taken(own, [c.want for c in checks]), *_taken(after, [c.got for c in checks])]:
        if value not in values.values():
            values[f"extra{len(values) - len(draft.values) + 1}"] = value
    recipe = Recipe(values, draft.step.time, draft.seed, shared)
    until = max(draft.step.time, _last_number([*own, *after]))
    if recipe.was_read(until, random_only=True) or _is_read(own, until):
        raise Untraceable(_READ)
    names = {value: f"inputs[{key!r}]" for key, value in values.items()}
    parts = _with_results(draft, checks, after, names)
    parts = _with_reference(draft, parts, checks, own, names, recipe.make(redraw=True))
    return parts, recipe, until


def by_calls(draft: Draft, data: Data, checks: list[Check]) -> Parts:
    """The reference repeats the code's torch calls, on arguments that came from elsewhere."""
    given = set(history(draft.values.values(), draft.step.time))
    own = sorted(
        {s for c in checks for s in history([c.want], c.time)} - given, key=lambda s: s.time
    )
    taken, after = _taken(own, [c.want for c in checks]), _steps_after(draft, checks)
    used = {id(value.writes) for value in taken}
    unused = [
        v for v in draft.values.values() if id(v.writes) not in used and draft.step not in v.writes
    ]
    if any(RANDOM.search(step.name) for step in own) or data.notes and unused:
        raise Untraceable("what it expects does not come from the kernel's arguments alone")
    if _is_read([*given, *own], _last_number(own)):
        raise Untraceable(_READ)
    _require_own_outputs(draft, data)
    names = {
        value: _view(draft, value) for value in [*taken, *_taken(after, [c.got for c in checks])]
    }
    parts = _with_results(draft, checks, after, names)
    return _with_reference(draft, parts, checks, own, names, to_host(draft.tensors, fresh=True))


def by_data(draft: Draft, data: Data, checks: list[Check]) -> Parts:
    """The reference is the values that the code expected, so the inputs must be its very own."""
    _require_own_outputs(draft, data)
    after = _steps_after(draft, checks)
    names = {value: _view(draft, value) for value in _taken(after, [c.got for c in checks])}
    parts = _with_results(draft, checks, after, names)
    for name, check in zip(parts.outputs, checks):
        data.add({f"want_{name}": check.expected.clone()}, blank=False)
    if data.notes:
        raise Untraceable("the values are too many to keep")
    expected = {name: f"inputs['want_{name}']" for name in parts.outputs}
    return _with_slots(draft, dataclasses.replace(parts, expected=expected), checks)


def _with_reference(
    draft: Draft,
    parts: Parts,
    checks: list[Check],
    steps: list[Step],
    names: dict[Value, str],
    inputs: dict[str, Any],
) -> Parts:
    expected = {
        name: names.setdefault(c.want, f"want_{name}") for name, c in zip(parts.outputs, checks)
    }
    reference = Statements(steps, names, None).lines
    scope = run(reference, {"inputs": inputs})
    for text, check in zip(expected.values(), checks):
        if not check.accepts(eval(text, scope), check.expected):
            raise Untraceable("xnb gets another answer when it repeats the torch calls")
    parts = dataclasses.replace(parts, reference=reference, expected=expected)
    return _with_slots(draft, parts, checks)


def require_fair(draft: Draft, check: Check) -> None:
    """Whichever way it is written, the check must not blame this launch for something else."""
    given = history(draft.values.values(), draft.step.time)
    steps = [
        step for step in history([check.got, check.want], check.time) if step is not draft.step
    ]
    if not check.passes and any(step.function is None for step in [*given, *steps]):
        raise Untraceable("it fails, and another kernel may be the cause")
    leaves = tree_leaves([(step.args, step.kwargs) for step in steps if step not in given])
    numbers = set(filter(is_int, leaves)) - draft.extents
    for tile in draft.space.axes.keys() & draft.space.tiles:
        if draft.space.captured[tile] in numbers - {1} and len(draft.space.axes[tile]) > 1:
            raise Untraceable(f"what it expects may depend on {tile}")


def _require_own_outputs(draft: Draft, data: Data) -> None:
    if any(not is_unfilled(draft.values[key], draft.step.time) for key in data.blanked):
        raise Untraceable("the old values of an output are not kept")


def _last_number(steps: Iterable[Step]) -> int:
    """When a call last took a plain number, which the code may have read from a tensor."""
    return max((step.time for step in steps if step.takes_a_number), default=0)


def _is_read(steps: Iterable[Step], before: int) -> bool:
    return any(step.read_at is not None and step.read_at < before for step in steps)


def _steps_after(draft: Draft, checks: list[Check]) -> list[Step]:
    steps = {s for c in checks for s in history([c.got], c.time, since=draft.step.time + 1)}
    if any(RANDOM.search(step.name) for step in steps):
        raise Untraceable("it mixes the result with new random numbers")
    if _is_read(steps, _last_number(steps)):
        raise Untraceable(_READ)
    return sorted(steps, key=lambda step: step.time)


def _taken(steps: list[Step], results: list[Value]) -> list[Value]:
    """The values that these steps use, and do not make."""
    used = [*(value for step in steps for value in step.inputs), *results]
    return [value for value in dict.fromkeys(used) if value.made_by not in steps]


def _view(draft: Draft, value: Value) -> str:
    dtype, *layout = value.form
    for key, argument in draft.values.items():
        if argument.writes is value.writes and argument.form[0] == dtype:
            strided = f".as_strided({', '.join(map(str, layout))})"
            return f"inputs[{key!r}]{'' if argument.form == value.form else strided}"
    raise Untraceable("the result is combined with a tensor that the kernel does not get")


def _written(draft: Draft, check: Check) -> list[str]:
    """The kernel's outputs that the check looks at."""
    steps = history([check.got], check.time, since=draft.step.time)
    used = [check.got, *(value for step in steps for value in step.inputs)]
    memories = {id(value.writes) for value in used if draft.step in value.writes}
    return [key for key, value in draft.values.items() if id(value.writes) in memories]


def _with_results(
    draft: Draft, checks: list[Check], after: list[Step], names: dict[Value, str]
) -> Parts:
    outputs: dict[str, str] = {}
    for check in checks:
        if check.got.form[:2] != check.want.form[:2]:
            raise Untraceable("its two sides differ in shape or dtype")
        key = _written(draft, check)[-1]
        name = f"{key}_{len(outputs) + 1}" if key in outputs else key
        outputs[name] = names.setdefault(check.got, f"got_{variable(name)}")
    lines = Statements(after, names, f"inputs[{next(iter(draft.values))!r}].device").lines
    rtol, atol = (max(each) for each in zip(*(check.tolerance() for check in checks)))
    return dataclasses.replace(
        draft.bare, outputs=outputs, after=lines, tol={"rtol": rtol, "atol": atol}
    )


def _with_slots(draft: Draft, parts: Parts, checks: list[Check]) -> Parts:
    """Partial results that the code then reduces need a slot for each program, at any tile."""
    space = draft.space
    for tile, axis in space.slots.items():
        buffers = space.flow.stored_by_program(tile, axis) & draft.values.keys()
        checked = [check for check in checks if buffers & set(_written(draft, check))]
        if not checked:
            continue
        count, made = space.sizes[axis], {key: draft.values[key].made_by for key in buffers}
        numbers = numbers_in([*parts.after, *parts.reference, *parts.arguments.values()])
        taken = _taken(_steps_after(draft, checks), [])
        if (
            any(count in check.want.form[1] for check in checked)
            or numbers & {count, space.captured[tile]} - {1}
            or any(draft.tensors[key].shape != (count,) for key in buffers)
            or any(not step or step.name not in ("empty", "zeros") for step in made.values())
            or any(draft.step in v.writes and v not in draft.values.values() for v in taken)
        ):
            raise Untraceable(f"what it expects depends on {tile}")
        new = [
            f"{k!r}: inputs[{k!r}].new_{step.name}(grid[{axis}])"
            for k, step in made.items()
            if step
        ]
        parts = dataclasses.replace(
            parts,
            before=[
                *parts.before,
                f"inputs = inputs | {{{', '.join(new)}}}  # a slot for each program",
            ],
            limits=parts.from_one(tile),
            notes=[note for note in parts.notes if not note.endswith(SLOTS)],
        )
    return parts
