"""Programs and results of a released xnb keep working. Only ever add to released_names.txt."""

import functools
import inspect
import json

import pytest
from helpers import ROOT

import xnb
import xnb.cli
from xnb.stamps import fingerprint
from xnb.store.journal import read_runs
from xnb.store.lines import lines_of

NAMES = (ROOT / "tests" / "released_names.txt").read_text().splitlines()


def spelt(parameter):
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    return stars + parameter.name + ("" if parameter.default is parameter.empty else "=")


@pytest.mark.parametrize("line", NAMES, ids=lambda line: line.partition("(")[0])
def test_a_released_name_takes_its_arguments(line):
    name, is_called, listed = line.removesuffix(")").partition("(")
    found = functools.reduce(getattr, name.split("."), xnb)
    if is_called:
        released = listed.split(", ") if listed else []
        now = [spelt(p) for p in inspect.signature(found).parameters.values() if p.name != "self"]
        assert [each for each in now if each in released] == released
        assert all(each.endswith("=") for each in now if each not in released)


@pytest.mark.parametrize("name", xnb.recorded())
def test_a_recorded_sweep_opens_whole(name):
    file = ROOT / "data" / "sweeps" / f"{name}.jsonl"
    opened = [line for run in read_runs(file) for line in lines_of(run)]
    assert all(json.loads(line) in opened for line in file.read_text().splitlines())


def test_stored_ids_are_made_as_they_were():
    """Or released results could no longer be resumed, diagnosed or refined."""
    header = xnb.load(ROOT / "tests" / "results" / "format-1.jsonl").run.header
    assert fingerprint(header["identity"], sorted(header["axes"]), {}, 1) == header["id"]
