"""A configuration's first wrong launch as a run of its own, and its first wrong line in words."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

from xnb.findings import lanes
from xnb.findings.evidence import line_of
from xnb.findings.markdown import code
from xnb.model.axes import key_of
from xnb.model.controls import Control, Controls
from xnb.model.launches import WrongLaunch, WrongLine
from xnb.model.records import Record, Run


def alone(run: Run, launch: WrongLaunch, check: Control) -> tuple[Run, Record, Controls | None]:
    """Return what blame needs. `check` is the whole program's outcome in the interpreter."""
    record, header = Record.from_json(launch["record"]), run.header.copy()
    header["case"] = {"name": launch["kernel"], "source": "", "has_reference": False}
    header["axes"] = list(record.config)
    own = dataclasses.replace(run, header=header, plans=[], controls={})
    own.cells = {key_of(record.config): record}
    found: Any = launch.get("controls")
    is_checked = run.program and run.program.get("is_checked")
    return own, record, cast(Controls, found | {"check": check}) if found and is_checked else found


def which_launch(launch: WrongLaunch) -> str:
    caller = launch["caller"]
    at = f", at line {caller['line']} of {code(caller['file'])}" if caller["file"] else ""
    return f"The first launch that goes wrong is number {launch['number']}: {code(launch['kernel'])}{at}."


def which_line(line: WrongLine) -> str:
    place = line["place"]
    if "last" in line:
        return (
            f"The first wrong value is between lines {place['line']} and {line['last']['line']} of "
            f"{code(place['file'])}. Watching a value there hides the fault."
        )
    if "lanes" not in line:
        return f"Every value is right until it is stored, in {line_of(place)}."
    return f"The first wrong value is in {line_of(place)}. {lanes.describe(line['lanes'])}"
