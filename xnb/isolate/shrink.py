"""Try smaller forms of a case in parallel, and go on from the first that still shows the fault."""

from __future__ import annotations

import ast
from collections.abc import Generator, Iterator

from xnb.findings.blame import of_group
from xnb.isolate import candidates
from xnb.isolate.checker import Checked, Checker
from xnb.isolate.clock import Clock
from xnb.isolate.draft import Draft
from xnb.isolate.ir_edits import smaller_texts
from xnb.isolate.starts import ShrinkStart, cut_at_wrong_value
from xnb.model.controls import Blame
from xnb.model.stamps import fingerprint

_Candidate = tuple[str, Draft, bool]  # the edit's key, its result, and whether it only resizes


def first_draft(
    checker: Checker, start: ShrinkStart, is_ir: bool, blame: Blame | None
) -> Checked | None:
    """Return where shrinking starts, if that shows the fault. A copy must also have that `blame`."""
    for _ in range(1 + (start.subject.repeats > 1)):
        checked = checker.check(start.draft(is_ir))
        if checked and blame in (None, checked.blame, _as_reported(checked)):
            for keeps_loads in (False, True):
                cut = cut_at_wrong_value(checked.draft, start.wrong_line, keeps_loads)
                if smaller := cut and checker.check(cut, checked):
                    return smaller
            return checked
    return None


def _as_reported(checked: Checked) -> Blame:
    """With no good configuration and no reference, a report is less sure than the checker."""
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
        """The best after each candidate. It ends after a whole round in which no edit works."""
        while True:
            at_start = self.best
            failed: set[str] = set()  # edits, which wait for the next round
            while (yield from self._improve(clock, failed)):
                pass
            if self.best is at_start:
                return

    def _improve(self, clock: Clock, failed: set[str]) -> Generator[Checked, None, bool]:
        """The earliest candidate that works is taken, so the result does not depend on timing."""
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
        for edit in candidates.edits(draft, self._keep_reference, self._offending):
            key = edit.key
            if key not in failed and (new := candidates.applied(draft, edit, self._offending)):
                yield key, new, edit.resizes

    def _of_ir(self, draft: Draft) -> Iterator[_Candidate]:
        for text in smaller_texts(draft.text):
            yield text, Draft(draft.tree, draft.failing, draft.passing, text), False


def _name_of(draft: Draft) -> str:
    return fingerprint(draft.verbatim or ast.unparse(draft.tree), draft.failing, draft.passing)
