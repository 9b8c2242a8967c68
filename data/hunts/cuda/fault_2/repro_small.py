"""generated gives a wrong result.

    python repro_small.py            # fails:  num_warps=1
    python repro_small.py --passing  # passes: num_warps=2

Seen on cuda: compiled for and run on NVIDIA H100 80GB HBM3. Triton was 3.6.0.
Exit code: 1 if it fails, 0 if it passes, 125 if it cannot be tested.
"""

import sys

# An error outside the test, such as a missing package, is not the bug.
sys.excepthook = lambda *error, sys=sys: (sys.__excepthook__(*error), sys.exit(125))
ARGUMENTS, sys.argv = sys.argv[1:], sys.argv[:1]

import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit
def generated(out20, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)  # line 15
    v0 = tl.arange(0, M)  # line 16
    v1 = tl.arange(0, N)  # line 17
    v2 = (v1 - 32) // 16 + 32  # line 18
    v5 = v0[:, None] + v2[None, :] * M  # line 19
    tl.store(out20 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v5)  # line 20


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out20 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(2,)](out20, M, N, num_warps=num_warps)
    return {"out20": out20}


def reference(inputs):
    M, N = (inputs["M"], inputs["N"])
    out20 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.fix((v1 - 32) / 16).astype(int) + 32
        v5 = v0[:, None] + v2[None, :] * M
        out20[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v5
    return {"out20": torch.tensor(out20).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = (
        torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    )
    return inputs


FAILING = {"M": 32, "N": 2, "num_warps": 1, "n": 1}
PASSING = {"M": 32, "N": 2, "num_warps": 2, "n": 1}
SEEN_ON = "cuda"
TEST = {
    "DEVICE": "cuda",
    "SWITCHES": {},
    "EXPECTED": "reference",
    "TOL": {"rtol": 0.0, "atol": 0.0},
    "REPEATS": 1,
    "SECONDS": 310,
    "FAILS_IN": "launch",
    "NOT_THE_BUG": ["NotImplementedError", "InterpreterError"],
    "FINISHED": 0,
}


def new_inputs(config, device):
    return make_inputs(config["n"], device, M=config["M"], N=config["N"])


def run(inputs, config):
    return launch(inputs, M=config["M"], N=config["N"], num_warps=config["num_warps"])


def reproduce():
    """Run one configuration, and return the exit code. This is the same in every reproducer."""
    import argparse, faulthandler, os, random, subprocess, sys, tempfile, traceback
    import torch, triton

    def to_cpu(value, storages):
        """Copy with the same strides and aliasing. Kunlunxin can only copy whole storages."""
        if isinstance(value, dict):
            return {key: to_cpu(item, storages) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return getattr(value, "_make", type(value))(to_cpu(item, storages) for item in value)
        if torch.is_tensor(value) and value.layout == torch.strided:
            storage = value.untyped_storage()
            storage = storages.setdefault(storage.data_ptr(), storage.cpu().clone())
            view = (storage, value.storage_offset(), value.shape, value.stride())
            return torch.empty(0, dtype=value.dtype).set_(*view).requires_grad_(value.requires_grad)
        if [item for item in getattr(value, "__dict__", {}).values() if torch.is_tensor(item)]:
            value = __import__("copy").copy(value)
            vars(value).update(to_cpu(vars(value), storages))
        return value.cpu() if torch.is_tensor(value) else value

    def by_name(value, name="output"):
        value = dict(enumerate(value)) if isinstance(value, (list, tuple)) else value
        if not isinstance(value, dict):
            return {} if value is None else {name: torch.as_tensor(value).detach().to_dense()}
        items = [(k, v) for k, v in value.items() if not (k == "metrics" and isinstance(v, dict))]
        return {path: x for k, v in items for path, x in by_name(v, f"{name}[{k}]").items()}

    def compare(result, expected):
        """Floats have a tolerance that suits their dtype and typical size. Integers have none."""
        rtols = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 0.016}
        result, expected = by_name(to_cpu(result, {})), by_name(expected)
        assert result and list(result.keys() ^ expected.keys()) == [], f"not {list(expected)}"
        for name, got in result.items():
            want, tol = expected[name], {"rtol": 0, "atol": 0}
            assert got.dtype == want.dtype, f"{name} is {got.dtype}, not {want.dtype}"
            if got.dtype == torch.bool:  # as bytes, or one that was never written would be True
                got, want = got.view(torch.uint8), want.view(torch.uint8)
            if got.is_complex():
                got, want = (torch.view_as_real(each.resolve_conj()) for each in (got, want))
            if got.is_floating_point():
                info, sizes = torch.finfo(got.dtype), want.double().flatten().abs()
                sizes = sizes[:: len(sizes) // 100_000 + 1]
                sizes, rtol = sizes[sizes.isfinite() & (sizes > 0)], rtols.get(got.dtype, info.eps)
                atol = sorted([rtol, 0.016])[0] * (sizes.median().item() if len(sizes) else 1)
                tol = {"rtol": rtol, "atol": sorted([atol, info.tiny * info.eps])[1], **TEST["TOL"]}
            got, want = (x.double() if x.is_floating_point() else x.long() for x in (got, want))
            torch.testing.assert_close(got, want, **tol, equal_nan=True, msg=lambda m: f"{name}: {m}")

    def fill_empty(for_floats, for_others):
        """Fill what torch.empty returns with a byte, so that memory never written cannot pass."""

        class Fill(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                new, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
                is_new = name.startswith(("empty", "new_empty")) and "out" not in (kwargs or {})
                if is_new and type(new) is torch.Tensor and not torch.compiler.is_compiling():
                    new.untyped_storage().fill_(for_floats if new.is_floating_point() else for_others)
                return new

        Fill().__enter__()

    def seeded_inputs():
        random.seed(0), torch.manual_seed(0)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(0)
        return new_inputs(config, args.device)

    def expected_for(inputs):
        if TEST["EXPECTED"] == "reference":
            return reference(to_cpu(inputs, {}))
        with tempfile.TemporaryDirectory() as folder:  # Triton's interpreter needs its own process
            torch.save(inputs, file := os.path.join(folder, "tensors.pt"))
            if again("--interpret", file, TRITON_INTERPRET="1"):
                raise RuntimeError("there is no reference, and Triton's interpreter cannot run this")
            return torch.load(file, weights_only=False)

    def check():
        if args.device != "cpu":  # these raise if there is no such device
            getattr(torch, args.device).synchronize()
            triton.runtime.driver.active.get_current_target()
        if TEST["EXPECTED"]:
            fill_empty(0xFF, 0x5A)
        step, expected = "inputs", None
        try:
            if TEST["EXPECTED"] in ("reference", "interpreter"):
                expected = expected_for(seeded_inputs())
            for _ in range(TEST["REPEATS"]):
                inputs, step = seeded_inputs(), "launch"
                faulthandler.dump_traceback_later(TEST["SECONDS"], exit=True)  # a hang
                result = run(inputs, config)
                getattr(torch, args.device).synchronize()
                if TEST["EXPECTED"]:
                    expected = to_cpu(result, {}) if expected is None else expected
                    compare(result, expected)
        except Exception as error:
            is_foreign = [words for words in TEST["NOT_THE_BUG"] if words in repr(error)]
            if is_foreign or (step == "inputs" and TEST["FAILS_IN"] != step):
                raise
            traceback.print_exception(error)
            return 1
        return TEST["FINISHED"]

    def again(*flags, **variables):
        """Triton reads its environment on import, and may crash."""
        switches = {k[4:]: v for k, v in config.items() if k.startswith("env.")}
        env = {**TEST["SWITCHES"], **os.environ, "TRITON_ALWAYS_COMPILE": "1", **variables}
        env |= {k: str(int(v) if isinstance(v, bool) else v) for k, v in switches.items()}
        env = {name: value for name, value in env.items() if switches.get(name) != ""}
        return subprocess.call([sys.executable, __file__, *ARGUMENTS, *flags], env=env)

    parser = argparse.ArgumentParser()
    parser.add_argument("--passing", action="store_true")
    parser.add_argument("--device", default=TEST["DEVICE"], help="cpu is Triton's interpreter")
    parser.add_argument("--child", action="store_true", help="start no second process")
    parser.add_argument("--interpret", help=argparse.SUPPRESS)
    args = parser.parse_args(ARGUMENTS)
    config = PASSING if args.passing else FAILING
    if config is None:
        print("Cannot test: no configuration of this kernel passed.")
        return 125
    if args.interpret:
        inputs = torch.load(args.interpret, map_location="cpu", weights_only=False)
        fill_empty(0x5B, 0x5B)
        return torch.save(run(inputs, config), args.interpret)
    if args.child:
        return check()

    where = "interpreter" if args.device == "cpu" else args.device
    interprets = {"TRITON_INTERPRET": "1" if where == "interpreter" else "0"}
    code = again("--child", **interprets)
    if code not in (125, TEST["FINISHED"]) and TEST["EXPECTED"] == "interpreter" and PASSING:
        if args.passing or again("--passing", **interprets):
            print("Cannot test: PASSING fails too, so the interpreter may be what is wrong.")
            return 125
    if code != TEST["FINISHED"]:
        print("Cannot test." if code == 125 else f"FAILS on {where}: {config}")
        return 125 if code == 125 else 1
    if where != SEEN_ON and not args.passing:
        print(f"No failure on {where}. That does not show a fix: the bug was seen on {SEEN_ON}.")
        return 125 if where == "interpreter" else 0
    print(f"{'passes' if TEST['EXPECTED'] else 'runs'} on {where}: {config}")
    return 0


if __name__ == "__main__":
    raise SystemExit(reproduce())
