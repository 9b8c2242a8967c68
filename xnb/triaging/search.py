"""Run a report's code on the nearest stack: as it was written, then around what failed."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xnb.api.results import Sweep
from xnb.api.suite import Suite
from xnb.api.sweeping import sweep
from xnb.cases.case import setting
from xnb.cases.programs import Subject, case_of, with_program
from xnb.engine.controls import control_of
from xnb.files import StrPath
from xnb.findings import known_errors
from xnb.findings.markdown import code, plain
from xnb.importers.attachments import kind_of, target_for, vendor_of
from xnb.importers.logs import Explanation
from xnb.importers.logs.errors import DEATHS
from xnb.model.abilities import abilities_of
from xnb.model.axes import ENV_PREFIX, Axes, Config, is_int, is_tile_name, ordered
from xnb.model.controls import Controls
from xnb.model.errors import UnknownAxis, XnbError
from xnb.model.vendors import INTEL, NVIDIA
from xnb.model.versions import TRITON_AXIS
from xnb.notes import say
from xnb.targets import catalog
from xnb.targets.python import find_python, live_vendor, survey_of
from xnb.triaging.attempt import Attempt, release_line

_USUAL_GPU = {INTEL.name: "intel-bmg", NVIDIA.name: "cuda-sm90"}
_RUNS_COMPILED_CODE = "intel-cpu"
_SLOW_S = 10  # after a build this slow, nothing harder is built
_MAX_WARPS = 32
_MAX_TILES = 2  # that move at once
_INDUCTORS_ELEMENTS = 1024  # for a warp. Its heuristics choose no larger tile


@dataclass
class Stack:
    target: str
    tritons: list[str] = field(default_factory=list)  # none leaves the target its own
    missing: list[str] = field(default_factory=list)  # why each other version could not be had


def nearest_targets(
    explanation: Explanation, case: Path | None, python: StrPath | None
) -> list[str]:
    """Return the targets to try in turn. With no GPU, one builds for it and another runs kernels."""
    reported, interpreter = explanation.reported, find_python(python)
    if case and kind_of(case) != "kernel":  # it only compiles, and may be for one back end
        fits = vendor_of(case) in (None, reported.vendor)
        return [(fits and reported.target) or target_for(case) or _USUAL_GPU[INTEL.name]]
    live = live_vendor(interpreter, survey_of(interpreter))
    if live and reported.vendor in (None, live.name):
        return [live.name]
    causes = {error.cause for error in explanation.errors}
    # A death may be the compiler's, or the kernel's.
    stages = set(map(known_errors.stage_of, causes)) if causes.isdisjoint(DEATHS) else set()
    builds = reported.target or _USUAL_GPU.get(reported.vendor or INTEL.name)
    if builds is None or stages == {"run"}:
        return [_RUNS_COMPILED_CODE]
    return [builds] if stages and "run" not in stages else [builds, _RUNS_COMPILED_CODE]


def nearest_stack(target: str, explanation: Explanation, python: StrPath | None) -> Stack:
    """Choose the failing version of Triton, and beside it the one that is said to work."""
    reported = explanation.reported
    stack, vendor = Stack(target), abilities_of(target, catalog.KINDS[target]).vendor
    if vendor and reported.vendor not in (None, vendor.name):  # its numbers mean another compiler
        return stack
    failing = reported.failing_triton
    if not failing:  # the good version alone would only seem to contradict the report
        return stack
    for version in [failing, *reported.works_on[-1:]]:
        try:
            release = _nearest_release(target, version, python)
        except XnbError as error:
            stack.missing.append(f"Triton {plain(version)} could not be had for {code(target)}.")
            say(str(error))
            if version == failing:
                break
        else:
            if release not in stack.tritons:
                stack.tritons.append(release)
    return stack


def _nearest_release(target: str, version: str, python: StrPath | None) -> str:
    """Return that release or another of its line, and install it if it is missing."""
    if re.fullmatch(r"\d+\.\d+\.\d+", version):
        with contextlib.suppress(XnbError):
            return str(catalog.resolve(target, python=python, triton=version).triton)
    return str(catalog.resolve(target, python=python, triton=release_line(version)).triton)


@dataclass
class Search:
    explanation: Explanation
    stack: Stack
    axes: Axes  # the user's
    options: dict[str, Any]  # for each sweep
    is_triton_given: bool = False
    kernel: str | None = None  # the one that the user named

    def _sweep(self, subject: Subject, axes: Axes, **how: Any) -> Any:
        """Sweep on this stack. Each of the reporter's switches is tried both set and unset."""
        switches = self.explanation.reported.switches
        unset: Axes = {ENV_PREFIX + name: [value, ""] for name, value in switches.items()}
        where: Any = {"target": self.stack.target, "triton": self.stack.tritons or None}
        return sweep(subject, unset | axes, **where | self.options | how)

    def of_case(self, case: Path) -> Attempt:
        space, captured = setting(case, "SPACE", {}), setting(case, "CAPTURED", {})
        named = self.explanation.reported.config | setting(case, "FAILING", {})
        failing = {name: value for name, value in captured.items() if name in space}
        failing |= {k: v for k, v in named.items() if k in space or k in captured}
        axes = space | {k: ordered([*space.get(k, []), v]) for k, v in failing.items()}
        if not failing and "XBLOCK" in axes:
            axes = _as_inductor_would(axes)
        if size := setting(case, "FULL_SIZE", 0):  # a part may lack the fault, and builds no sooner
            axes["n"] = [size]
            say(f"Triage takes all {size:,} elements of {case.stem}.")
        found = self._sweep(case, axes | self.axes)
        return Attempt(case, found, self._within_axes(failing), self.explanation)

    def _within_axes(self, config: Config) -> Config:
        """Drop the reporter's values that the user's axes leave out, since those stand for them."""
        return {k: v for k, v in config.items() if v in self.axes.get(k, [v])}

    def of_script(self, script: Path) -> Attempt:
        first = self._with_a_triton_that_runs_it(script)
        if self.kernel and first.tiles and self.kernel not in first.tiles:
            raise XnbError(f"It launches {', '.join(first.tiles)}, and no {self.kernel}.")
        tiles = {name for each in first.tiles.values() for name in each}
        named = self.explanation.reported.config
        said: Axes = {k: [v] for k, v in named.items() if k in tiles or not is_tile_name(k)}
        if said and not first.settles_it:  # the text may name another configuration than the script
            with contextlib.suppress(XnbError):
                other = replace(first, sweep=self._sweep(first.subject, said))
                first = other if other.settles_it else first
        if first.needs_its_output:
            first.interpreted = self._interpreted(first.subject)
        return self._around(first) if first.sweep.failed or self.axes else first

    def _with_a_triton_that_runs_it(self, script: Path) -> Attempt:
        try:
            attempt = self._as_written(script)
            needed = known_errors.needed(attempt.sweep.records[0].log)
            if self.is_triton_given or not needed or attempt.settles_it:
                return attempt
        except XnbError as error:
            needed = known_errors.needed(str(error))
            if self.is_triton_given or not needed:
                raise
        self.stack.missing.append(f"The script needs Triton {needed}, so that was taken.")
        self.stack.tritons = [needed]
        try:
            return self._as_written(script)
        except XnbError as error:
            self.stack.missing.pop()
            raise XnbError(f"The script needs Triton {needed}. {error}") from None

    def _as_written(self, script: Path) -> Attempt:
        """Run the script unchanged. Of several tests, take the one that tells most."""
        found = self._sweep(_unchanged(script), {})
        attempts = []
        for each in found.sweeps.values() if isinstance(found, Suite) else [found]:
            test = each.run.source.facts.get("test")
            subject: Subject = f"{script}::{test}" if test else script
            attempts.append(Attempt(subject, each, {}, self.explanation))
        return max(attempts, key=lambda each: each.rank)

    def _interpreted(self, subject: Subject) -> Sweep | None:
        """Run the newest interpreter, since an old one may share the compiler's fault."""
        for triton in [self.stack.tritons[0]] if self.is_triton_given else ["latest", None]:
            with contextlib.suppress(XnbError):
                how: Any = self.options | {"target": "interpreter", "triton": triton}
                return sweep(_unchanged(subject), **how)
        return None

    def newer_controls(self, attempt: Attempt) -> Iterator[tuple[Config, Controls]]:
        """Try the newest interpreter before a script is blamed. An old one may share the fault."""
        run = attempt.sweep.run
        is_blamed = any(finding.blame == "kernel" for finding in attempt.sweep.findings)
        if self.is_triton_given or not (run.program and is_blamed):
            return
        for key, controls in run.controls.items():
            config = dict(key)
            if controls["interpreter"]["status"] == "wrong":
                with contextlib.suppress(XnbError):
                    newest = self._again(attempt, config, target="interpreter", triton="latest")
                    version = newest.run.environment["triton"]
                    used = run.triton_of(config) or run.environment["triton"]
                    if release_line(version) != release_line(used):
                        control = control_of(newest.records[0]) | {"config": {TRITON_AXIS: version}}
                        yield config, controls | {"newer": control}

    def _around(self, first: Attempt) -> Attempt:
        """Move the main launch option, and those tiles that cannot change a right answer."""
        record, only = first.telling, min(first.tiles) if len(first.tiles) == 1 else None
        kernel = self.kernel or record.kernel or only
        free = {k: v for k, (v, is_free) in first.tiles.get(kernel or "", {}).items() if is_free}
        own = (k for k in record.config if k != TRITON_AXIS and not k.startswith(ENV_PREFIX))
        written = dict(list(free.items())[:_MAX_TILES]) | {k: record.config[k] for k in own}
        option, usual = first.sweep.run.abilities.main_option
        axes: Axes = {name: [value] for name, value in written.items()}
        is_at_a_limit = record.status in ("out_of_resources", "timeout")
        is_slow = is_at_a_limit or record.metrics.get("compile_s", 0) > _SLOW_S
        for name, value in written.items():
            if name == "num_warps" and is_int(value):
                more = [value, min(_MAX_WARPS, 4 * value if is_slow else 2 * value)]
                axes[name] = ordered(more if is_slow else [max(1, value // 4), *more])
            elif name == option and is_int(value):
                axes[name] = ordered([value, *usual])
            elif name in free and is_int(value):
                sizes = [value // 8, value // 4, value // 2] if is_slow else [value // 2, value * 2]
                axes[name] = ordered([value, *filter(None, sizes)])
        for name, value in self.explanation.reported.working_config.items():
            axes |= {name: ordered([*axes[name], value])} if name in axes else {}
        chosen = kernel if kernel in first.tiles and len(first.tiles) > 1 else None
        try:
            found = self._sweep(first.subject, axes | self.axes, kernel=chosen)
        except XnbError as error:
            if self.axes:
                raise UnknownAxis(str(error)) from None
            return first
        around = replace(first, sweep=found, config=self._within_axes(written))
        return around if around.settles_it or not first.settles_it or self.axes else first

    def on_newest(self, attempt: Attempt) -> Attempt:
        """Run the configuration that reproduces the failure on the newest Triton."""
        found = self._again(attempt, attempt.telling.config, triton="latest")
        return replace(attempt, sweep=found, config={}, interpreted=None)

    def _again(self, attempt: Attempt, config: Config, **where: str) -> Sweep:
        axes: Axes = {k: [v] for k, v in config.items() if k != TRITON_AXIS}
        kernel = attempt.sweep.run.source.facts.get("kernel")
        return self._sweep(attempt.subject, axes, kernel=kernel, **where)


def _unchanged(subject: Subject) -> Subject:
    return with_program(case_of(subject), {"only_as_written": True})


def _as_inductor_would(axes: dict[str, Any]) -> Axes:
    """Leave out the tiles that Inductor never chooses, which would fail for reasons of their own."""
    axes = dict(axes)
    tiles = [name for name in axes if is_tile_name(name) and all(map(is_int, axes[name]))]
    if usual := [warps for warps in axes.get("num_warps", []) if warps >= 4]:
        axes["num_warps"] = usual
    limit = _INDUCTORS_ELEMENTS * min(axes.get("num_warps", [4]))
    while math.prod(max(axes[tile]) for tile in tiles) > limit:
        free = [tile for tile in tiles if len(axes[tile]) > 1]
        if not free:
            break
        largest = max(free, key=lambda tile: max(axes[tile]))
        axes[largest] = sorted(axes[largest])[:-1]
    return axes
