"""Helion's autotuner for external kernels, on the 256 cells of speed.py's GPU row.

Helion 1.0.0 works with torch 2.11, and 1.6.1 does not import there.
"""

import os
import runpy
import tempfile
import time
from pathlib import Path

from xnb.model.axes import grid

if __name__ == "__main__":
    start = time.perf_counter()
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
    import helion
    from helion.autotuner import EnumFragment, autotune

    case = runpy.run_path(str(Path(__file__).parent / "cases" / "matmul.py"))
    best = autotune(
        {name: EnumFragment(tuple(values)) for name, values in case["SPACE"].items()},
        lambda config: lambda a, b: case["launch"]([a, b], **{k: config[k] for k in case["SPACE"]}),
        case["make_inputs"](case["SIZES"][0], "cuda"),
        baseline_fn=lambda a, b: case["reference"]([a, b]),
        algorithm="FiniteSearch",
        configs=[helion.Config(**config) for config in grid(case["SPACE"])],
    )
    print(f"Helion: {time.perf_counter() - start:.1f} s; its best is {best}")
