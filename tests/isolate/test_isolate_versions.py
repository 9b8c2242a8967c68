"""Which versions are tried for an isolated failure, what each one shows, and how that is said."""

import dataclasses
import socket
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import CASES

from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.engine.parallel import OutOfTime
from xnb.findings.isolated import sentences
from xnb.isolate import versions
from xnb.isolate.clock import Clock
from xnb.isolate.subject import Subject
from xnb.isolate.versions import MAX_DOWNLOADS, versions_to_try
from xnb.model.errors import XnbError
from xnb.model.records import Record
from xnb.model.source import Source
from xnb.targets import catalog, releases

KNOWN = [f"3.{minor}.0" for minor in range(10)]
STATUSES = {"x": "crash", "o": "compile_error", ".": "built", "p": "pass", "?": "invalid"}
WRONG = Subject(Source("case", ""), Record({"n": 1}, "wrong", "mismatch"), {"n": 2})


def result(mark):
    return {"status": STATUSES[mark], "same": mark == "x", "message": "why"}


def said(history, **more):
    """A mark for each of KNOWN. A space is one that was not tried."""
    results = {v: result(mark) for v, mark in zip(KNOWN, history) if mark != " "}
    untried = [v for v, mark in zip(KNOWN, history) if mark == " "]
    return " ".join(sentences({"results": results, "untried": untried, "note": "", **more}))


def search(history, own, at_hand=()):
    results = {KNOWN[own]: result("x")}
    for version in versions_to_try(KNOWN[own], KNOWN, at_hand, results):
        results[version] = result(history[KNOWN.index(version)])
    return "".join(mark if v in results else " " for v, mark in zip(KNOWN, history))


def find(target, small, wanted=None, seconds=300):
    clock = Clock(time.monotonic() + seconds, 1)
    return list(versions.find_versions(target, Options(), small, wanted, clock))[-1]


@pytest.mark.parametrize(
    ("history", "words"),
    [
        (".xx.", "It is broken since 3.1.0, and fixed in 3.3.0. It fails on Triton 3.1.0 and"),
        ("pxpx", "since 3.1.0, fixed in 3.2.0, broken again since 3.3.0, and not fixed in 3.3.0"),
        ("xp", "already broken in 3.0.0 (the oldest tested), and fixed in 3.1.0."),
        (". x", "broken since 3.2.0 or earlier (but after 3.0.0)"),
        ("xo.", "fixed in 3.2.0 or earlier (but after 3.0.0)"),
        (".x x", "As far as it was tested, it is broken since 3.1.0"),
        (".x ", "(the newest tested). It fails on Triton 3.1.0, and builds on 3.0.0. The newest"),
        ("x", "It fails on Triton 3.0.0. No other version was tried."),
    ],
)
def test_the_edges_are_as_exact_as_the_tests(history, words):
    assert words in said(history)


@pytest.mark.parametrize("history", ["?x?", "oxo", " x "])
def test_another_failure_is_no_edge(history):
    assert "since" not in said(history) and "fixed" not in said(history)


def test_releases_that_no_index_listed_and_own_builds_make_no_edge():
    def first(**marks):
        results = {version: result(mark) for mark, each in marks.items() for version in each}
        return sentences({"results": results, "untried": [], "note": ""})[0]

    assert first(x=["3.4.0"], p=["3.7.1"]).endswith("fixed in 3.7.1 or earlier (but after 3.4.0).")
    assert first(x=["3.6.0"], p=["3.7.1"]).endswith("fixed in 3.7.")
    assert first(x=["3.6.0+own"], p=["3.6.0", "3.7.0"]).startswith("It fails on")
    assert first(x=["3.5.0", "3.7.0+own"], p=["3.6.0"]).endswith("broken in the build 3.7.0+own.")
    assert "fixed" not in said("x.", no_edges=True)


def test_few_downloads_find_both_edges_of_any_one_stretch():
    for first in range(1, 9):
        for last in range(first, 9):
            history = "." * first + "x" * (last + 1 - first) + "." * (9 - last)
            tried = search(history, (first + last) // 2)
            assert len(tried.replace(" ", "")) <= 1 + MAX_DOWNLOADS
            assert f"since 3.{first}.0" in said(tried) or f"(but after 3.{first - 2}" in said(tried)
            assert f"fixed in 3.{last + 1}.0." in said(tried)


def test_a_fault_that_came_back_is_found_and_the_cache_is_free():
    assert "broken again since 3.9.0" in said(search("...xxx...x", 4))
    assert search("x.x.x.x.x.", 4, at_hand=KNOWN) == "x.x.x.x.x."


def crash(place, check, name="Lower"):
    log = f"/a/{place}: f(): Assertion `{check}' failed.\nPipeline failed while executing [`{name}`"
    return Record({"n": 1}, "compile_error", "compiler_assertion", phase="compile", log=log)


def verdict(small, failing, passing):
    def evaluate(source, config, repeats):
        assert repeats == small.repeats
        return SimpleNamespace(record=failing if config == small.config else passing)

    evaluator = SimpleNamespace(evaluate=evaluate, describe=id, options=Options())
    found = versions._measure(evaluator, small)
    return found["status"], found["same"]


def test_what_counts_as_the_same_failure():
    good, wrong = Record({}, "pass"), WRONG.record
    small = dataclasses.replace(WRONG, record=crash("Scan.cpp:10", "a == b"))
    moved, other = crash("Scan.cpp:99", "a == b", "Renamed"), crash("Scan.cpp:10", "size > 0")
    assert verdict(small, moved, moved) == ("compile_error", True)
    assert verdict(small, other, good) == ("compile_error", False)
    assert verdict(small, other, other) == ("invalid", False)
    assert verdict(WRONG, wrong, good) == ("wrong", True)
    assert verdict(WRONG, wrong, wrong) == ("invalid", False)
    assert verdict(WRONG, Record({}, "built"), good) == ("invalid", False)
    varying = dataclasses.replace(WRONG, repeats=20)
    assert verdict(varying, Record({}, "flaky"), good) == ("flaky", True)


@pytest.mark.long
def test_a_real_crash_is_gone_from_the_newest_triton():
    target = catalog.resolve("cuda-sm90", triton="3.6.0")
    source = Source("scan", (CASES / "scan_broadcast_crash.py").read_text())
    with Evaluator(target, Options(jobs=1)) as evaluator:
        record = evaluator.evaluate(source, {"n": 128, "BLOCK": 32, "num_warps": 4}).record
    found = find(target, Subject(source, record, None), ["3.9.0"])
    assert sentences(found)[0].endswith("fixed in 3.9.0 or earlier (but after 3.6.0).")
    assert sentences(found)[1] == "It fails on Triton 3.6.0, and builds on 3.9.0."


def test_where_no_other_version_can_help_none_is_tried():
    target = catalog.resolve("interpreter")
    ttgir = dataclasses.replace(WRONG, source=Source("ir", 'COMPILE_ONLY = {"form": "ttgir"}'))
    kunlunxin = dataclasses.replace(target, name="kunlunxin", kind="live")
    for found, words in [
        (find(target, ttgir), "TTGIR"),
        (find(dataclasses.replace(target, inject="any"), WRONG), "injected"),
        (find(kunlunxin, WRONG), "no index"),
    ]:
        assert len(found["results"]) == 1 and words in found["note"]
    with pytest.raises(XnbError, match="triton takes a version"):
        versions.check_wanted(target, ["newest"])
    with pytest.raises(XnbError, match="path of a wheel"):
        versions.check_wanted(kunlunxin, ["3.6"])


def test_a_download_that_hangs_ends_with_the_clock_and_leaves_nothing(tmp_path, monkeypatch):
    target = catalog.resolve("interpreter")
    monkeypatch.setattr(releases.Index, "releases", lambda *_: {"3.7.1": "triton"})
    monkeypatch.setenv("XNB_CACHE", str(tmp_path))
    assert versions.check_wanted(target, ["3.7", "latest"]) == ["3.7.1"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(OutOfTime):
            find(target, WRONG, seconds=1)
    assert [path.suffix for path in (tmp_path / "toolchain").iterdir()] in ([], [".lock"])
    assert not any("download" in child.cmdline() for child in psutil.Process().children())
