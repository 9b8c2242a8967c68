"""Turn the code that torch.compile generates into cases, one for each kernel."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path

from xnb.importers.inductor.case import case_text
from xnb.importers.inductor.dump import find_kernels
from xnb.importers.inductor.plan import plan_launch
from xnb.importers.logs import clean
from xnb.model.errors import XnbError
from xnb.model.files import StrPath, numbered, read_text, user_path, write_new
from xnb.model.notes import say

LIMIT = 16 << 20
_MAX_STEM = 100  # fused names outgrow what file systems allow


class NoInductorKernel(XnbError):
    """The text holds no kernel of Inductor's, not even one that cannot be imported."""


def import_inductor(path: StrPath, out: StrPath) -> list[Path]:
    """Write a case file into the folder `out` for each kernel in Inductor's output.

    `path` is an output_code.py, or an issue or a log that holds one. It is parsed, never run.
    Guesses and skipped kernels are reported on standard error.
    """
    text = clean(read_text(path, what="kernel dump", limit=LIMIT))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's parser remarks on prose
        cases, notes = _convert(text)
    if not cases and not notes:
        raise NoInductorKernel(
            f"{path} holds no Inductor kernel. Rerun the model with TORCH_LOGS=output_code, "
            "and import that log or the file that it names."
        )
    if not cases:
        raise XnbError("\n".join([f"No kernel in {path} could be imported.", *notes[:10]]))
    for note in notes:
        say(note)
    folder = user_path(out)
    paths = {name: _versions(folder, name) for name in cases.values()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return [write_new(paths[name], case) for case, name in cases.items()]
    except OSError as error:
        raise XnbError(f"Cannot write to {out}: {error.strerror}. Choose another folder.") from None


def _convert(text: str) -> tuple[dict[str, str], list[str]]:
    """Each case's text with its name, and the notes. Each comes once, though logs repeat."""
    cases: dict[str, str] = {}
    notes = []
    for kernel in find_kernels(text):
        try:
            plan = plan_launch(kernel)
            cases.setdefault(case_text(plan), kernel.name)
            notes += [f"{kernel.name}: {note}" for note in plan.notes]
        except XnbError as error:
            notes.append(f"Skipped {kernel.name}: {error}")
        except (RecursionError, ValueError):
            notes.append(f"Skipped {kernel.name}: An expression in it is too large to read.")
    return cases, list(dict.fromkeys(notes))


def _versions(folder: Path, name: str) -> Iterator[Path]:
    stem = name if len(name) <= _MAX_STEM else name[: _MAX_STEM - 10] + name[-10:]
    return numbered(folder, stem, "_v")
