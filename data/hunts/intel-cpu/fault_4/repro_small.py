"""generated gives a wrong result.

    python repro_small.py            # fails:  num_warps=1
    python repro_small.py --passing  # passes: num_warps=2

Seen on intel-cpu: compiled by Intel's Triton, run on the CPU; no GPU was involved. Triton was
3.3.0b1.
To run it there, use xnb, which made this file: xnb repro repro_small.py --target intel-cpu
Exit code: 1 if it fails, 0 if it passes, 125 if it cannot be tested.
"""

import argparse
import contextlib
import faulthandler
import os
import random
import subprocess
import sys
import tempfile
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
def generated(out2, M: tl.constexpr, N: tl.constexpr):
    tl.store(out2 + tl.arange(0, M), (tl.arange(0, M) - 32) // 16)  # lines 16, 17, 18


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out2 = torch.zeros(2 * M, dtype=torch.int32, device=device)
    generated[(1,)](out2, M, N, num_warps=num_warps)
    return {"out2": out2}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = (
        torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    )
    return inputs


FAILING = {"M": 64, "N": 1, "num_warps": 1, "n": 1}
PASSING = {"M": 64, "N": 1, "num_warps": 2, "n": 1}
SEEN_ON = "intel-cpu"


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


def interpret(inputs, config):
    """There is no reference, so Triton's interpreter gives one, in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        file = os.path.join(folder, "tensors.pt")
        torch.save(inputs, file)
        command = [sys.executable, __file__, "--interpret", file]
        command += ["--passing"] if config is PASSING else []
        if subprocess.call(command, env={**os.environ, "TRITON_INTERPRET": "1"}):
            raise RuntimeError("there is no reference, and Triton's interpreter cannot run this")
        return torch.load(file, weights_only=False)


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
    expected = interpret(inputs, config)
    try:
        faulthandler.dump_traceback_later(311, exit=True)  # a hang
        result = run(inputs, config)
        getattr(torch, device).synchronize()
        compare(result, expected)
    except Exception as error:
        if type(error).__name__ == "InterpreterError":
            raise  # the interpreter lacks some of Triton
        if config is FAILING and isinstance(error, AssertionError):
            with contextlib.suppress(AssertionError):
                compare(result, run(new_inputs(PASSING, device), PASSING))
                raise RuntimeError("it agrees with PASSING, so the interpreter may be what is wrong")
        traceback.print_exception(error)
        return 1
    return 0


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--passing", action="store_true")
    parser.add_argument("--device", default="xpu", help="cpu is Triton's interpreter")
    parser.add_argument("--child", action="store_true", help="start no second process")
    parser.add_argument("--interpret", metavar="FILE", help=argparse.SUPPRESS)
    args = parser.parse_args()
    config = PASSING if args.passing else FAILING
    if args.interpret:
        inputs = torch.load(args.interpret, map_location="cpu", weights_only=False)
        return torch.save(run(inputs, config), args.interpret)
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
        other = [sys.executable, __file__, *sys.argv[1:], "--passing", "--child"]
        if args.passing or subprocess.run(other, env=env, capture_output=True).returncode:
            print("Cannot test: PASSING fails too, so the interpreter may be what is wrong.")
            return 125
        print(f"FAILS on {where}: {config}")
        return 1
    if where != SEEN_ON and not args.passing:
        print(f"No failure on {where}. That does not show a fix: the bug was seen on {SEEN_ON}.")
        return 125 if where == "interpreter" else 0
    print(f"passes on {where}: {config}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
