"""How triage's time grows with its input: `python benchmarks/triage.py`. No code is run."""

import tempfile
from pathlib import Path

from workloads import timed

import xnb

TESTS = Path(__file__).resolve().parents[1] / "tests"
REPORT = (TESTS / "reports" / "scratch_overflow.txt").read_text()
LINES = [
    "[rank0]:I0612 10:11:{second:02}.123456 4242 torch/_inductor/graph.py:{step}] step {step} took 0.{step} s",
    "    %{step} = arith.addi %{second}, %cst : tensor<128xi32, #blocked> loc(#loc{second})",
    '  File "/usr/lib/python3.11/site-packages/torch/nn/module.py", line {step}, in forward',
    "tests/test_sum.py::test_sum[float16-{step}] PASSED                       [ {second}%]",
]


def blocks(count: int) -> str:
    chained = (f"Then:\n\n```python\nx{n + 1} = torch.sin(x{n})\n```\n" for n in range(count))
    return "```python\nimport torch\nx0 = torch.ones(4)\n```\n" + "\n".join(chained)


def log(mib: int) -> str:
    lines = (line.format(step=n, second=n % 60) for n in range(4000 * mib) for line in LINES)
    return "\n".join(lines)[: mib << 20] + "\n" + REPORT


def seconds(text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "thread.md").write_text(text)
        return timed(xnb.triage, Path(folder, "thread.md"), out=Path(folder, "issue"))[0]


if __name__ == "__main__":
    seconds(REPORT)  # the imports
    for count in (20, 200):
        print(f"{count} code blocks that depend on each other: {seconds(blocks(count)):.2f} s")
    for mib in (1, 8):
        print(f"a log of {mib} MiB: {seconds(log(mib)) / mib:.2f} s for each MiB")
