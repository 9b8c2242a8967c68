"""The words and the picture of a wrong output, in the output's own shape."""

import copy
import json
import math

import pytest
import torch
from helpers import made_up, write_case, write_results

import xnb
from xnb.findings.lanes import describe
from xnb.worker import compare
from xnb.worker.lanes import digest
from xnb.worker.poison import PoisonMode

NEW_KEYS = ("first", "bounds", "window", "overview")


def spoiled(shape, where, value, dtype=torch.float32, name="output"):
    """The digest of an output that counts from 1, with `value` at `where`. None is unwritten."""
    want = torch.arange(1, math.prod(shape) + 1).view(shape).to(dtype)
    got = want.clone()
    with PoisonMode():
        got[where] = torch.empty_like(want)[where] if value is None else value
    (difference,) = compare.differences({name: got}, {name: want}, {})
    return json.loads(json.dumps(digest(difference, 16, set()), allow_nan=False))


def as_released(found):
    return {key: value for key, value in found.items() if key not in NEW_KEYS}


def sweep_of(*digests):
    return made_up({"n": [1]}, lambda n: {"status": "wrong", "lanes": list(digests)})


def texts_in(picture):
    picture.png()
    return " ".join(text.get_text() for text in picture.findobj(lambda x: hasattr(x, "get_text")))


S = slice
OUTPUTS = [
    (((8, 4), (..., S(1, 4)), 0), "Columns 1 to 3 are 0. At [0, 1] the result is 0, and should be 2."),
    (((), ..., math.inf), "The output is wrong. The result is inf, and should be 1."),
    (((5000,), S(4096, None), None, torch.int32), "Positions 4,096 to 4,999 were never written. At [4096] the result was never written, and should be 4097."),
    (((40, 40), (7, S(8, 16)), math.nan), "They fill columns 8 to 15 of row 7. Among them are NaN values. At [7, 8]"),
    (((2, 3, 20, 20), (1, 2, S(4, 6)), 0), "The values in the slice `[1, 2, 4:6, :]` are 0. At [1, 2, 4, 0]"),
    (((70, 1), 69, False, torch.bool), "At [69, 0] the result is False, and should be True."),
    (((9,), 3, 2**60 + 1, torch.int64, "1"), "of `output[1]` is wrong. At [3] the result is 1152921504606846977,"),
    (((3, 3), ..., -1.7e308, torch.float64), "All 9 values"),
]  # fmt: skip


@pytest.mark.parametrize(("how", "words"), OUTPUTS)
def test_words_and_picture_for_new_and_released_records(how, words, tmp_path):
    found = spoiled(*how)
    for each in (found, as_released(found)):
        sweep = xnb.load(write_results(sweep_of(each), tmp_path / "out.jsonl"))
        assert words in describe(sweep.cell().lanes[0])
        shown = texts_in(sweep.plot_lanes())
        assert "lane" not in shown and "tile" not in shown
        assert ("A rerun stores more" in shown) == (each is not found and found["total"] > 1)


def test_the_window_holds_the_values_at_its_own_indices():
    found = spoiled((3, 100, 50), (2, 97, 20), 0)
    window = found["window"]
    assert (window["start"], window["shape"]) == ([2, 88, 16], [1, 12, 12])
    assert (
        window["want"]
        == (1 + torch.arange(15000).view(3, 100, 50)[2, 88:, 16:28]).flatten().tolist()
    )
    assert window["map"].index("9") == window["got"].index(0) == 9 * 12 + 4
    down, across = found["overview"]["step"]
    marks = found["overview"]["map"]
    assert marks[297 // down][20 // across] != "0" and len("".join(marks).replace("0", "")) == 1


def test_a_damaged_window_is_refused_on_loading(tmp_path):
    whole = spoiled((20, 20), 3, 0)
    for key, value in (("got", []), ("start", [0]), ("shape", [0, 0])):
        found = copy.deepcopy(whole)
        found["window"][key] = value
        with pytest.raises(xnb.XnbError, match="incomplete"):
            xnb.load(write_results(sweep_of(found), tmp_path / "out.jsonl"))


TILED = """
import torch, triton, triton.language as tl
SIZES = [32]
SPACE = {"BLOCK": [16]}
@triton.jit
def fill(tiled, sums, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    tl.store(tiled + rows * 32 + columns, tl.program_id(1) + 0 * (rows + columns))
    tl.store(sums + tl.program_id(0), tl.program_id(0))
def make_inputs(n, device):
    return torch.zeros(n, n, device=device), torch.zeros(n, dtype=torch.int64, device=device)
def launch(inputs, BLOCK):
    fill[(4, 32 // BLOCK)](*inputs, BLOCK)
    return inputs
def reference(inputs):
    return inputs
"""


@pytest.mark.parametrize("target", ["interpreter", "intel-cpu"])
def test_tile_borders_are_those_that_the_kernel_stores(target, tmp_path):
    sweep = xnb.sweep(write_case(tmp_path, TILED), target=target)
    assert [found.get("block") for found in sweep.cell().lanes] == [[8, 16], None]
    assert sweep.cell().message == (
        "512 of 1,024 values of output[0] differ. At [0, 16] the result is 1, and should be 0."
    )
    assert texts_in(sweep.plot_lanes()).count("tiles of 8 × 16") == 1
