"""Try smaller forms of a case in parallel, and go on from the first that still shows the fault."""

from __future__ import annotations

import ast
import builtins
import dataclasses
from collections.abc import Generator, Iterator

from xnb.findings.blame import of_group
from xnb.isolate import case_edits, kernel_edits
from xnb.isolate.checker import Checked, Checker
from xnb.isolate.clock import Clock
from xnb.isolate.draft import Draft, Edit
from xnb.isolate.ir_edits import smaller_texts
from xnb.isolate.starts import ShrinkStart, cut_at_wrong_value
from xnb.model.axes import Config, is_int
from xnb.model.controls import Blame
from xnb.pysource import dead_code, trees
from xnb.pysource.trees import replaced, without
from xnb.stamps import fingerprint


def edits(draft: Draft, keep_reference: bool, offending: int | None) -> Iterator[Edit]:
    """Offer the ways to make a draft smaller, the most promising first."""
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
    """Offer the edits that should change no result."""
    for kernel in trees.kernels(draft.tree):
        yield from kernel_edits.fewer_targets(kernel)
        yield from kernel_edits.folded_constants(kernel)
        yield from kernel_edits.inlined_variables(kernel, copies_only=True)
        yield from kernel_edits.inlined_variables(kernel, copies_only=False)
    yield from case_edits.fewer_arguments(draft)
    yield from case_edits.fewer_inputs(draft.tree)
    yield from case_edits.dead_host_code(draft.tree)


def _all_at_once(draft: Draft, offending: int | None) -> Edit:
    """Join all harmless edits into one, so that one run checks them."""
    last = draft
    while new := next(filter(None, (applied(last, e, offending) for e in _harmless(last))), None):
        last = new
    return Edit({draft.tree: last.tree}, last.failing)


def applied(draft: Draft, edit: Edit, offending: int | None) -> Draft | None:
    """Apply an edit, unless it is no smaller, cannot work, or touches the offending line."""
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
    """Return the names that a kernel reads before anything has given them a value."""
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


_Candidate = tuple[str, Draft, bool]  # the edit's key, its result, and whether it only resizes


def first_draft(
    checker: Checker, start: ShrinkStart, is_ir: bool, blame: Blame | None
) -> Checked | None:
    """Return where shrinking starts, if that shows the fault. A copy must also have that `blame`."""
    for _ in range(2 if start.subject.repeats > 1 else 1):
        checked = checker.check(start.draft(is_ir))
        if checked and blame in (None, checked.blame, _as_reported(checked)):
            for keeps_loads in (False, True):
                cut = cut_at_wrong_value(checked.draft, start.wrong_line, keeps_loads)
                if smaller := cut and checker.check(cut, checked):
                    return smaller
            return checked
    return None


def _as_reported(checked: Checked) -> Blame:
    """Return the blame that a report gives, which is less sure than the checker's."""
    return of_group(checked.run, [checked.record]).blame


class Shrinker:
    def __init__(self, checker: Checker, start: Checked) -> None:
        self.best, self.tried = start, 1
        self._checker = checker
        self._offending = next(iter(start.offending), None)
        # The interpreter takes the place of the reference only where the kernel is not in doubt.
        self._keep_reference = (
            start.blame not in ("compiler", "resources") and start.record.phase != "compile"
        )
        self._rejected: set[str] = set()  # drafts

    def steps(self, clock: Clock) -> Iterator[Checked]:
        """Yield the best draft after each candidate, until a whole round finds none better."""
        while True:
            at_start = self.best
            failed: set[str] = set()  # edits, which wait for the next round
            while (yield from self._improve(clock, failed)):
                pass
            if self.best is at_start:
                return

    def _improve(self, clock: Clock, failed: set[str]) -> Generator[Checked, None, bool]:
        """Move to the earliest candidate that works, so the result does not depend on timing."""
        parent, under_way = self.best, set()
        works: dict[int, Checked] = {}

        def is_wanted(index: int) -> bool:
            return index <= min([index, *works.copy()])

        def offered() -> Iterator[tuple[int, _Candidate]]:
            for index, candidate in enumerate(self._candidates(failed)):
                if works:
                    return
                under_way.add(index)
                yield index, candidate

        def check(numbered: tuple[int, _Candidate]) -> Checked | None:
            index, (_, draft, resized) = numbered
            return self._checker.check(draft, parent, resized, lambda: is_wanted(index))

        for (index, (key, draft, _)), found in clock.each(offered(), check):
            under_way.remove(index)
            self.tried += 1
            if found:
                works[index] = found
                self.best = works[min(works)]
            elif is_wanted(index):
                failed.add(key)
                self._rejected.add(_name_of(draft))
            yield self.best
            if works and not any(map(is_wanted, under_way)):
                return True
        return False

    def _candidates(self, failed: set[str]) -> Iterator[_Candidate]:
        draft, offered = self.best.draft, set()
        for candidate in self._of_ir(draft) if draft.verbatim else self._of_source(draft, failed):
            name = _name_of(candidate[1])
            if name not in offered and name not in self._rejected:
                offered.add(name)
                yield candidate

    def _of_source(self, draft: Draft, failed: set[str]) -> Iterator[_Candidate]:
        for edit in edits(draft, self._keep_reference, self._offending):
            key = edit.key
            if key not in failed and (new := applied(draft, edit, self._offending)):
                yield key, new, edit.resizes

    def _of_ir(self, draft: Draft) -> Iterator[_Candidate]:
        for text in smaller_texts(draft.text):
            yield text, Draft(draft.tree, draft.failing, draft.passing, text), False


def _name_of(draft: Draft) -> str:
    return fingerprint(draft.verbatim or ast.unparse(draft.tree), draft.failing, draft.passing)
