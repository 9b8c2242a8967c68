"""Programs and results of a released xnb keep working.

released_names.txt holds the names that the manual shows, or that a released manual showed. Add a
name when the manual gets it, and remove one only with an upgrade step in CHANGELOG.md.
"""

import functools
import inspect

import pytest
from helpers import ROOT

import xnb
import xnb.importers.inductor
import xnb.importers.logs
from xnb.stamps import fingerprint

NAMES = (ROOT / "tests" / "released_names.txt").read_text().splitlines()


def spelt(parameter):
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    return stars + parameter.name + ("" if parameter.default is parameter.empty else "=")


@pytest.fixture(scope="module")
def objects():
    """An object of each class that users get, since a class alone lacks some of its attributes."""
    sweep, checkup = xnb.recorded("intel-bmg-register-spill"), xnb.recorded("cuda-checkup")
    hunt = xnb.Hunt(ROOT / "data" / "hunts" / "cuda")
    return {
        "Sweep": sweep,
        "Suite": xnb.Suite([sweep]),
        "Checkup": checkup,
        "Diff": xnb.diff(sweep, sweep),
        "Finding": sweep.findings[0],
        "Record": sweep.cell(),
        "Recommendation": sweep.recommend(),
        "FaultCheck": checkup.faults()[0],
        "Hunt": hunt,
        "HuntedFault": hunt.findings[0],
        "Explanation": xnb.explain(""),
    }


@pytest.mark.parametrize("line", NAMES, ids=lambda line: line.partition("(")[0])
def test_a_released_name_takes_its_arguments(line, objects):
    name, is_called, listed = line.removesuffix(")").partition("(")
    first, *rest = name.split(".")
    owner = objects[first] if rest and first in objects else getattr(xnb, first)
    found = functools.reduce(getattr, rest, owner)
    if is_called:
        released = listed.split(", ") if listed else []
        now = [spelt(p) for p in inspect.signature(found).parameters.values() if p.name != "self"]
        assert [each for each in now if each in released] == released
        assert all(each.endswith("=") for each in now if each not in released)


def test_stored_ids_are_made_as_they_were():
    """Or released results could no longer be resumed, diagnosed or refined."""
    header = xnb.load(ROOT / "tests" / "results" / "format-1.jsonl").run.header
    assert fingerprint(header["identity"], sorted(header["axes"]), {}, 1) == header["id"]
