"""Turn the code that torch.compile generates into cases, one for each kernel."""

from __future__ import annotations

import re
import warnings
from pathlib import Path

from xnb.files import StrPath, numbered, read_text, user_path, write_new, writing_to
from xnb.importers.inductor.arguments import bind, typed_plan
from xnb.importers.inductor.case import case_text
from xnb.importers.inductor.dump import find_kernels
from xnb.importers.inductor.tiles import choose_tiles
from xnb.importers.logs import clean
from xnb.model.errors import XnbError
from xnb.notes import say

LIMIT = 16 << 20
_MAX_STEM = 100  # fused names outgrow what file systems allow


class NoInductorKernel(XnbError):
    """The text holds no kernel of Inductor's, not even one that cannot be imported."""


def import_inductor(path: StrPath, out: StrPath) -> list[Path]:
    """Write a case file into the folder `out` for each kernel in Inductor's output.

    `path` is an output_code.py or one kernel, or an issue or a log with either. It is parsed,
    and never run. Guesses and skipped kernels are reported on standard error.
    """
    cases = cases_in(read_text(path, what="kernel dump", limit=LIMIT), str(path))
    folder = user_path(out)
    paths = {stem: numbered(folder, stem, "_v") for stem, _ in cases}
    with writing_to(folder):
        return [write_new(paths[stem], text) for stem, text in cases]


def cases_in(dump: str, where: str) -> list[tuple[str, str]]:
    """Return the name and the text of each kernel's case. Messages call the dump `where`."""
    if len(dump) > LIMIT:
        raise XnbError(
            f"{where} is over {LIMIT >> 20} MiB, the limit for a kernel dump. "
            "Cut it down to the part that matters."
        )
    dump = clean(dump)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's compiler remarks on damaged code
        cases, notes = _convert(dump)
    if not cases and not notes:
        raise NoInductorKernel(f"{where} holds no Inductor kernel. {_what_to_get(dump)}")
    if not cases:
        raise XnbError("\n".join([f"No kernel in {where} could be imported.", *notes[:10]]))
    for note in notes:
        say(note)
    return [(_stem(name), text) for text, name in cases.items()]


def _what_to_get(text: str) -> str:
    defined = re.findall(r"@triton\.jit\b.{0,200}\s{1,200}def (\w+)", text, re.ASCII)
    if not defined:
        return (
            "Rerun the model with TORCH_LOGS=output_code, "
            "and import that log or the file that it names."
        )
    if set(defined) & set(re.findall(r"\b(\w+)\[", text, re.ASCII)):
        return "It launches a hand-written Triton kernel. Use `xnb capture` on that script."
    return (
        f"{defined[-1][:_MAX_STEM]} is a hand-written Triton kernel, and nothing launches it. "
        "Ask for a script that does, with its tensors' shapes, strides and dtypes, its grid, its "
        "constexpr values and num_warps. Then use `xnb capture` on that script."
    )


def _convert(text: str) -> tuple[dict[str, str], list[str]]:
    """Return each case's text with its name, and the notes. Each comes once, though logs repeat."""
    cases: dict[str, str] = {}
    notes = []
    for kernel in find_kernels(text):
        try:
            plan = typed_plan(kernel)
            choose_tiles(plan, bind(plan, kernel), kernel)
            cases.setdefault(case_text(plan), kernel.name)
            notes += [f"{kernel.name}: {note}" for note in plan.notes]
        except XnbError as error:
            notes.append(f"Skipped {kernel.name}: {error}")
        except (RecursionError, ValueError, OverflowError):
            notes.append(f"Skipped {kernel.name}: An expression in it is too large to read.")
    return cases, list(dict.fromkeys(notes))


def _stem(name: str) -> str:
    return name if len(name) <= _MAX_STEM else name[: _MAX_STEM - 10] + name[-10:]
