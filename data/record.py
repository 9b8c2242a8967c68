"""Make the sweeps in data/sweeps again: `python data/record.py cuda` on a GPU, or `intel`."""

import sys
from pathlib import Path

import xnb
from xnb import probes

FOLDER = Path(__file__).parent / "sweeps"
CASES = Path(__file__).parents[1] / "tests" / "cases"
KNOWN = ("dot_tf32", "illegal_access", "running_total_miscompile", "shared_memory_stages")
KNOWN += ("unmasked_tail", "zero_step_hang")


def keep(name, result):
    file = FOLDER / f"{name}.jsonl"
    file.unlink(missing_ok=True)
    for sweep in getattr(result, "sweeps", {name: result}).values():
        # Most of a file would be the IR of cells that no finding points to.
        shown = [config for f in sweep.findings() for config in (f.smallest, f.neighbour)]
        for record in sweep.records:
            for kernel in record.kernels:
                kernel["ir"] = {
                    k: v for k, v in kernel["ir"].items() if k != "spv" and record.config in shown
                }
        sweep.save(file)
    print(name, result.verdict, *result.findings(), sep="\n  ", flush=True)


def cuda():
    for name in KNOWN:
        limit = 10 if name == "zero_step_hang" else 120
        keep(
            f"cuda-{name}", xnb.sweep(CASES / f"{name}.py", target="cuda", timeout=limit).diagnose()
        )
    for name in ("register-spill", "masked-load", "sum-lanes", "tile-size"):
        axes = {
            "register-spill": {"TILE": xnb.pow2(10, 15), "num_warps": [4, 8, 16, 32]},
            "tile-size": {"n": 2056},
        }.get(name)
        keep(f"cuda-{name}", probes.find(name)("cuda", axes=axes))
    cuda_checkup()


def cuda_checkup():
    keep("cuda-checkup", probes.checkup("cuda"))


def intel():
    keep(
        "intel-bmg-register-spill",
        probes.register_spill("intel-bmg", TILE=xnb.pow2(10, 17), num_warps=[4, 8, 16, 32]),
    )
    case = CASES / "running_total_miscompile.py"
    keep("intel-cpu-running_total_miscompile", xnb.sweep(case, target="intel-cpu").diagnose())


def intel_edge():
    axes = {"TILE": "torch", "num_warps": 4, "n": [131_000, 131_100]}
    keep("intel-bmg-row-length", probes.register_spill("intel-bmg", axes=axes).refine("n"))


def intel_limits(*gpus):
    axes = {"TILE": xnb.pow2(11, 17), "num_warps": [4, 8, 16, 32]}
    axes["dtype"] = ["float32", "float16", "bfloat16"]
    for gpu in gpus or ("bmg", "pvc", "dg2"):
        if gpu == "dg2":  # its compiler needs many minutes and 7 GB for 2**17
            axes |= {"TILE": [2**11, 2**14], "num_warps": 4}
        sweep = probes.register_spill(f"intel-{gpu}", axes=axes, search="boundary")
        keep(f"intel-{gpu}-limits", sweep)


def old_triton(python):
    """`python` has Triton 3.6, from before the fix of this miscompile."""
    for name, chosen in (("old", python), ("new", None)):
        sweep = xnb.sweep(CASES / "running_total_miscompile.py", target="cuda-sm90", python=chosen)
        keep(f"cuda-sm90-{name}-triton", sweep)


def intel_versions():
    case, tritons = CASES / "scan_broadcast_crash.py", "3.2.0b1,3.3.0b1"
    keep(
        "intel-bmg-triton-versions", xnb.sweep(case, target="intel-bmg", triton=tritons).diagnose()
    )


def versions():
    case, tritons = CASES / "scan_broadcast_crash.py", "3.2,3.4,3.5,3.6,3.7,3.8"
    sweep = xnb.sweep(case, target="cuda-sm90", triton=tritons).diagnose()
    keep("cuda-sm90-triton-versions", sweep)
    (FOLDER.parents[1] / "docs" / "versions.png").write_bytes(sweep.plot().png())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
