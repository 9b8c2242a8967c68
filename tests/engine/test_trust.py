"""Someone else's results run no code, and one's own go on working."""

import json
import shutil

import pytest
from helpers import case_that

import xnb
from xnb.files import cache_dir

ACTIONS = {
    "diagnose": lambda sweep: sweep.diagnose(),
    "refine": lambda sweep: sweep.refine(),
    "rerun": lambda sweep: sweep.rerun(),
}
FAILS_FROM_2 = '(HERE / "ran").touch(); n += n >= 2'


@pytest.fixture
def swept(tmp_path, tmp_path_factory, monkeypatch):
    """Make a case and its results file. These tests have one cache, and so share their workers."""

    def sweep(axes=None):
        case, out = case_that(tmp_path, FAILS_FROM_2), tmp_path / "out.jsonl"
        xnb.sweep(case, {"n": [1, 4], **(axes or {})}, target="interpreter", out=out)
        (tmp_path / "ran").unlink()
        return case, out

    monkeypatch.setenv("XNB_CACHE", str(tmp_path_factory.getbasetemp() / "cache-of-trust"))
    return sweep


def forget():
    shutil.rmtree(cache_dir() / "swept")


def change_header(file, part, **fields):
    header, *rest = file.read_text().splitlines(keepends=True)
    header = json.loads(header)
    header[part] |= fields
    file.write_text("".join([json.dumps(header), "\n", *rest]))


def program_that_marks(tmp_path):
    (tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path / 'started'}")
    (tmp_path / "program").chmod(0o755)
    return str(tmp_path / "program")


def test_anothers_case_runs_only_with_trust(swept, tmp_path):
    case, out = swept()
    case.unlink()
    forget()
    before = out.read_bytes()
    for action in ACTIONS.values():
        with pytest.raises(xnb.XnbError, match=r"not swept here.*trust=True"):
            action(xnb.load(out))
    assert not (tmp_path / "ran").exists() and out.read_bytes() == before
    for action in ACTIONS.values():
        action(xnb.load(out, trust=True))
    assert (tmp_path / "ran").exists()
    with pytest.raises(xnb.XnbError, match="not swept here"):  # trust is for one load
        xnb.load(out).rerun()


@pytest.mark.parametrize("action", ACTIONS)
def test_the_program_in_a_header_is_not_started(action, swept, tmp_path):
    _, out = swept()
    change_header(out, "target", python=program_that_marks(tmp_path))
    with pytest.raises(xnb.XnbError, match="not swept here"):
        ACTIONS[action](xnb.load(out))
    assert not (tmp_path / "started").exists()


def test_ones_own_results_need_no_trust(swept, tmp_path):
    case, out = swept({"env.TRITON_ANY": 1})
    source = case.read_text()
    case.write_text(f"{source}# edited since")
    assert xnb.load(out).rerun().status == "wrong"  # it was swept here
    xnb.load(out).save(tmp_path / "shared.jsonl")
    assert xnb.load(tmp_path / "shared.jsonl").rerun().status == "wrong"
    forget()
    with pytest.raises(xnb.XnbError, match="not swept here"):
        xnb.load(out).rerun()
    case.write_text(source)
    with pytest.raises(xnb.XnbError, match="not swept here"):  # as in a folder that was downloaded
        xnb.load(out).isolate()
    assert xnb.load(out, trust=True).rerun().status == "wrong"


@pytest.mark.parametrize("axes", [{"env.LD_PRELOAD": "x.so"}, {"env.TRITON_PTXAS_PATH": "./x"}])
def test_a_variable_that_can_name_a_program_needs_trust(axes, swept):
    _, out = swept(axes)
    forget()
    with pytest.raises(xnb.XnbError, match="not swept here"):
        xnb.load(out).rerun()


def test_sweeping_into_anothers_file_does_not_adopt_its_header(swept, tmp_path):
    case, out = swept()
    change_header(out, "target", python=program_that_marks(tmp_path))
    change_header(out, "case", source=f"open({str(tmp_path / 'started')!r}, 'w')")
    sweep = xnb.sweep(case, {"n": [1, 4]}, target="interpreter", out=out)
    assert sweep.diagnose().rerun().status == "wrong"
    with pytest.raises(xnb.XnbError, match="not swept here"):
        xnb.load(out).rerun()
    assert not (tmp_path / "started").exists()
