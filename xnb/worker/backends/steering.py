"""Leave a pass out of any vendor's pipeline, and note what the compiler does.

Every back end builds its pipelines in Python, by handing a pass manager to libtriton's functions.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import triton
from triton._C import libtriton

from xnb.ir.mlir import without_locations
from xnb.model.jobs import Setup, Steering
from xnb.worker.backends.off_switches import IGC_OPTIONS, settings_of
from xnb.worker.backends.watch import Watch
from xnb.worker.patching import around

MAX_IR_CHARACTERS = 200_000
_FOLDER = re.compile(r'"(?:[A-Za-z]:)?[/\\][^"\n]*[/\\](?=[^"/\\\n]+\.\w+(?:\\00)?")')
_DEBUG_INFO = re.compile(r"^#(?:di_|distinct)\w* = .*\n", re.MULTILINE)
_Added = tuple[str, int, Callable[[Any], object]]  # a pass, its turn, and what adds it to a manager


class Steerer:
    def __init__(self, steering: Steering, watch: Watch, setup: Setup) -> None:
        self._steering, self._watch, self._setup = steering, watch, setup
        self._turns: Counter[str] = Counter()
        self._added: dict[Any, list[_Added]] = {}  # by pass manager

    def install(self) -> None:
        os.environ.update(self._steering.variables)
        for source in (triton.compiler.ASTSource, triton.compiler.compiler.IRSource):
            around(source, "hash")(lambda key, each: checksum(key(each), self._steering.journal))
        for module, name in set(_adders(libtriton)):
            around(module, name)(functools.partial(self._add, name.removeprefix("add_")))
        on_stages(self._note_kernel)
        if self._steering.stepwise:
            around(libtriton.ir.pass_manager, "run")(self._run_stepwise)

    def _note(self, *entry: object) -> None:
        with open(self._steering.journal, "ab") as journal:
            journal.write(json.dumps(entry).encode() + b"\n")

    def _add(self, name: str, add: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        if not (args and isinstance(args[0], libtriton.ir.pass_manager)):
            return add(*args, **named)
        turn = self._turns[name]
        self._turns[name] += 1
        if name == self._steering.left_out and self._steering.only_turn in (None, turn):
            return None
        self._note("added", name, self._watch.stage)
        added = (name, turn, lambda manager: add(manager, *args[1:], **named))
        self._added.setdefault(args[0], []).append(added)
        return add(*args, **named)

    def _run_stepwise(self, run: Any, manager: Any, module: Any, *args: Any, **named: Any) -> None:
        if manager not in self._added:
            run(manager, module, *args, **named)
            return
        before = str(module)
        for name, turn, add_to in self._added[manager]:
            self._note("pass", name, turn, self._watch.stage, _shown(before))
            alone = libtriton.ir.pass_manager(module.context)
            add_to(alone)
            run(alone, module, *args, **named)
            # Debug information is never shown, and Intel's Triton 3.3 crashes on printing it.
            is_for_debugging = name.startswith("di_")
            after = before if is_for_debugging else str(module)
            self._note("passed", _shown(after), is_for_debugging or after != before)
            before = after

    def _note_kernel(self, stages: dict[str, Any], options: Any) -> None:
        self._turns.clear()
        self._note("kernel", settings_of(self._setup, options) if self._steering.stepwise else [])
        last, lower = list(stages.items())[-1]

        def finish(module: Any, metadata: Any) -> Any:
            binary = lower(module, metadata)
            facts = [metadata.get(name) for name in ("shared", "build_flags")]
            self._note("binary", checksum(binary, *facts, os.environ.get(IGC_OPTIONS)))
            return binary

        stages[last] = finish


def on_stages(change: Callable[[dict[str, Any], Any], None]) -> None:
    """Let `change` replace the stages of each kernel's pipeline. It also gets the options."""

    def add_stages(add: Any, owner: Any, stages: Any, options: Any, *args: Any, **how: Any) -> None:
        add(owner, stages, options, *args, **how)
        change(stages, options)

    for backend in triton.backends.backends.values():
        around(backend.compiler, "add_stages")(add_stages)


def _adders(module: ModuleType) -> Iterator[tuple[ModuleType, str]]:
    """Find all that may add a pass. Kunlunxin has one whose name does not start with add_."""
    for name, value in vars(module).items():
        is_function = callable(value) and not isinstance(value, type)
        if isinstance(value, ModuleType):
            if value.__name__.startswith(f"{module.__name__}."):
                yield from _adders(value)
        elif is_function and (name.startswith("add_") or "passes" in module.__name__):
            yield module, name


def checksum(*parts: object) -> str:
    return hashlib.sha256("".join(map(str, parts)).encode()).hexdigest()


def _shown(ir: str) -> str:
    """Return the IR cut short, and with none of the user's folders, which assertions hold too."""
    start = ir[: 4 * MAX_IR_CHARACTERS]  # most of it is locations
    shown = without_locations(_DEBUG_INFO.sub("", _FOLDER.sub('"', start)))
    if start == ir and len(shown) <= MAX_IR_CHARACTERS:
        return shown
    return shown[:MAX_IR_CHARACTERS].rpartition("\n")[0] + "\n// The rest is cut off.\n"
