"""The calls of `reach.py`. `python reach_operators.py LIBRARY CHECKOUT OUT [NAME...]` captures them."""

import functools
import importlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import xnb

FLAGGEMS = {
    # Pointwise
    "add": "r(24, 200), r(200)",
    "mul": "r(24, 200).half(), 1.5",
    "true_divide": "r(24, 200), r(200, 24).T",
    "pow_tensor_scalar": "r(24, 200).abs(), 2.5",
    "exp": "r(24, 200)",
    "gelu": "r(24, 200)",
    "silu": "r(24, 200).bfloat16()",
    "tanh": "r(24, 200)",
    "clamp": "r(24, 200), -0.5, 0.5",
    "where_self": "r(24, 200) > 0, r(24, 200), r(24, 200)",
    "bitwise_and_tensor": "i(99, 24, 200), i(99, 24, 200)",
    "isnan": "r(24, 200)",
    # Reductions
    "sum": "r(24, 200)",
    "sum_dim": "r(24, 200), [0]",
    "mean_dim": "r(24, 200), [1]",
    "amax": "r(24, 200), [1]",
    "max_dim": "r(24, 200), 1",
    "argmax": "r(24, 200)",
    "prod_dim": "r(24, 20), 1",
    "all_dim": "r(24, 200) > -2, 1",
    "var_mean": "r(24, 200), [1]",
    "vector_norm": "r(24, 200), 2, [1]",
    # Norms and losses
    "softmax": "r(24, 200), 1",
    "softmax_backward": "r(4, 50, 24), r(4, 50, 24).softmax(1), 1, torch.float32",
    "log_softmax": "r(24, 200), 1",
    "layer_norm": "r(24, 200), [200], r(200), r(200)",
    "group_norm": "r(2, 8, 50), r(8), r(8), 2, 8, 50, 2",
    "rms_norm": "r(24, 200), [200], r(200)",
    "batch_norm": "r(6, 4, 50), r(4), r(4), r(4), r(4).abs(), True",
    "nll_loss_forward": "r(200, 24), i(24, 200)",
    # Matmuls and windows
    "mm": "r(70, 50).half(), r(50, 90).half()",
    "bmm": "r(2, 70, 50), r(2, 50, 90)",
    "addmm": "r(90), r(70, 50), r(50, 90)",
    "mv": "r(70, 200), r(200)",
    "dot": "r(3000), r(3000)",
    "conv2d": "r(1, 16, 9, 9), r(16, 16, 3, 3)",
    "max_pool2d_with_indices": "r(1, 2, 20, 20), 3",
    # Scans
    "cumsum": "r(24, 200), 1",
    "cummax": "r(24, 200), 1",
    "cummin": "r(3000), 0",
    # Indexing and layout
    "index_select": "r(24, 200), 1, i(200, 70)",
    "index_add": "r(24, 200), 0, torch.arange(10, device='cuda'), r(10, 200)",
    "gather": "r(24, 200), 1, i(200, 24, 70)",
    "scatter": "r(24, 200), 1, r(24, 200).argsort(1), r(24, 200)",
    "embedding": "r(50, 200), i(50, 24)",
    "masked_select": "r(24, 100), r(24, 100) > 0",
    "nonzero": "r(24, 200) > 0",
    "cat": "[r(24, 200), r(24, 70)], 1",
    "constant_pad_nd": "r(24, 200), [2, 3]",
    "triu": "r(70, 200)",
    # Sorting
    "sort": "r(3, 200)",
    "topk": "r(3, 200), 5",
    "_unique2": "i(99, 300)",
    "isin": "i(99, 300), i(99, 20)",
    # Random
    "rand": "(3000,), device='cuda'",
    "randn": "(3000,), device='cuda'",
    "dropout": "r(24, 200), 0.3",
    "exponential_": "r(3000)",
    "multinomial": "r(3, 200).abs(), 20, True",
    "randperm": "300, device='cuda'",
}
# Each runs forward and backward. `w` makes a tensor that takes a gradient.
LIGER = {
    "AttnRes": "w(3, 2, 4, 100), w(100), w(100), 1e-6",
    "CrossEntropy": "w(8, 200), i(200, 8), None",
    "DyT": "w(8, 200), w(1), w(200), w(200)",
    "Embedding": "w(50, 200), i(50, 24)",
    "FusedAddRMSNorm": "w(8, 200), w(8, 200), w(200), 1e-6",
    "FusedCETVD": "w(8, 200), r(8, 200), i(200, 8)",
    "FusedGateUpSiLUMul": "w(8, 400)",
    "FusedLinearCrossEntropy": "w(8, 32), w(200, 32), i(200, 8)",
    "FusedLinearJSD": "w(8, 32), w(200, 32), r(8, 32), r(200, 32)",
    "FusedLinearKLDiv": "w(8, 32), w(200, 32), r(8, 200).softmax(1)",
    "FusedLinearScoreCentering": "w(2, 4, 32), w(200, 32), i(200, 2, 4), i(1, 2, 4) + 1, r(2), "
    "-r(2, 4).abs(), r(2, 4, 200).argsort()[..., :5], -3 - r(2, 4, 5).abs()",
    "FusedMoE": "w(20, 32), w(4, 64, 32), w(4, 32, 32), r(20, 4).argsort()[:, :2].int(), w(20, 2)",
    "FusedNeighborhoodAttention": "w(1, 2, 40, 32), w(1, 2, 40, 32), w(1, 2, 40, 32)",
    "GELUMul": "w(8, 200), w(8, 200)",
    "GroupNorm": "w(2, 8, 50), w(8), w(8), 8, 2, 1e-6",
    "grpo_loss.GrpoLoss": "w(2, 5, 200), None, r(2, 4), i(200, 2, 4), r(2), i(1, 2, 4) + 1, "
    "1.0, 0.04, 0.2, 0.2, False",
    "JSD": "w(8, 200).log_softmax(1), r(8, 200).log_softmax(1)",
    "KLDivLoss": "w(8, 200).log_softmax(1), r(8, 200).softmax(1)",
    "LayerNorm": "w(8, 200), w(200), w(200), 1e-6",
    "Llama4Rope": "w(1, 6, 4, 64), w(1, 6, 2, 64), torch.view_as_complex(r(6, 32, 2))",
    "MHCCoeffs": "w(2, 4, 4, 32), w(128, 24) / 9, w(24), w(), w(), w(), "
    "True, 3, 1e-6, 0.0, 1e-6, 2.0",
    "MHCPostRes": "w(2, 4, 4, 100), w(2, 4, 100), w(2, 4, 4), w(2, 4, 4, 4)",
    "MHCPre": "w(2, 4, 4, 100), w(2, 4, 4)",
    "MLP": "w(1, 32, 64).half(), w(64, 64).half(), w(64, 64).half(), w(64, 64).half()",
    "ModulatedRMSNorm": "w(2, 4, 200), w(200), w(2, 200), w(2, 200), 1e-6",
    "MultiTokenAttention": "w(1, 2, 40, 40), w(2, 2, 3, 3), None, 1, 1",
    "PolyNorm": "w(8, 200), w(3), w()",
    "Qwen2VLMRope": "w(1, 4, 6, 64), w(1, 2, 6, 64), r(3, 1, 6, 64), r(3, 1, 6, 64), [8, 12, 12]",
    "ReLUSquared": "w(8, 200)",
    "RMSNorm": "w(8, 200), w(200), 1e-6",
    "Rope": "w(1, 4, 6, 64), w(1, 2, 6, 64), r(1, 6, 64), r(1, 6, 64)",
    "SiLUMul": "w(8, 200), w(8, 200)",
    "Softmax": "w(8, 200)",
    "Sparsemax": "w(8, 200), -1",
    "StridedRope": "w(6, 1, 4, 64), w(6, 1, 2, 64), r(6, 64), r(6, 64)",
    "TVDLoss": "w(8, 200).softmax(1), r(8, 200).softmax(1)",
    "VocabParallelCE": "w(4, 2, 200), i(200, 4, 2), None, -100, 0.0, 'pytorch', 'global'",
}
# A tutorial runs up to the first text, where its large runs start. The second has smaller ones.
_HALVES = "r(96, 80).half(), r(80, 112).half()"
TUTORIALS = {
    "01-vector-add": ("benchmark.run(", ""),
    "02-fused-softmax": ("torch.manual_seed", "softmax(r(24, 200))"),
    "03-matrix-multiplication": ("torch.manual_seed", f"matmul({_HALVES})"),
    "04-low-memory-dropout": ("# Exercises", ""),
    "05-layer-norm": ("test_layer_norm(1151", "test_layer_norm(40, 200, torch.float32)"),
    "06-fused-attention": ("if __name__", "test_op(1, 1, 128, 32, True)"),
    "07-extern-functions": ("def is_cuda", ""),
    "08-grouped-gemm": (
        "group_m = ",
        "group_gemm_fn([r(128, 128).half()], [r(128, 128).half()])",
    ),
    "09-persistent-matmul": ("if __name__", f"matmul({_HALVES}), matmul_persistent({_HALVES})"),
    "10-experimental-block-pointer": (
        "torch.manual_seed",
        f"matmul({_HALVES}, torch.float32, torch.float16), "
        "matmul(r(2, 64, 64).half(), r(2, 64, 64).half(), torch.float32, torch.float32)",
    ),
}
MAKERS = {
    "torch": torch,
    "r": lambda *shape: torch.randn(shape, device="cuda"),
    "w": lambda *shape: torch.randn(shape, device="cuda", requires_grad=True).clone(),
    "i": lambda end, *shape: torch.randint(end, shape, device="cuda"),
}


def flaggems(name: str, checkout: Path) -> None:
    torch.cuda.is_available()  # the first question chooses the stand-in GPU
    sys.path.insert(0, str(checkout / "src"))
    operator = getattr(importlib.import_module("flag_gems.ops"), name)
    eval(f"operator({FLAGGEMS[name]})", MAKERS | {"operator": operator})


def liger(name: str, _: Path) -> None:
    module, _dot, own = f"liger_kernel.ops.{name}".rpartition(".")
    kind = getattr(
        importlib.import_module(module), f"{own if '.' in name else 'Liger' + own}Function"
    )
    result = eval(f"kind.apply({LIGER[name]})", MAKERS | {"kind": kind})
    results = result if isinstance(result, tuple) else [result]
    outputs = [each for each in results if getattr(each, "requires_grad", False)]
    torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])


def tutorials(name: str, checkout: Path) -> None:
    torch.xpu.is_available()
    path, (end, more) = checkout / "python" / "tutorials" / f"{name}.py", TUTORIALS[name]
    scope: dict[str, Any] = {"__name__": "__main__", "__file__": str(path)}
    exec(compile(path.read_text().partition(f"\n{end}")[0], path, "exec"), scope)
    exec(more, scope | MAKERS)


LIBRARIES: dict[str, tuple[Callable[[str, Path], None], dict[str, Any]]] = {
    "flaggems": (flaggems, FLAGGEMS),
    "liger": (liger, LIGER),
    "tutorials": (tutorials, TUTORIALS),
}


def main(library: str, checkout: str, out: str, *names: str) -> None:
    call, operators = LIBRARIES[library]

    def run(name: str) -> None:
        try:
            call(name, Path(checkout))
        except Exception as error:  # later kernels were then not reached, which must show
            Path(out, name, "error.txt").write_text(f"{type(error).__name__}: {error}")
            raise

    for name in (name for name in operators if not names or name in names):
        shutil.rmtree(Path(out, name), ignore_errors=True)
        torch.manual_seed(0)
        try:
            xnb.capture(functools.partial(run, name), out=Path(out, name))
        except xnb.XnbError as error:
            Path(out, name, "error.txt").write_text(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
