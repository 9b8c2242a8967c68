"""Collect the facts that a log or a whole thread states. A fact in doubt is left out."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from xnb.importers.logs import launch, prose, stack
from xnb.model.axes import Config
from xnb.model.switches import steers_compiler
from xnb.model.vendors import VENDORS

_FILE = r"\w[\w.+-]{0,150}\.(?:txt|log|zip|gz|tgz|py|spv|mlir|ttir|ttgir|llir|json)"
_UPLOAD = re.compile(rf"github\.com/[\w./-]{{1,150}}?/files/\d{{1,12}}/({_FILE})(?![\w.])")
# A page copied from a browser shows an upload as its bare name. GitHub takes only some endings.
_ALONE = re.compile(r"^(\w[\w.+-]{0,150}\.(?:txt|log|zip|gz|tgz)) *$", re.M)
_ATTACHED = re.compile(r"ttach(?:ed|ing|ments?)\b[^\n]{0,400}")
_FILE_NAME = re.compile(rf"(?<![\w./\\-]){_FILE}(?!\w|\.\w)")
_COMMAND = re.compile(
    r"^[ \t]{0,12}(?:[$#] |`)?((?:[A-Z_0-9]{1,60}=\S{1,200} ){0,8}"
    r"(?:pytest|python3? -m pytest|python3?(?: -\w)? [\w./\\-]{1,300}\.py)(?: [^\n`]{1,500})?)`?$",
    re.M,
)
_SETTING = r"[A-Z]\w{1,60}=[\"']?[\w,.-]{1,100}[\"']?"
_SWITCHES = re.compile(rf"export ({_SETTING})|(?<!\w)((?:{_SETTING} ){{1,8}})py(?:thon|test)")
_NODE = re.compile(r"(?<![\w./\\-])[\w./\\-]{1,300}\.py(?:::\w{1,300}){1,3}(?:\[[^\]\n]{1,300}\])?")
_NOT_FAILING = re.compile(r"\b(?:PASSED|SKIPPED|XFAIL)\b")


@dataclass(frozen=True)
class Reported:
    kernel: str | None = None
    config: Config = field(default_factory=dict)  # the failing tiles and launch options
    vendor: str | None = None  # a key of VENDORS
    gpu: str | None = None  # as the text names it
    target: str | None = None  # the GPU-free target for that GPU
    os: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    works_on: list[str] = field(default_factory=list)  # versions of Triton
    fails_on: list[str] = field(default_factory=list)
    attachments: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)  # commands, then pytest's node ids
    working_config: Config = field(default_factory=dict)
    switches: dict[str, str] = field(default_factory=dict)  # the compiler's, as variables
    torch_works_on: list[str] = field(default_factory=list)
    fails_on_newest: bool = False
    says_wrong: bool = False  # of its values, in words
    got: list[str] = field(default_factory=list)  # numbers, as they were written
    expected: list[str] = field(default_factory=list)

    @property
    def failing_triton(self) -> str | None:
        return self.versions.get("triton") or next(iter(self.fails_on), None)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def read_reported(whole: str, text: str) -> tuple[Reported, str | None]:
    """Return the facts of a clean log, and its vendor even if xnb does not support that one.

    `text` is the same log, condensed.
    """
    remarks = prose.remarks(text)
    vendor, gpu, target = stack.machine(text, remarks)
    got, expected = prose.got_and_expected(text)
    reported = Reported(
        kernel=launch.failing_kernel(whole),
        config=launch.failing_config(whole, remarks),
        vendor=vendor if vendor in VENDORS else None,
        gpu=gpu,
        target=target,
        os=stack.operating_system(text),
        versions=stack.versions(text, remarks, vendor),
        works_on=stack.those_that(remarks, work=True),
        fails_on=stack.those_that(remarks, work=False),
        working_config=launch.working_config(remarks),
        switches=_switches(text),
        torch_works_on=stack.those_that(remarks, work=True, product="torch"),
        fails_on_newest=stack.fails_on_newest(remarks),
        says_wrong=prose.says_wrong(text) or bool(got and expected),
        got=got,
        expected=expected,
        attachments=_attachments(text),
        tests=_tests(text),
    )
    return reported, vendor


def _switches(text: str) -> dict[str, str]:
    """Return the compiler's switches that are exported, or that stand before a command."""
    lines = [line for line in text.split("\n") if "export " in line or " py" in line]
    words = (w for found in _SWITCHES.findall("\n".join(lines)) for w in "".join(found).split())
    pairs = (word.replace('"', "").replace("'", "").split("=") for word in words)
    return dict([(name, value) for name, value in pairs if steers_compiler(name, value)][:3])


def _attachments(text: str) -> list[str]:
    said = _FILE_NAME.findall("\n".join(_ATTACHED.findall(text)))
    return list(dict.fromkeys([*_UPLOAD.findall(text), *_ALONE.findall(text), *said]))


def _tests(text: str) -> list[str]:
    commands = [
        command.strip()
        for command in _COMMAND.findall(text)
        if re.search(r"\.py\b|/|\s-[km] (?!pytest)", command)
        and not re.search(r"(?:setup|install)\.py|collect_env", command)
    ]
    lines = [line for line in text.split("\n") if ".py::" in line and not _COMMAND.match(line)]
    nodes = _NODE.findall("\n".join(line for line in lines if not _NOT_FAILING.search(line)))
    return list(dict.fromkeys([*commands, *nodes]))
