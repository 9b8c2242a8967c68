"""Find the distinct errors of a log, each with what its part of the log says about it."""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from xnb.findings import compiler_text, known_errors
from xnb.findings.known_errors import Figures, Hit, KnownError
from xnb.importers.logs import launch, prose, stack
from xnb.model.axes import Config

_TEST = r"\w{1,300}(?:\[[^\n]{0,500}?\](?=\s|$))?"
_NODE = r"\S{1,300}\.py::(?:\w{1,200}::){0,3}"
_HEADING = re.compile(
    rf"^(?:_{{1,200}} (?:\w{{1,200}}\.)?(?=test)({_TEST}) _{{1,200}}$"  # pytest's report
    rf"|(?:ERROR|FAIL): (?=test)({_TEST}) \("  # unittest's
    rf"|(?:FAILED|ERROR) (?:\[[\d.]{{1,12}}s\] )?{_NODE}({_TEST})(?P<summary> - .*)?"
    rf"|{_NODE}({_TEST})(?P<over> (?:FAILED|PASSED|SKIPPED|XFAIL|ERROR))?"  # pytest -v
    r"|={3,200} [^\n=]{1,200} ={3,200}$)",
    re.M,
)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_CRASH = re.compile("Fatal Python error: ")
_RAISED = re.compile(r"\n[\w.]{0,200}(?:\wError|Exception|OutOfResources)[:(].*")
_CHAINED = re.compile("During handling of the above|The above exception was the direct")
_LONG_MESSAGE = re.compile(r"at \d{1,9}:\d|ocloc|[Pp][Tt][Xx]|ZEBIN|are not |Subproc|raised:|:$")


def _scenes(text: str) -> dict[int, Scene]:
    """Split a log, by where each piece starts. All that is under one test's name is one scene."""
    scenes: dict[int, Scene] = {}
    tests: dict[str, Scene] = {}
    for start, end, test in _spans(text):
        crashes = [found.start() for found in _CRASH.finditer(text, start, end)]
        cuts = [] if test else sorted([*_exception_ends(text, start, end), *crashes[1:]])
        for first, last in itertools.pairwise([start, *cuts, end]):
            scenes[first] = tests.setdefault(test, Scene([], test)) if test else Scene([])
            scenes[first].pieces.append(text[first:last])
    return scenes


def _spans(text: str) -> Iterator[tuple[int, int, str | None]]:
    start, test = 0, None
    for heading in _HEADING.finditer(text):
        yield start, heading.start(), test
        start, test = heading.start(), heading[1] or heading[2] or heading[3] or heading[5]
        if heading["summary"] or heading["over"]:  # what follows may be any test's
            yield start, heading.end(), test
            start, test = heading.end(), None
    yield start, len(text), test


def _exception_ends(text: str, start: int, end: int) -> Iterator[int]:
    """Yield where each exception ends, since a compiler's diagnostics stand above their traceback."""
    exceptions = list(_RAISED.finditer(text, start, end))
    for raised, following in itertools.pairwise(exceptions):
        between = raised.end(), following.start()
        if _CHAINED.search(text, *between):
            continue
        if not _LONG_MESSAGE.search(raised[0]):
            yield raised.end()
        elif traceback := _TRACEBACK.search(text, *between):
            yield traceback.start()


DEATHS = ("segfault", "abort")
_CANDIDATES = 8  # roots tried for each cause that an error may follow; it keeps time linear
_PASS = re.compile(
    "|".join(compiler_text.NAMED_PASSES) + r"|'([A-Z]\w{5,100})' pass\b"
    # In a sentence, or on a line of its own under the error:
    r"|\b((?:Triton|Convert)[A-Z]\w{3,100}|triton\w{0,12}-[a-z-]{3,80})`?(?: is the)? pass\b"
    r"|\b[Pp]ass:?\s{1,20}(?:is )?`?((?:Triton|Convert)[A-Z]\w{3,100})"
)
_STAGE = re.compile(
    r"(?:compiler\.py(?:\", line |:)\d{1,6}[,:]? in |metadata: self\.)"
    r"make_(?!ir\b|backend)(\w{1,20})"
)
_TOP_FRAME = re.compile(
    r"(?:Current thread|Stack) [^\n]{0,100}most recent call first\):\s{1,20}"
    r"File \"[^\n\"]{0,500}\", line \d{1,6} in (\w{1,100})"
)
_PRINTED = re.compile(r"[\w.]{0,200}Error\b|[^`]{0,300}error: ")
_QUOTED = re.compile(r"(?<!Assertion )(?<!\S)`([^`\n]{20,300})`")
_NAMES = ("name", "operation", "extension", "code_name", "place", "exception")


@dataclass(eq=False)
class Scene:
    """One part of a log, with what it says. Each question reads the part once."""

    pieces: list[str]
    test: str | None = None
    _said: dict[str, bool] = field(default_factory=dict)

    @functools.cached_property
    def text(self) -> str:
        return "\n".join(self.pieces)

    def says(self, pattern: str) -> bool:
        if pattern not in self._said:
            self._said[pattern] = bool(re.search(pattern, self.text))
        return self._said[pattern]

    @functools.cached_property
    def vendor(self) -> str | None:
        return stack.printed_by(self.text)

    @functools.cached_property
    def kernel(self) -> str | None:
        return launch.failing_kernel(self.text)

    @functools.cached_property
    def config(self) -> Config:
        return launch.failing_config(self.text, prose.remarks(prose.condensed(self.text)))

    @functools.cached_property
    def compiler(self) -> Figures:
        """The pass, the stage and the function at the top of a crash's stack, if it has one each."""
        found = {
            "pass": {"".join(names) for names in _PASS.findall(self.text)},
            "stage": set(_STAGE.findall(self.text)),
            "function": set(_TOP_FRAME.findall(self.text)),
        }
        return {key: values.pop() for key, values in found.items() if len(values) == 1}


@dataclass
class LoggedError:
    entry: KnownError
    scene: Scene
    line: str
    figures: Figures
    config: Config
    tests: list[str]

    @property
    def identity(self) -> frozenset[tuple[str, int | str]]:
        """What tells two faults of one cause apart. A compiler's fault may hit many kernels."""
        cause, keys = self.entry["cause"], list(_NAMES)
        if self.entry["stage"] == "source" or self.entry.get("status") == "out_of_resources":
            keys.append("kernel")
        if cause in ("pass_failure", *DEATHS):
            keys += ["pass", "stage", "function"]
        facts = {key: self.figures[key] for key in keys if key in self.figures}
        if cause == "llvm_error":
            facts["reason"] = re.sub("[^A-Za-z]", "", self.line.partition("ERROR:")[2])[:20]
        return frozenset(facts.items())


# The errors found so far, by their cause or stage, and by their scene or whether it has a test.
_Earlier = dict[tuple[str, Scene | bool], list[LoggedError]]


def errors_in(text: str) -> tuple[list[LoggedError], list[str]]:
    """Return the root errors in the table's order, and the causes that only followed from them."""
    scenes = _scenes(text)
    starts = list(scenes)
    roots, consequences = [], []
    earlier: _Earlier = {}
    for entry, hits in known_errors.scan(text, in_log=True):
        found = [
            _fault(entry, hit, scenes[starts[bisect.bisect(starts, hit.position) - 1]])
            for hit in hits
        ]
        if own := _merged([fault for fault in found if not _follows(fault, earlier)]):
            roots += own
        elif found:
            consequences.append(entry["cause"])
        for fault, kind in itertools.product(found, (entry["cause"], entry["stage"])):
            for where in (fault.scene, fault.scene.test is not None):
                kept = earlier.setdefault((kind, where), [])
                if len(kept) < _CANDIDATES:
                    kept.append(fault)
    _doubt_shared_passes(roots)
    return roots, consequences


def _doubt_shared_passes(roots: list[LoggedError]) -> None:
    """Forget the pass where a scene names one pass and has several errors of passes."""
    in_passes = [fault for fault in roots if fault.entry["stage"] == "pass"]
    counts = collections.Counter(fault.scene for fault in in_passes)
    for fault in in_passes:
        if counts[fault.scene] > 1 and not _PASS.search(fault.line):
            fault.figures.pop("pass", None)


def _follows(fault: LoggedError, earlier: _Earlier) -> bool:
    """Return whether an earlier error caused it: one of the same test, or under no test's name."""
    if "exception" in fault.figures:  # a pass threw this itself
        return False
    places: list[Scene | bool] = [fault.scene, False, *([] if fault.scene.test else [True])]
    facts = [(k, v) for k, v in fault.figures.items() if k in ("kernel", "pass", "stage")]
    return any(
        all(root.figures.get(key, value) == value for key, value in facts)
        for kind, where in itertools.product(fault.entry.get("follows", ()), places)
        for root in earlier.get((kind, where), ())
    )


def _fault(entry: KnownError, hit: Hit, scene: Scene) -> LoggedError:
    line, figures = hit.line, dict(hit.figures)
    quoted = _QUOTED.findall(hit.whole_line)  # a sentence may quote the error
    line = next((q for q in quoted if entry["cause"] in known_errors.causes_in(q)), line)
    if entry["cause"] == "compiler_assertion":
        if place := compiler_text.PLACE.search(hit.whole_line):
            figures["place"] = f"{place[1]}:{place[2]}"
        if asserted := compiler_text.ASSERTION.search(hit.whole_line):
            figures["assertion"] = asserted[1] or asserted[2]
            if asserted[0] not in line:  # a C++ signature filled the line
                line = f"... {asserted[0]}"[: known_errors.LINE_CHARS]
    if entry["cause"] in DEATHS:
        figures |= scene.compiler
    elif entry["stage"] == "pass":
        figures |= {key: value for key, value in scene.compiler.items() if key != "function"}
    if entry["stage"] == "pass" and (named := _PASS.search(hit.whole_line)):
        figures["pass"] = "".join(named.groups(""))
    config: Config = {}
    if entry["stage"] != "setup":
        kernel = launch.named_by_error(hit.whole_line) or scene.kernel
        figures |= {"kernel": kernel} if kernel else {}
        config = scene.config if kernel == scene.kernel else {}
    return LoggedError(entry, scene, line, figures, config, [scene.test] if scene.test else [])


def _merged(faults: list[LoggedError]) -> list[LoggedError]:
    """Merge each mention into one that says more, if it says nothing against that one."""
    distinct: list[LoggedError] = []
    known: dict[frozenset[tuple[str, int | str]], LoggedError] = {}
    for fault in sorted(faults, key=_fullest_first):
        same = known.get(fault.identity)
        if same is None:
            distinct.append(fault)
            for size in range(len(fault.identity) + 1):
                for facts in itertools.combinations(fault.identity, size):
                    known.setdefault(frozenset(facts), fault)
            continue
        same.tests += fault.tests
        if "kernel" not in same.figures and "kernel" in fault.figures:
            same.figures["kernel"] = fault.figures["kernel"]
        if not same.config and same.figures.get("kernel") == fault.figures.get("kernel"):
            same.config = fault.config
    return distinct


def _fullest_first(fault: LoggedError) -> tuple[int, int, bool]:
    """Rank by facts, and then put the printed line before a title or a sentence about it."""
    return -len(fault.identity), -len(fault.figures), not _PRINTED.match(fault.line)
