"""Comparing outputs, and describing how they differ."""

import json
import math
import re
import subprocess
import sys

import pytest
import torch

from xnb.findings.lanes import describe
from xnb.worker import compare
from xnb.worker.lanes import digest
from xnb.worker.poison import PoisonMode

NAN, INF = math.nan, math.inf
T = torch.tensor


@pytest.mark.parametrize(
    ("got", "want", "same"),
    [
        (T([NAN, INF, -INF]), T([NAN, INF, -INF]), True),
        (T([NAN]), T([1.0]), False),
        (T([1.0]), T([NAN]), False),
        (T([INF]), T([-INF]), False),
        (T([3e38]), T([INF]), False),
        (T([1.000001]), T([1.0]), True),
        (T([1.001]), T([1.0]), False),
        (T([2**60 + 1]), T([2**60]), False),
        (T([True]), T([False]), False),
        (T([1 + 1j]), T([1 - 1j]), False),
        (T([1.0]).to(torch.float8_e5m2), T([2.0]).to(torch.float8_e5m2), False),
        (torch.ones(2, 1), torch.ones(2), False),
        (torch.ones(2).half(), torch.ones(2), False),
        (torch.ones(0), torch.ones(0), True),
        (torch.zeros(10**6), torch.full((10**6,), 1e-6), False),  # a long softmax
        (torch.ones(10**6).index_fill(0, T(7), 1.01), torch.ones(10**6), False),
    ],
)
def test_agreement(got, want, same):
    assert compare.agree({"x": got}, {"x": want}, {}) is same


def test_a_tolerance_never_applies_to_integers():
    assert not compare.agree({"x": T([101])}, {"x": T([100])}, {"rtol": 1, "atol": 5})
    assert compare.agree({"x": T([101.0])}, {"x": T([100.0])}, {"rtol": 0, "atol": 5})


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64, torch.bool]
)
@pytest.mark.parametrize("value", [0, 1, NAN])
def test_unwritten_memory_never_passes(dtype, value):
    want = torch.full((4, 4), value).to(dtype)
    with PoisonMode():
        outputs = [torch.empty_like(want.T), want.new_empty(4, 4), torch.empty(4, 4, dtype=dtype)]
    assert not any(compare.agree({"x": got}, {"x": want}, {}) for got in outputs)


def unwritten(x, at):
    with PoisonMode():
        return torch.where(at % 7 == 0, torch.empty_like(x), x)


@pytest.mark.parametrize(
    ("corrupt", "patterns"),
    [
        (lambda x, at: torch.where(at >= 3968, x * x + 9, x), {"tail_tile": {"start": 3968}}),
        (lambda x, at: torch.where(at % 128 >= 96, x * x + 9, x), {"lanes_from": {"lane": 96}}),
        (lambda x, at: torch.where(at % 4 == 1, x * x + 9, x), {"periodic": {"period": 4}}),
        (unwritten, {"never_written": {}, "periodic": {"period": 7}}),
        (lambda x, at: x.roll(3), {"misplaced": {}, "everywhere": {}}),
        (
            lambda x, at: torch.where(at % 999 == 5, -INF, x),
            {"other_leak": {"value": "-inf"}, "periodic": None},
        ),
        (lambda x, at: x + 3, {"constant_excess": {}, "everywhere": {}}),
        (lambda x, at: x / 4, {"fraction_lost": {"fraction": 0.75}, "everywhere": {}}),
        (lambda x, at: x.half().float(), {"small_error": {}, "everywhere": None}),
        (lambda x, at: torch.where(torch.rand(4000) < 0.3, x * x + 9, x), {}),
    ],
)
def test_lane_patterns(corrupt, patterns):
    torch.manual_seed(0)
    want = 1 + torch.rand(4000)
    (difference,) = compare.differences({"x": corrupt(want, torch.arange(4000))}, {"x": want}, {})
    found = digest(difference, 128, {-INF})
    required = {name: facts for name, facts in patterns.items() if facts is not None}
    assert required.keys() <= found["patterns"].keys() <= patterns.keys()
    for name, facts in required.items():
        assert facts.items() <= found["patterns"][name].items()
    assert not re.search("lane|tile|{", describe(found))
    assert len(json.dumps(found, allow_nan=False)) < 5500


@pytest.mark.parametrize("shape", [(5000,), (40, 130), (3, 4, 64)])
@pytest.mark.parametrize("tile", [None, 16, 100])
def test_a_digest_does_not_depend_on_where_the_chunks_end(shape, tile, monkeypatch):
    torch.manual_seed(0)
    want = 1 + torch.rand(shape)
    at = torch.arange(want.numel()).view(shape)
    masks = [at % 7 == 3, at >= want.numel() - 2, (at > 90) & (at < 300), torch.rand(shape) < 0.3]

    def digests():
        outputs = [torch.where(mask, want * want + 9, want) for mask in masks]
        found = [compare.differences({"x": got}, {"x": want}, {})[0] for got in outputs]
        return [(each.max_abs_error, digest(each, tile, set())) for each in found]

    whole = digests()
    for mask, (_, found) in zip(masks, whole):
        indices = mask.flatten().nonzero().flatten().tolist()
        assert (found["count"], found["runs"][0][0]) == (len(indices), indices[0])
        assert found["samples"][-1][0] == indices[-1]
    monkeypatch.setattr(compare, "CHUNK", 97)
    monkeypatch.setattr("xnb.worker.lanes.CHUNK", 97)
    assert digests() == whole


def test_a_large_wrong_output_takes_less_memory_than_itself_to_describe():
    script = """
import resource, torch
from xnb.worker import compare, lanes
torch.set_num_threads(1)
want = torch.rand(50_000_000)
got = want + 1
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
lanes.digest(compare.differences({"x": got}, {"x": want}, {})[0], 1024, set())
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 200_000_000
