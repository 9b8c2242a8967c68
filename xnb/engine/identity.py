"""Whether stored cells hold for the case and the toolchain as they are now."""

from __future__ import annotations

from xnb.model.errors import XnbError
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.model.stamps import WRITTEN, content_stamp, fingerprint
from xnb.targets.catalog import resolve
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target


def identity(source: Source, helpers: str, target: Target) -> str:
    """Equal for two sweeps exactly when one's cells hold for the other."""
    tools = (target.survey.stamp, target.environment, target.survey.visible, target.settings)
    return fingerprint(source.name, source.text, helpers, target.name, target.inject, tools)


def changed_reads(run: Run, source: Source) -> list[str]:
    """The files that the case read for that run, and that are no longer what they were."""
    inputs = {name: stamp for name, stamp in run.reads.items() if stamp != WRITTEN}
    return [name for name, was in inputs.items() if content_stamp(source.folder() / name) != was]


def require_same_reads(run: Run) -> None:
    if changed := changed_reads(run, run.source):
        raise XnbError(
            f"{changed[0]} has changed since {run.name} read it, so new cells would not be "
            "comparable. Run the sweep again."
        )


def target_as_swept(run: Run) -> Target:
    """A run's target, if it and the case's imports are still what they were."""
    named = run.header["target"]
    if named["kind"] == "joined":
        raise XnbError("Joined sweeps cannot be run again. Load one file at a time for that.")
    target = resolve(named["name"], python=named.get("python"), inject=named["inject"])
    helpers = helpers_stamp(target.python, target.overlay, run.source)
    if run.header.get("identity") != identity(run.source, helpers, target):
        raise XnbError(
            f"These results come from another toolchain, machine or version of {run.name}'s "
            "imports, so new cells would not be comparable. Run the sweep again here."
        )
    return target
