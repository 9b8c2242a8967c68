"""generated does not compile.

    python repro_small.py            # fails:  num_warps=1
    python repro_small.py --passing  # passes: num_warps=8

Seen on intel-cpu: compiled by Intel's Triton, run on the CPU; no GPU was involved. Triton was
3.3.0b1.
To run it there, use xnb, which made this file: xnb repro repro_small.py --target intel-cpu
Exit code: 1 if it fails, 0 if it passes, 125 if it cannot be tested.
"""

import argparse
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


@triton.jit
def generated(src_float32, out20, out11, limit, M: tl.constexpr, N: tl.constexpr):
    v7 = 0 < limit  # line 16
    v9 = tl.load(src_float32 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N)))  # line 17
    v10 = tl.where(v7, v9, 0)  # line 18
    v11 = v10  # line 19
    if 0 > tl.program_id(0):  # lines 15, 20
        tl.store(out20 + tl.arange(0, M)[:, None] + tl.arange(0, N) * M, v11)  # line 22
        v11 = v11 + 0  # line 23
    tl.store(out11 + tl.arange(0, M)[:, None] + tl.arange(0, N) * M, v11)  # line 24


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out20 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    out11 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    generated[(1,)](inputs["src_float32"], out20, out11, 48, M, N, num_warps=num_warps)
    return {"out20": out20}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = (
        torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    )
    return inputs


FAILING = {"M": 16, "N": 2, "num_warps": 1, "n": 32}
PASSING = {"M": 16, "N": 2, "num_warps": 8, "n": 32}
SEEN_ON = "intel-cpu"


def check(config, device):
    if device != "cpu":  # these raise if there is no such device
        getattr(torch, device).synchronize()
        triton.runtime.driver.active.get_current_target()
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)
    inputs = make_inputs(config["n"], device, M=config["M"], N=config["N"])
    try:
        faulthandler.dump_traceback_later(310, exit=True)  # a hang
        launch(inputs, M=config["M"], N=config["N"], num_warps=config["num_warps"])
        getattr(torch, device).synchronize()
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
    print(f"passes on {where} (the result is not checked): {config}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
