"""The files that go with one finding: its reproducer, its log and its IR."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field, replace

from xnb.export import repro, shell, verification
from xnb.export.reproducer import Reproducer
from xnb.export.verification import Verification, not_tried
from xnb.findings.isolated import Isolated
from xnb.ir import ocloc
from xnb.model.axes import Config, key_of
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.store.journal import small_run
from xnb.views.isolated import cures_with_ir


@dataclass
class Failure:
    test: Reproducer
    start: Config  # the sweep's configuration that it comes from
    name: str  # of its script
    folder: str  # for its other files, in the zip
    isolated: Isolated | None = None
    is_launch: bool = False  # it is a program's first wrong launch, frozen
    tried: Verification = field(init=False)

    def __post_init__(self) -> None:
        self.tried = not_tried(self.test)

    def test_in(self, run: Run, start: Config) -> Reproducer:
        """Return the same test in another copy of the run, such as the unscrubbed one."""
        if self.is_launch:
            return Reproducer.of_launch(run, start) or self.test
        if self.isolated:
            stored = run.isolations[key_of(start)]
            return _small_test(replace(self.isolated, stored=stored, small=small_run(stored)))
        return Reproducer.of(run, start)

    @property
    def command(self) -> str:
        """The line that reproduces it. Without a script it sweeps again, and a cell has none."""
        test, program = self.test, self.test.run.program
        if program is None or self.script:
            return shell.join(verification.command(test, self.name, self.tried.plain))
        if not test.run.source.path or "call" in program:
            return ""
        target = test.run.header["target"]
        words = ["xnb", "sweep", test.run.name if "test" in program else program["file"]]
        for name, value in (
            ("--target", target["name"]),
            ("--triton", target.get("triton")),
            ("--kernel", program.get("kernel")),
            ("--inject", target["inject"]),
        ):
            words += [name, value] if value else []
        for axis, each in test.failing.config.items():
            words += ["--axis", f"{axis}={each!r}" if "," in str(each) else f"{axis}={each}"]
        words += ["--check", "--", *program["args"]] if "args" in program else ["--check"]
        return shell.join(words)

    @property
    def script(self) -> str:
        return repro.script(self.test, self.name, needs_fixes=self.tried.needs_fixes)

    @property
    def log(self) -> str:
        record = self.test.failing
        return record.log if record.message in record.log else f"{record.log}\n{record.message}"

    @property
    def ocloc_line(self) -> str | None:
        """The command that builds the last kernel, which is the one that failed, by itself."""
        run, record = self.test.run, self.test.failing
        binaries = [name for name in _ir(run, record) if name.endswith(".spv")]
        if not (binaries and "spv" in record.kernels[-1]["ir"] and run.abilities.builds_for_gpu):
            return None
        device = str(run.header["target"].get("ocloc_device") or "YOUR_GPU")
        flags = str(record.kernels[-1].get("flags") or "").strip()
        file = f"{self.folder}failing/{_safe_name(binaries[-1])}"
        return shell.join(["ocloc", *ocloc.arguments(file, device, flags)])

    def files(self) -> dict[str, bytes]:
        """Return its part of the zip."""
        run, neighbour = self.test.run, self.test.neighbour
        texts = {"log.txt": self.log} | (_small_case(self.isolated) if self.isolated else {})
        if run.program and run.source.whole_text.strip():
            texts["source.py"] = run.source.whole_text
        if line := self.ocloc_line:
            texts["ocloc.sh"] = f"#!/bin/sh\n{line}\n"
        files = {name: text.encode(errors="replace") for name, text in texts.items()}
        records = {"failing": self.test.failing}
        records |= {"passing": run.cells[key_of(neighbour)]} if neighbour else {}
        for side, record in records.items():
            files |= {f"{side}/{_safe_name(name)}": ir for name, ir in _ir(run, record).items()}
        return {self.folder + name: content for name, content in files.items()}


def failures_of(
    run: Run, start: Config, isolated: Isolated | None, number: int
) -> tuple[Failure, Failure | None]:
    """Return a finding's failure, and a smaller one if there is a small kernel or a frozen launch.

    The first finding's files are at the top of the zip, and the second's in finding_2/.
    """
    tag, folder = (f"_{number}", f"finding_{number}/") if number > 1 else ("", "")
    whole = Failure(Reproducer.of(run, start), start, f"repro{tag}.py", folder)
    if run.program and not (isolated and isolated.is_shrunk):
        if launch := Reproducer.of_launch(run, start):
            name = f"repro_launch{tag}.py" if whole.script else whole.name
            return whole, Failure(launch, start, name, f"{folder}launch/", is_launch=True)
    elif isolated:
        test, start = _small_test(isolated), start | isolated.start.config
        return whole, Failure(test, start, f"repro_small{tag}.py", f"small{tag}/", isolated)
    return whole, None


def _small_test(isolated: Isolated) -> Reproducer:
    passing = isolated.passing
    return Reproducer(isolated.small, isolated.failing, passing.config if passing else None)


def _small_case(isolated: Isolated) -> dict[str, str]:
    original = isolated.stored["shrinking"]["original"]
    texts = {"case.py": isolated.small.source.text, "original.py": original}
    for number, cure in enumerate(cures_with_ir(isolated.stored), 1):
        stem = f"passes/{number}_{_safe_name(cure['name'])}"
        texts[f"{stem}.before.mlir"] = cure["before"]
        if "after" in cure:
            texts[f"{stem}.after.mlir"] = cure["after"]
    return texts


def _ir(run: Run, record: Record) -> dict[str, bytes]:
    with contextlib.suppress(XnbError):  # a file may have been cut down to some cells' IR
        return run.ir(record)
    return {}


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w.]|^\.", "_", name, flags=re.ASCII)[-200:]
