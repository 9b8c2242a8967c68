"""Kunlunxin's two stacks, faked on upstream Triton 3.0 and 3.6. No card has run this."""

import time
import types

import pytest
from helpers import CASES, write_case
from kunlunxin import NEW, OLD

import xnb
from xnb.worker import backends

INCREMENT = CASES / "increment.py"
both = pytest.mark.parametrize("version", [OLD, NEW])


def outcomes(sweep):
    return [(r.status, r.message, r.metrics["launches"]) for r in sweep.records]


def logged(folder, word):
    lines = (folder / "log").read_text().splitlines()
    return sorted(line.removeprefix(word).strip() for line in lines if line.startswith(word))


@both
@pytest.mark.parametrize("way", ["tuple", "function", "compiled", "entry"])
def test_each_cell_launches_once_and_each_option_compiles_once(card, version, way):
    folder = card(version)
    axes = {"way": way, "isCloseVectorization": [False, True], "n": [50, 60]}
    sweep = xnb.sweep(INCREMENT, axes, target="kunlunxin", repeats=2)
    assert outcomes(sweep) == [("pass", "", 1)] * 4
    assert len(logged(folder, "launch")) == 4 * 2  # none by the worker that compiles ahead
    grid = "function" if way == "function" else 4
    assert logged(folder, "compile") == [f"False {grid}", f"True {grid}"]
    assert all("ttxir" in r.kernels[0]["ir"] for r in sweep.records)
    assert not {"spill_bytes", "shared_bytes"} & set(sweep.df)  # its 0 and -1 mean nothing


@both
def test_each_cell_is_compiled_for_its_own_grid_and_watched(card, version):
    folder = card(version)
    sweep = xnb.sweep(
        INCREMENT, {"way": "positional", "n": [32, 64]}, target="kunlunxin", repeats=2
    )
    assert outcomes(sweep) == [("pass", "", 1)] * 2
    assert len(logged(folder, "launch")) == 2 * 2
    assert logged(folder, "compile") == ["False 2", "False 4"]


def test_a_script_does_not_get_a_librarys_kernel_for_another_grid(card, tmp_path):
    folder = card(OLD)
    write_case(tmp_path, INCREMENT.read_text(), "library.py")
    script = """
        import torch
        from library import increment
        torch.Tensor.is_pinned = lambda x: True  # the fake's mode is off in a script's launch
        N = 32
        x = torch.zeros(N, device="cuda")
        increment[(N // 16,)](x, N, 16)
        assert x.eq(1).all()
    """
    sweep = xnb.sweep(write_case(tmp_path, script), {"N": [32, 64]}, target="kunlunxin", jobs=1)
    assert outcomes(sweep) == [("pass", "", 1)] * 2
    assert logged(folder, "compile") == ["False 2", "False 4"]


@both
def test_it_is_told_apart_whatever_its_target_is_called(card, version):
    card(version)
    with pytest.raises(xnb.XnbError, match="the device here is kunlunxin"):
        xnb.sweep(INCREMENT, target="cuda")


def test_a_switch_that_any_value_turns_on_is_unset_for_0(card, tmp_path):
    card(OLD)
    source = """
        import torch, triton, triton.language as tl
        SIZES = [10]
        @triton.jit
        def pad(x_ptr, n):
            lanes = tl.arange(0, 16)
            tl.store(x_ptr + lanes, tl.load(x_ptr + lanes, lanes < n, other=0.0))
        def make_inputs(n, device):
            return torch.ones(16, device=device), n
        def launch(inputs):
            pad[(1,)](*inputs)
            return inputs[0]
        def reference(inputs):
            return inputs[0] * (torch.arange(16) < inputs[1])
    """
    switch = "env.TRITONXPU_OTHER_SIM"
    sweep = xnb.sweep(write_case(tmp_path, source), {switch: "0,1"}, target="kunlunxin")
    assert {r.config[switch]: r.status for r in sweep.records} == {"": "wrong", 1: "pass"}
    assert "TRITONXPU_OTHER_SIM" in str(sweep.findings())


def test_a_tensor_on_the_cpu_is_named(card):
    (card(NEW) / "unpinned").touch()
    sweep = xnb.sweep(INCREMENT, {"way": ["tuple", "compiled"]}, target="kunlunxin")
    assert {r.cause for r in sweep.records} == {"cpu_tensor"}
    assert "tensor on the CPU, but the target is kunlunxin" in sweep.records[0].message


def test_no_kernel_compiles_while_the_compiler_is_being_hashed(monkeypatch):
    """Hashing imports FlagTree's Inductor modules, and two threads at that raise a KeyError."""
    done = []
    backend = types.SimpleNamespace(install=list)
    monkeypatch.setattr(backends, "hash_compiler", lambda: done.append(time.sleep(0.2)))
    monkeypatch.setattr(backends, "_class_for", lambda setup: lambda *_: backend)
    backends.hash_compiler_meanwhile()
    backends.start(None)
    assert done


SCRIPT = """
    import torch, triton, triton.language as tl
    @triton.jit
    def increment(x_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x_ptr + offsets, tl.load(x_ptr + offsets, offsets < n) + 1, offsets < n)
    tuned = triton.autotune(configs=[], generate_configs="add", key=["n"])(increment)
    x = torch.zeros(256, device="cuda")
"""
TUNED = "    tuned[lambda meta: (triton.cdiv(256, meta['BLOCK']),)](x, 256)\n"


def captured(shell, tmp_path, more):
    script = write_case(tmp_path, SCRIPT + more, "script.py")
    code, out, said = shell("capture", script, "--out", "cases")
    assert code == 0, said
    return [(tmp_path / name).read_text() for name in out.split()]


def test_capture_guesses_the_tiles_that_only_its_triton_generates(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMS_VENDOR", "kunlunxin")
    imports = "    from triton.language.extra.xpu.libdevice import erf, xpu_trunc_div\n"
    (case,) = captured(shell, tmp_path, imports + TUNED + "    assert x.eq(1).all()\n")
    assert "'BLOCK': 32" in case


def test_capture_on_its_triton_with_no_card_takes_the_generated_tiles(card, shell, tmp_path):
    (card(NEW) / "unplugged").touch()
    (case,) = captured(shell, tmp_path, "    increment.warmup(x, 256, 16, grid=(1,))\n" + TUNED)
    assert "'BLOCK': 64" in case


def test_capture_sees_the_launches_that_go_round_run(card, shell, tmp_path):
    card(NEW)
    more = "    increment[(1,)](x, 16, 16)\n    increment[(1,)](x[:128], 16, 16)\n"
    assert len(captured(shell, tmp_path, more)) == 2
