"""generated gives a result that varies.

    python repro_small.py            # fails:  num_warps=8
    python repro_small.py --passing  # passes: num_warps=4

Seen on intel-cpu: compiled by Intel's Triton, run on the CPU; no GPU was involved. Triton was
3.3.0b1.
To run it there, use xnb, which made this file: xnb repro repro_small.py --target intel-cpu
Exit code: 1 if it fails, 0 if it passes, 125 if it cannot be tested.
"""

import argparse
import copy
import faulthandler
import os
import random
import subprocess
import sys
import traceback


def cannot_test(kind, error, trace):
    traceback.print_exception(kind, error, trace)
    print("Cannot test: see the error above. This needs no GPU: xnb repro repro_small.py --target intel-cpu")
    sys.exit(125)


sys.excepthook = cannot_test  # an error outside the test, such as a missing package, is not the bug

import numpy as np
import torch
import triton
import triton.language as tl
import numpy

TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int8, out11, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)  # line 15
    v4 = tl.load(src_int8 + (tl.arange(0, M)[:, None] + tl.arange(0, N) * M))  # line 16
    v11 = tl.min(tl.reshape(v4, (2, M * N // 2)), 0)  # lines 17, 18
    tl.store(out11 + pid * (M * N // 2) + tl.arange(0, M * N // 2), v11)  # line 19


def launch(inputs, M, N, num_warps):
    device = inputs["src_int8"].device
    out11 = torch.zeros(2 * (M * N // 2), dtype=torch.int8, device=device)
    generated[(2,)](inputs["src_int8"], out11, M, N, num_warps=num_warps)
    return {"out11": out11}


def reference(inputs):
    M, N = (inputs["M"], inputs["N"])
    src_int8 = inputs["src_int8"].long().numpy()
    out11 = np.zeros(2 * (M * N // 2), int)
    for pid in range(2):
        v4 = src_int8[np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M]
        v10 = np.reshape(v4, (2, M * N // 2))
        v11 = np.min(v10, 0)
        out11[pid * (M * N // 2) + np.arange(0, M * N // 2)] = v11
    return {"out11": torch.tensor(out11).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int8"] = (
        torch.tensor(np.random.RandomState(0).randint(-39, 40, n)).to(torch.int8).to(device)
    )
    return inputs


FAILING = {"M": 128, "N": 2, "num_warps": 8, "n": 256}
PASSING = {"M": 128, "N": 2, "num_warps": 4, "n": 256}
SEEN_ON = "intel-cpu"


def to_cpu(value, storages):
    """A copy on the CPU, with the same strides and aliasing."""
    if isinstance(value, dict):
        return {key: to_cpu(item, storages) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(to_cpu(item, storages) for item in value)
    if torch.is_tensor(value) and value.layout == torch.strided:
        storage = value.untyped_storage()
        storage = storages.setdefault(storage.data_ptr(), storage.cpu().clone())
        view = (storage, value.storage_offset(), value.shape, value.stride())
        return torch.empty(0, dtype=value.dtype).set_(*view).requires_grad_(value.requires_grad)
    if torch.is_tensor(value):
        return value.detach().to("cpu", copy=True)
    if any(map(torch.is_tensor, getattr(value, "__dict__", {}).values())):
        value = copy.copy(value)
        vars(value).update(to_cpu(vars(value), storages))
    return value


def by_name(value, name="output"):
    """Each tensor in a result, on the CPU."""
    if isinstance(value, (list, tuple)):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {} if value is None else {name: torch.as_tensor(value).detach().cpu().to_dense()}
    tensors = {}
    for key, item in value.items():
        tensors.update(by_name(item, f"{name}[{key}]"))
    return tensors


def compare(result, expected):
    """Floats have a tolerance that suits their dtype and their typical size. Integers have none."""
    rtols = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
    result, expected = by_name(result), by_name(expected)
    assert result and result.keys() == expected.keys(), f"{list(result)}, not {list(expected)}"
    for name, got in result.items():
        want = expected[name]
        assert got.dtype == want.dtype, f"{name} is {got.dtype}, not {want.dtype}"
        tol = {"rtol": 0, "atol": 0}
        if got.is_floating_point():
            info, rtol = torch.finfo(got.dtype), rtols.get(got.dtype, torch.finfo(got.dtype).eps)
            got, want = got.double(), want.double()
            sizes = want.flatten()[:: want.numel() // 100_000 + 1].abs()
            sizes = sizes[sizes.isfinite() & (sizes > 0)]
            typical = sizes.median().item() if len(sizes) else 1
            tol = {"rtol": rtol, "atol": max(min(rtol, 1.6e-2) * typical, info.tiny * info.eps)}
            tol.update(TOL)
        else:
            got, want = got.long(), want.long()
        torch.testing.assert_close(got, want, **tol, equal_nan=True, msg=lambda m: f"{name}: {m}")


def new_inputs(config, device):
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)
    return make_inputs(config["n"], device, M=config["M"], N=config["N"])


def run(inputs, config):
    return launch(inputs, M=config["M"], N=config["N"], num_warps=config["num_warps"])


def check(config, device):
    if device != "cpu":  # these raise if there is no such device
        getattr(torch, device).synchronize()
        triton.runtime.driver.active.get_current_target()
    inputs = new_inputs(config, device)
    expected = reference(to_cpu(inputs, {}))
    try:
        for _ in range(20):  # it does not fail every time
            faulthandler.dump_traceback_later(312, exit=True)  # a hang
            result = run(new_inputs(config, device), config)
            getattr(torch, device).synchronize()
            compare(result, expected)
    except Exception as error:
        if type(error).__name__ == "InterpreterError":
            raise  # the interpreter lacks some of Triton
        traceback.print_exception(error)
        return 1
    return 0


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--passing", action="store_true")
    parser.add_argument("--device", default="xpu", help="cpu is Triton's interpreter")
    parser.add_argument("--child", action="store_true", help="start no second process")
    args = parser.parse_args()
    config = PASSING if args.passing else FAILING
    if args.child:
        return check(config, args.device)

    # A second process, since Triton reads its environment on import, and may crash.
    where = "interpreter" if args.device == "cpu" else args.device
    env = dict(os.environ, TRITON_ALWAYS_COMPILE="1")
    env["TRITON_INTERPRET"] = "1" if where == "interpreter" else "0"
    code = subprocess.call([sys.executable, __file__, *sys.argv[1:], "--child"], env=env)
    if code == 125:
        return 125
    if code != 0:
        print(f"FAILS on {where}: {config}")
        return 1
    if where != SEEN_ON and not args.passing:
        print(f"No failure on {where}. That does not show a fix: the bug was seen on {SEEN_ON}.")
        return 125 if where == "interpreter" else 0
    print(f"passes on {where}: {config}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
