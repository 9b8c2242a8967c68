"""Explain a report, find its kernel, sweep it on the nearest stack, and write the comment."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from xnb.api.options import takes_options
from xnb.api.results import Sweep
from xnb.capturing.capture import capture_script
from xnb.cases.case import Case
from xnb.export.comment import check_form
from xnb.export.folder import Lead, check_folder, export, export_words
from xnb.files import StrPath, flat_paths, read_text, user_path
from xnb.importers.logs import LIMIT, explain_cleaned
from xnb.model.axes import clean_axes, is_number
from xnb.model.errors import UnknownAxis, XnbError, require
from xnb.model.versions import clean_versions
from xnb.notes import brief_interrupt, say
from xnb.store.journal import Store
from xnb.store.lines import plan_line
from xnb.targets import catalog
from xnb.triaging.material import gather, has_kernel
from xnb.triaging.outcome import Triage
from xnb.triaging.search import Search, Stack, nearest_stack, nearest_targets

TIMEOUT_S = 600  # a kernel that overflows scratch memory takes minutes to build
_MAX_CASES = 12
_MAX_SCRIPTS = 5


@brief_interrupt()
@takes_options(
    target="where to compile and run; auto is the nearest to the reporter's GPU",
    triton="the Triton to use; by default the nearest to the reporter's",
    axes="values to try; by default, those around the configuration that failed",
    kernel="the kernel's name, or its number from 1; by default the one that the log names",
    trust="run the report's code; without it, the errors are explained and the cases are written",
)
def triage(
    *files: StrPath | Iterable[StrPath],
    out: StrPath,
    trust: bool | Iterable[StrPath] = False,
    target: str = "auto",
    axes: Mapping[str, Any] | None = None,
    kernel: str | int | None = None,
    triton: StrPath | Iterable[StrPath] | None = None,
    python: StrPath | None = None,
    timeout: float = TIMEOUT_S,
    form: str | None = None,
    jobs: int | None = None,
    memory_gb: float | None = None,
    repeats: int = 1,
    progress: bool = True,
) -> Triage:
    """Answer a thread, or its attachments, and write comment.md in the folder `out`.

    `trust` may also be a list of files. Then only the kernels that are imported from those run.
    """
    paths, given = _paths(files), clean_axes(axes or {})
    if re.fullmatch(r"\d+(\.0)?", str(kernel)):
        kernel = int(float(str(kernel)))
    if target != "auto":
        target = catalog.canonical(target)
    names_files = isinstance(trust, Iterable | os.PathLike)
    allowed = _paths([trust]) if names_files else []
    check_folder(out)
    form, folder = check_form(form), user_path(out)
    if not paths:
        raise XnbError("triage needs a file: the thread as text, or what was attached to it.")
    material = gather(paths, folder, allowed)
    text = "\n\n".join(material.texts)
    if not (text.strip() or material.cases):
        why = " ".join(material.warnings) or "Save the thread as text, or give what was attached."
        raise XnbError(f"There is nothing to read in {', '.join(map(str, paths))}. {why}")
    explanation = explain_cleaned(text)
    result = Triage(explanation, material.names, explanation.reported.kernel)
    result.cases = list(dict.fromkeys(material.cases))
    result.scripts = list(dict.fromkeys(material.scripts))
    result.warnings = material.warnings
    if names_files or not trust:
        result.untrusted = [p for p in result.cases + result.scripts if p not in material.allowed]
    tritons = clean_versions(triton) if triton else []
    subjects = _subjects(result, kernel, folder, python, tritons)
    options = {"python": python, "timeout": timeout, "jobs": jobs, "progress": progress}
    options |= {"memory_gb": memory_gb, "repeats": repeats, "out": folder / "results.jsonl"}
    targets = [target] if subjects else []
    if subjects and target == "auto":
        case = None if subjects[0] in result.scripts else subjects[0]
        targets = nearest_targets(explanation, case, python)
    for name in targets:
        stack = Stack(name, [*tritons]) if tritons else nearest_stack(name, explanation, python)
        search = Search(explanation, stack, given, options, bool(tritons))
        search.kernel = kernel if isinstance(kernel, str) else None
        if _search(result, search, subjects):
            break
    if result.attempt is not None:
        sweep = result.attempt.sweep.diagnose(progress=progress)
        if newer := list(search.newer_controls(result.attempt)):
            with sweep._resumed() as session:
                for config, controls in newer:
                    session.keep_controls(config, controls)
        _make_latest(sweep)
    if result.sweep is not None or not result.untrusted:
        _export(result, folder, form)
    elif (folder / "comment.md").exists():
        result.warnings.append(f"{folder / 'comment.md'} is from an earlier run.")
    return result


def _paths(given: Iterable[Any]) -> list[Path]:
    return list(dict.fromkeys(map(user_path, flat_paths(given))))


def _subjects(
    result: Triage, kernel: str | int | None, out: Path, python: StrPath | None, tritons: list[str]
) -> list[Path]:
    """Return the cases and scripts that may show the failure, the likeliest first."""
    name = kernel if isinstance(kernel, str) else None if kernel else result.kernel

    def trusted(name: str | None = None) -> list[Path]:
        cases = [case for case in result.cases if case not in result.untrusted]
        return [case for case in cases if name is None or _has(case, name)]

    scripts = [each for each in result.scripts if each not in result.untrusted]
    if scripts[_MAX_SCRIPTS:]:
        result.warnings.append(
            f"Only the first {_MAX_SCRIPTS} of {len(scripts)} scripts were tried. To try another, "
            "give its file in cases/ with the log."
        )
    plain = [each for each in scripts[:_MAX_SCRIPTS] if not _compiles_a_graph(each)]
    for script in scripts[:_MAX_SCRIPTS]:
        if script not in plain and not trusted(name):  # of its kernels, the last one failed
            result.cases += reversed(_captured(result, script, out, python, tritons))
    if plain and not is_number(kernel):
        result.kernel = name
        return [*plain, *trusted(name)[:_MAX_CASES]]
    if not result.cases:
        return []
    if is_number(kernel):
        if kernel not in range(1, len(result.cases) + 1):
            listed = ", ".join(f"{n} is {case.stem}" for n, case in enumerate(result.cases, 1))
            raise XnbError(f"There is no kernel number {kernel:g} in the report. {listed}.")
        chosen = result.cases[int(kernel) - 1]
        result.kernel = chosen.stem
        return [] if chosen in result.untrusted else [chosen]
    if kernel and not any(_has(case, str(kernel)) for case in result.cases):
        require("kernel", kernel, [case.stem for case in result.cases])
    result.kernel = name
    cases = trusted(name)
    if not cases and (cases := trusted()):
        result.warnings.append(
            f"The report's code has no kernel {name}, so its other kernels were tried."
        )
    if len(cases) > _MAX_CASES:
        result.warnings.append(
            f"Only {_MAX_CASES} of {len(cases)} kernels were tried. Name one with --kernel."
        )
    return cases[:_MAX_CASES]


def _has(case: Path, kernel: str) -> bool:
    return has_kernel(Case.from_file(case).read(), kernel)


def _compiles_a_graph(script: Path) -> bool:
    """Return whether its kernels are Inductor's, which have no source until they are captured."""
    text = read_text(script, what="script", limit=LIMIT)
    return bool(re.search(r"torch\.compile\b|async_compile|_dynamo\.optimize", text))


def _captured(
    result: Triage, script: Path, out: Path, python: StrPath | None, tritons: list[str]
) -> list[Path]:
    say(f"Running {script}, to capture its launches.")
    try:
        vendor, triton = result.explanation.reported.vendor, next(iter(tritons), None)
        return capture_script(script, out / "cases", python=python, vendor=vendor, triton=triton)
    except XnbError as error:
        result.problems.append(str(error))
        return []


def _search(result: Triage, search: Search, subjects: list[Path]) -> bool:
    """Keep the attempt that tells most, and say whether it shows the reported failure."""
    for subject in subjects:
        try:
            attempt = (search.of_script if subject in result.scripts else search.of_case)(subject)
        except UnknownAxis:  # the call is at fault, and not the report
            raise
        except XnbError as error:
            result.problems.append(f"{subject.name} on {search.stack.target}: {error}")
            continue
        best = result.attempt
        if best is None or attempt.rank > best.rank:
            result.attempt = attempt
        result.not_had = list(dict.fromkeys([*result.not_had, *search.stack.missing]))
        if best is not None:
            result.others.append(best.sweep if result.attempt is attempt else attempt.sweep)
        if attempt.reproduces and not search.is_triton_given:
            try:
                result.newest = search.on_newest(attempt)
            except XnbError as error:
                result.warnings.append(f"The newest Triton was not tried. {error}")
        if attempt.settles_it:
            named = attempt.telling.kernel or next(iter(attempt.tiles), attempt.sweep.run.name)
            result.kernel = result.kernel or named
            return True
    return False


def _make_latest(sweep: Sweep) -> None:
    """Make the results file open on this sweep, although it holds all that was tried."""
    assert sweep.path
    with contextlib.closing(Store(sweep.path)) as store:
        store.append(plan_line(sweep.run.id, sweep.run.plans[-1], {}) | {"stands_alone": True})


def _export(result: Triage, folder: Path, form: str) -> None:
    blocks = [block.markdown for block in result.body() if block.markdown]
    title = None if result.reproduced is not False else result.headline
    lead = Lead(result.headline, blocks, title, result.explanation.text)
    if result.sweep is not None and result.shows_sweep:
        result.export = export(result.sweep.run, folder, form, True, lead=lead)
    else:
        result.export = export_words(lead, folder, form, [result.sweep.run] if result.sweep else [])
