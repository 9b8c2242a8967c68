"""One case on every Intel GPU that ocloc knows."""

from __future__ import annotations

from typing import Any

from xnb.api.results import Sweep
from xnb.api.sweeping import sweep
from xnb.cases.programs import Subject
from xnb.model.errors import ClusterError, XnbError
from xnb.model.files import StrPath
from xnb.model.join import join
from xnb.model.notes import say
from xnb.targets.catalog import INTEL_GPUS


def build_everywhere(
    case: Subject,
    *,
    diagnose: bool = False,
    progress: bool = True,
    out: StrPath | None = None,
    **how: Any,
) -> Sweep:
    """One sweep with the axis `target`. `how` is for xnb.sweep.

    A joined sweep cannot be diagnosed, so `diagnose` does that for each GPU first.
    """
    runs, problems = [], {}
    for target in (f"intel-{gpu}" for gpu in INTEL_GPUS):
        try:
            result = sweep(case, target=target, progress=progress, out=out, **how)
        except ClusterError:
            raise
        except XnbError as error:  # an older ocloc does not know every GPU
            problems[target] = error
            continue
        if not isinstance(result, Sweep):
            raise XnbError("Building for every GPU takes one test function. Name it, or one GPU.")
        runs.append((result.diagnose(progress=progress) if diagnose else result).run)
    if not runs:
        raise next(iter(problems.values()))
    for target, problem in problems.items():
        say(f"{target} was left out. {problem}")
    joined = Sweep(join(runs), trust=True)
    if out is not None:  # after its parts, so that the file opens on it
        from xnb.export.scrub import save_scrubbed

        save_scrubbed(joined.run, out, again=True)
    return joined
