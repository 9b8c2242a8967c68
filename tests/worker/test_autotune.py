"""A sweep takes the place of @triton.autotune."""

import pytest
from helpers import write_case

import xnb
from xnb.views.explorer.widget import Explorer

CASE = """
import torch, triton, triton.language as tl
SIZES = [96]
CONFIGS = [triton.Config({{"BLOCK": b}}, num_warps=w) for b, w in [(16, 1), (32, 4), (64, 4)]]

@triton.autotune(CONFIGS, key=["n"], reset_to_zero=["dst"]{more})
@triton.jit
def add(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(dst + at) + tl.load(src + at))

def make_inputs(device, n):
    return torch.rand(n, device=device)

def launch(src{config}):
    dst = torch.empty_like(src)
    add[lambda meta: (len(src) // meta["BLOCK"],)](src, dst, len(src){config})
    return dst

def reference(src):
    return src
"""


def sweep_of(folder, axes=None, config="", more="", **options):
    case = write_case(folder, CASE.format(config=config, more=more))
    return xnb.sweep(case, axes, **{"target": "interpreter", "jobs": 1} | options)


def outcomes(sweep):
    return {(r.config["BLOCK"], r.config["num_warps"]): r.status for r in sweep.records}


@pytest.mark.parametrize(("config", "target"), [("", "interpreter"), (", **config", "intel-cpu")])
def test_its_configurations_are_the_default_grid(tmp_path, config, target):
    sweep = sweep_of(tmp_path, config=config, target=target, out=tmp_path / "out.jsonl")
    assert outcomes(sweep) == {(16, 1): "pass", (32, 4): "pass", (64, 4): "wrong"}
    stored = xnb.load(tmp_path / "out.jsonl")
    assert (
        stored.run.unmeasured == 0 and "64,4" in str(stored) and "not measured" not in str(stored)
    )
    explorer = Explorer(stored)
    assert explorer.selected == {"BLOCK": 64, "num_warps": 4, "n": 96}
    explorer._choose(0, 0)
    assert explorer.selected == {"BLOCK": 16, "num_warps": 1, "n": 96}


def test_an_axis_replaces_its_part_of_each_configuration(tmp_path):
    sweep = sweep_of(tmp_path, {"BLOCK": [8, 128]})
    assert outcomes(sweep) == {(8, 1): "pass", (8, 4): "pass", (128, 1): "wrong", (128, 4): "wrong"}


def test_a_configuration_that_the_kernel_prunes_is_not_blamed(tmp_path):
    keep = "lambda all, args, **_: [c for c in all if args['n'] % c.kwargs['BLOCK'] == 0]"
    sweep = sweep_of(tmp_path, more=f", prune_configs_by={{'early_config_prune': {keep}}}")
    assert outcomes(sweep) == {(16, 1): "pass", (32, 4): "pass", (64, 4): "invalid"}


@pytest.mark.parametrize("parameters", ["n, BLOCK, device", "device, BLOCK, n", "n, where, BLOCK"])
def test_make_inputs_takes_its_parameters_in_any_order(tmp_path, parameters):
    source = f"""
        import torch
        SPACE, SIZES = {{"BLOCK": [7]}}, [5]
        def make_inputs({parameters}):
            return torch.tensor([n, BLOCK], device={"where" if "where" in parameters else "device"})
        def launch(inputs):
            return inputs
        def reference(inputs):
            return torch.tensor([5, 7])
    """
    assert xnb.sweep(write_case(tmp_path, source), target="interpreter").cell().status == "pass"


def test_an_axis_of_another_kernel_leaves_the_tuner_alone(tmp_path):
    source = CASE.format(config="", more="").replace("(16, 1), (32, 4), (64, 4)", "(32, 4)")
    source = (
        source.replace("empty_like", "zeros_like")
        + """
SPACE, first = {"BLOCK": [64]}, launch
@triton.jit
def nothing(dst, BLOCK: tl.constexpr):
    pass
def launch(src, BLOCK):
    nothing[(1,)](src, BLOCK)
    return first(src)
"""
    )
    assert xnb.sweep(write_case(tmp_path, source), target="interpreter").cell().status == "pass"
