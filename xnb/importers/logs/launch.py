"""Find which kernel a log shows failing, and at which configuration."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xnb.importers.logs.prose import Remarks, clauses_that
from xnb.model.axes import Config

_NAME = r"[A-Za-z_]\w{0,300}"
_LAUNCH = re.compile(rf"(?<!\w)({_NAME})\[[^\n]{{1,200}}?\]\(")
_WRAPPED = ("fn", "func", "self", "kernel_fn", "jit_fn")  # a wrapper's names for any kernel
_JIT_FRAME = re.compile(r"runtime[/\\]jit\.py(?:\", line |:)\d{1,6}[,:] in <lambda>")
_FRAME = re.compile(r"File \S.{0,500}line \d|File \S{1,500}:\d|\S{1,500}\.py:\d{1,6}: in ")
_PYTEST_PLACE = re.compile(r"\S{1,500}\.py:\d{1,6}:$")
_INDUCTOR_FRAME = re.compile(
    rf"(?:, line \d{{1,6}}, in|\.py:\d{{1,6}}: in) \S{{1,100}}\n\s{{1,20}}"
    rf"(?:({_NAME}) = async_compile\.triton\(|(triton_\w{{0,300}})\.run\()"
)
_DUMP = re.compile(r"Triton compilation failed: (\S{1,300})")
_DEF = re.compile(rf"^ ?def ({_NAME})\(", re.M)
_NAMED_BY_ERROR = re.compile(
    rf"in kernel:? '({_NAME})'|exceeds HW supported limit for kernel ({_NAME})"
    rf"|out of resource: (triton_\w{{0,300}}) Required|\nName=(triton_\w{{0,300}})\n"
)
_EXCERPT = re.compile(rf"CompilationError: at \d{{1,9}}:\d{{1,9}}:(?:\s{{0,20}}def ({_NAME})\()?")
_MENTIONS = (
    rf"tt\.func public @({_NAME})\(",
    rf"Autotuning kernel ({_NAME}) with config",
    r"ompiling (?:kernel )?[`'\"]?(triton_\w{1,300}|\w{1,100}_kernel\w{0,100})",
)

_TILE = r"[A-Z0-9_]{0,30}(?:BLOCK|TILE)[A-Z0-9_]{0,30}|GROUP_(?:SIZE_)?M|SPLIT_K"
_OPTION = "num_warps|num_stages|grf_mode|warp_size|maxnreg"
_SETTING = re.compile(
    rf"(?<![\w.])({_TILE}|{_OPTION})['\"`]?(?: ?: tl\.constexpr)? ?[=:] ?"
    r"(2 ?\*\* ?\d{1,2}|\d{1,9}|'\w{1,9}'|\"\w{1,9}\")(?!\w|[.,]\d| ?[*/+<-] ?[\d<])"
)
_CHANGE = re.compile(rf"({_TILE}|{_OPTION})`? from `?(\d{{1,9}})`? to `?(\d{{1,9}})")
_FAILED_CHOICE = re.compile(
    r"(?:Incorrect result from choice|for benchmark choice) \w{1,60}\(([^\n]{1,2000})"
)
_METADATA = re.compile(r"metadata: \{'(?:signature|constants)'.*")
_CONSTANT = re.compile(r"\n {1,20}(\w{1,100} ?: tl\.constexpr = \d{1,9})(?=\n)")  # a template's
_WENT_WRONG = re.compile("Autotuning failed|Traceback|[Ee]rror|Segmentation fault|Assertion")
_LOCALS = re.compile(r"^(?:kwargs|options|opt|metadata) {1,20}= ([^\n]{1,2000})", re.M)
_IR_WARPS = re.compile(r"\"(?:ttg|triton_gpu)\.num-warps\" = (\d{1,4})")
_BARE_VALUE = re.compile(r"\b(?:at|with) (\d{1,9})(:?)\s*$", re.I)
_NEAR = 8000  # characters: a frame's source, as pytest shows it


def failing_kernel(text: str) -> str | None:
    """Return the kernel's name from the surest source that has one."""
    if dump := _DUMP.search(text):
        if dump[1].isidentifier():
            return dump[1]
        if defined := _DEF.search(text, dump.end(), dump.end() + _NEAR):  # it gave a placeholder
            return defined[1]
    if name := named_by_error(text):
        return name
    if frame := _INDUCTOR_FRAME.search(text):
        return frame[1] or frame[2]
    launch = _LAUNCH.search(_failing_launch(text))
    if launch and launch[1] not in _WRAPPED:
        return launch[1]
    # An error in a helper comes first, and the kernel that called it last.
    if (excerpts := _EXCERPT.findall(text)) and excerpts[-1]:
        return excerpts[-1]
    for mention in _MENTIONS:
        if len(names := set(re.findall(mention, text))) == 1:
            return names.pop()
    return None


def named_by_error(text: str) -> str | None:
    found = _NAMED_BY_ERROR.search(text)
    return "".join(found.groups("")) if found else None


def failing_config(text: str, remarks: Remarks) -> Config:
    """Return the tiles and launch options from the surest source that has some."""
    return next((config for config in _configs(text, remarks) if config), {})


def _configs(text: str, remarks: Remarks) -> Iterator[Config]:
    if choice := _FAILED_CHOICE.search(text):
        yield _settings(choice[1])
    if metadata := _METADATA.search(text):
        dump = _DUMP.search(text, 0, metadata.start())
        source = text[dump.end() : metadata.start()] if dump else ""
        yield _settings("\n".join([*_CONSTANT.findall(source), metadata[0]]))
    for tried in text.split("Autotuning kernel ")[1:]:
        candidate, _, after = tried.partition("\n")
        if _WENT_WRONG.search(after.partition("best config selected")[0]):
            yield _settings(candidate)
    launched = _settings(_failing_launch(text))
    if _JIT_FRAME.search(text):
        launched |= _settings("\n".join(_LOCALS.findall(text)))
    if len(warps := set(_IR_WARPS.findall(text))) == 1:
        launched.setdefault("num_warps", int(warps.pop()))
    yield (_said_to_fail(remarks) or _changed(remarks)[1]) | launched


def working_config(remarks: Remarks) -> Config:
    working = map(_settings, clauses_that(remarks, work=True))
    return next(filter(None, working), _changed(remarks)[0])


def _changed(remarks: Remarks) -> tuple[Config, Config]:
    """Return what works and what fails, from words such as "I lowered num_warps from 8 to 4"."""
    for clause in (clause for clauses in remarks for clause in clauses):
        if (found := _CHANGE.search(clause.text)) and clause.works is not None:
            before, after = {found[1]: int(found[2])}, {found[1]: int(found[3])}
            return (dict(after), dict(before)) if clause.works else (dict(before), dict(after))
    return {}, {}


def _failing_launch(text: str) -> str:
    """Return the source of the call by which a traceback enters Triton."""
    frame = _JIT_FRAME.search(text)
    if not frame:
        return ""
    above = text[max(0, frame.start() - _NEAR) : frame.start()].split("\n")[:-1]
    lines: list[str] = []
    for line in map(str.strip, reversed(above)):
        if _PYTEST_PLACE.match(line):
            lines = []
        elif _FRAME.match(line) or line.startswith(("def ", "Traceback")):
            return ""
        else:
            lines.insert(0, line)
            if _LAUNCH.search(line):
                return "\n".join(lines)
    return ""


def _said_to_fail(remarks: Remarks) -> Config:
    for clauses in remarks:
        working: Config = {}
        for clause in clauses:
            settings, bare = _settings(clause.text), _BARE_VALUE.search(clause.text)
            if clause.works:
                working = settings
            elif clause.works is False and settings:
                return settings
            elif len(working) == 1 and bare and (clause.works is False or bare[2]):
                # "It compiles at BLOCK=128. At 256:", and the error follows.
                return dict.fromkeys(working, int(bare[1]))
    return {}


def _settings(text: str) -> Config:
    """Return the settings that have only one value in the text."""
    values: dict[str, set[int | str]] = {}
    for name, value in _SETTING.findall(text):
        if value[0].isdecimal():
            base, _, power = value.partition("**")
            values.setdefault(name, set()).add(int(base) ** int(power or 1))
        elif name == "grf_mode":
            values.setdefault(name, set()).add(value[1:-1])
    return {name: found.pop() for name, found in values.items() if len(found) == 1}
