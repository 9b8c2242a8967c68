"""The smaller forms of a draft, the most promising first."""

from __future__ import annotations

import ast
import builtins
import dataclasses
from collections.abc import Iterator

from xnb.isolate import case_edits, dead_code, kernel_edits, trees
from xnb.isolate.draft import Draft, Edit
from xnb.isolate.trees import replaced, without
from xnb.model.axes import Config, is_int


def edits(draft: Draft, keep_reference: bool, offending: int | None) -> Iterator[Edit]:
    tree, kernels = draft.tree, trees.kernels(draft.tree)
    yield kernel_edits.settled_branches(tree)
    # Sizes come next, since all that follows is then quicker.
    yield from case_edits.smaller_passing_sizes(draft.failing, draft.passing)
    yield from case_edits.smaller_configurations(draft.failing)
    unused = [] if keep_reference else [trees.functions(tree).get("reference")]
    lean = replaced(tree, without(unused))
    yield Edit(
        without([*unused, *dead_code.unused_globals(lean), *dead_code.dead_in_kernels(tree)])
    )
    yield Edit(without(unused))
    yield Edit(without(dead_code.unused_globals(tree)))
    yield from case_edits.fewer_outputs(tree)
    yield from case_edits.fewer_launches(tree)
    for kernel in kernels:
        yield from kernel_edits.fewer_statements(kernel)
        yield from kernel_edits.unwrapped(kernel)
        yield from kernel_edits.earlier_values_stored(kernel)
    yield from case_edits.smaller_constants(tree)
    yield from case_edits.one_program(tree)
    for kernel in kernels:
        yield from kernel_edits.simpler_values(kernel)
    yield from kernel_edits.inlined_helpers(tree)
    yield _all_at_once(draft, offending)
    yield from _harmless(draft)
    yield from case_edits.fewer_host_branches(tree)


def _harmless(draft: Draft) -> Iterator[Edit]:
    """Those that should change no result."""
    for kernel in trees.kernels(draft.tree):
        yield from kernel_edits.fewer_targets(kernel)
        yield from kernel_edits.folded_constants(kernel)
        yield from kernel_edits.inlined_variables(kernel, copies_only=True)
        yield from kernel_edits.inlined_variables(kernel, copies_only=False)
    yield from case_edits.fewer_arguments(draft)
    yield from case_edits.fewer_inputs(draft.tree)
    yield from case_edits.dead_host_code(draft.tree)


def _all_at_once(draft: Draft, offending: int | None) -> Edit:
    """One run then does for many."""
    last = draft
    while new := next(filter(None, (applied(last, e, offending) for e in _harmless(last))), None):
        last = new
    return Edit({draft.tree: last.tree}, last.failing)


def applied(draft: Draft, edit: Edit, offending: int | None) -> Draft | None:
    """None if it is no smaller, cannot work, or touches the offending line."""
    tree = replaced(draft.tree, edit.changes)
    # If dead code is still there, the fault needs it.
    for find_dead in (dead_code.dead_in_kernels, dead_code.unused_globals):
        if all(isinstance(each, ast.Pass) for each in find_dead(draft.tree)):
            tree = replaced(tree, without(find_dead(tree)))
    failing = edit.config or draft.failing
    passing = edit.passing or draft.passing and _moved_along(draft.passing, draft.failing, failing)
    new = dataclasses.replace(draft, tree=tree, failing=failing, passing=passing)
    if passing == failing or new.size >= draft.size:
        return None
    if _undefined(tree) - _undefined(draft.tree):
        return None
    return new if _from_line(tree, offending) == _from_line(draft.tree, offending) else None


def _moved_along(passing: Config, old: Config, new: Config) -> Config:
    moved = {}
    for name, value in new.items():
        good, was = passing[name], old[name]
        if good == was:
            moved[name] = value
        elif is_int(good) and is_int(was) and is_int(value) and name != "n" and value != was:
            moved[name] = max(1, good * value // was)
        else:
            moved[name] = good
    return moved


def _from_line(tree: ast.Module, line: int | None) -> list[str]:
    found = [each for each in trees.statements(tree) if line and line in trees.origins(each)]
    return list(map(trees.first_line, found))


def _undefined(tree: ast.Module) -> set[str]:
    """The names that a kernel reads before anything has given them a value."""
    found = set()
    outside = [each for each in tree.body if not isinstance(each, ast.FunctionDef)]
    known_to_all = trees.writes(node for each in outside for node in ast.walk(each))
    known_to_all |= {*trees.functions(tree), *vars(builtins)}
    for kernel in trees.kernels(tree):
        known = known_to_all | trees.parameters(kernel).keys()
        for statement in trees.statements(kernel):
            found |= trees.reads(trees.own_nodes(statement)) - known
            known |= trees.writes(trees.own_nodes(statement))
    return found
