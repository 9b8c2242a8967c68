"""What goes with one finding: its reproducer, its log and its IR."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from xnb.export import repro, shell, verification
from xnb.export.reproducer import Reproducer
from xnb.export.verification import Verification, not_tried
from xnb.findings.isolated import Isolated
from xnb.ir import ocloc
from xnb.model.axes import Config, key_of
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.views import isolated as isolated_code


@dataclass
class Failure:
    test: Reproducer
    start: Config  # the sweep's configuration that it comes from
    name: str  # of its script
    folder: str  # for its other files, in the zip
    tried: Verification
    isolated: Isolated | None = None
    is_launch: bool = False  # it is a program's first wrong launch, frozen

    @classmethod
    def whole(cls, test: Reproducer, start: Config, number: int) -> Failure:
        """The first finding's files are at the top of the zip, and the second's in finding_2/."""
        name, folder = (
            (f"repro_{number}.py", f"finding_{number}/") if number > 1 else ("repro.py", "")
        )
        return cls(test, start, name, folder, not_tried(test))

    @classmethod
    def small(cls, isolated: Isolated, whole: Failure, number: int) -> Failure:
        stem, test = f"small_{number}" if number > 1 else "small", small_test(isolated)
        start = whole.start | isolated.start.config
        return cls(test, start, f"repro_{stem}.py", f"{stem}/", not_tried(test), isolated)

    @classmethod
    def launch(cls, test: Reproducer, whole: Failure) -> Failure:
        name = whole.name.replace("repro", "repro_launch") if whole.script else whole.name
        return cls(test, whole.start, name, f"{whole.folder}launch/", not_tried(test), None, True)

    @property
    def command(self) -> str:
        """A program that no script can stand for is swept again. A cell has no command."""
        test, program = self.test, self.test.run.program
        if program is None or self.script:
            return shell.join(verification.command(test, self.name, self.tried.plain))
        if not test.run.source.path or "call" in program:
            return ""
        words = ["xnb", "sweep", test.run.name if "test" in program else program["file"]]
        words += ["--target", test.run.header["target"]["name"]]
        settings = {
            "triton": test.run.header["target"].get("triton"),
            "kernel": program.get("kernel"),
        }
        for name, value in (settings | {"inject": test.run.header["target"]["inject"]}).items():
            words += [f"--{name}", value] if value else []
        for axis, each in test.failing.config.items():
            words += ["--axis", f"{axis}={each!r}" if "," in str(each) else f"{axis}={each}"]
        return shell.join(
            [*words, "--check", *(["--", *program["args"]] if "args" in program else [])]
        )

    @property
    def script(self) -> str:
        return repro.script(self.test, self.name, needs_fixes=self.tried.needs_fixes)

    @property
    def log(self) -> str:
        record = self.test.failing
        return record.log if record.message in record.log else f"{record.log}\n{record.message}"

    @property
    def ocloc_line(self) -> str | None:
        """The last kernel is the one that was being built or run."""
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
        sides = {
            "failing": self.test.failing,
            "passing": neighbour and run.cells[key_of(neighbour)],
        }
        for side, record in sides.items():
            found = _ir(run, record) if isinstance(record, Record) else {}
            files |= {f"{side}/{_safe_name(name)}": ir for name, ir in found.items()}
        return {self.folder + name: content for name, content in files.items()}


def small_test(isolated: Isolated) -> Reproducer:
    passing = isolated.passing
    return Reproducer(isolated.small, isolated.failing, passing.config if passing else None)


def _small_case(isolated: Isolated) -> dict[str, str]:
    original = isolated.stored["shrinking"]["original"]
    texts = {"case.py": isolated.small.source.text, "original.py": original}
    for number, cure in enumerate(isolated_code.cures_with_ir(isolated.stored), 1):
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
