"""Verdicts that are easy to get wrong in either direction, on the real compiler."""

import pytest
from helpers import write_case

import xnb

# Intel's Triton 3.3 loads a negative `other` as -1 where a thread has several int8 values.
MISCOMPILE = """
    import torch, triton, triton.language as tl
    SPACE, SIZES = {{"BLOCK": [128], "num_warps": [1]}}, [64]
    @triton.jit
    def pad(src, dst, side, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        value = tl.load(src + at, mask=at < n, other=-2)
        {more}
        tl.store(dst + at, value)
    def make_inputs(n, device):
        return torch.ones(n, dtype=torch.int8, device=device)
    def launch(src, BLOCK, **options):
        dst, side = src.new_zeros(BLOCK), torch.zeros(BLOCK, dtype=torch.int32)
        pad[(1,)](src, dst, side, len(src), BLOCK, **options)
        return dst
"""
REFERENCE = """
    def reference(src):
        return torch.cat([src, torch.full_like(src, -2)])
"""
ONE_KERNEL = """
    import torch, triton, triton.language as tl
    SIZES = [64]
    @triton.jit
    def kernel(src, dst, lock, n, STEP: tl.constexpr):
        at = tl.arange(0, 32)
{body}
    def make_inputs(n, device):
        return torch.randperm(32 * 256).div(7).to(device), n
    def launch(inputs, STEP=1, **options):
        src, n = inputs
        dst, lock = src.new_zeros(32, dtype=torch.{dtype}), src.new_zeros(1, dtype=torch.int32)
        kernel[({programs},)](src, dst, lock, n, STEP, **options)
        return dst
"""


def one_kernel(folder, *lines, reference=None, dtype="float32", programs=1, more=""):
    body = "\n".join(f"        {line}" for line in lines)
    source = ONE_KERNEL.format(body=body, dtype=dtype, programs=programs)
    if reference:
        source += (
            f"    def reference(inputs):\n        src, n = inputs\n        return {reference}\n"
        )
    return write_case(folder, f"{source}    {more}\n")


def diagnosed(case, axes=None, target="intel-cpu", **options):
    (finding,) = xnb.sweep(case, axes, target=target, **options).diagnose().findings()
    return finding


def test_undefined_operations_that_are_not_the_cause_do_not_excuse_the_compiler(tmp_path):
    lines = [
        "tl.store(side + at, (7 // tl.load(side + at)) << at)",  # never returned
        "tl.store(side, tl.load(side) + 1)",  # a race, in what is never returned
        "value += (at * 0x7FFFFFFF * n == 1).to(tl.int8)",  # it wraps, on purpose
        "value += tl.load(src + at, mask=at < 0).to(tl.int8) * (at > 126)",  # zero in practice
    ]
    more = "\n        ".join(lines)
    finding = diagnosed(write_case(tmp_path, MISCOMPILE.format(more=more) + REFERENCE))
    assert finding.blame == "compiler" and "without the CPU runtime: it also fails" in finding.text


def test_the_oracle_needs_a_witness(tmp_path):
    case = write_case(tmp_path, MISCOMPILE.format(more=""))
    finding = diagnosed(case)
    assert finding.blame == "compiler" and "num_warps=16" in finding.text
    assert "correct" not in finding.text and "matches the reference" not in finding.text
    biased = MISCOMPILE.replace("return dst", "return dst + triton.knobs_of_the_oracle")
    biased += (
        "    import os\n    triton.knobs_of_the_oracle = int(os.environ['TRITON_INTERPRET'])\n"
    )
    finding = diagnosed(write_case(tmp_path, biased.format(more="")))
    assert finding.blame == "unknown" and "or Triton's interpreter" in finding.text


@pytest.mark.parametrize(
    ("line", "reference", "words"),
    [
        ("tl.assume(n > 99); tl.store(dst + at, n > 99)", "torch.zeros(32)", "tl.assume"),
        (
            "tl.store(dst + at, 1.0, mask=at < tl.multiple_of(n - 59, 16))",
            "(torch.arange(32) < 5).float()",
            "multiple of 16 with tl.multiple_of, and gives it 5",
        ),
        (
            "tl.store(dst + at, tl.argmax(at % 4, 0, tie_break_left=False))",
            "torch.full((32,), 3.0)",
            "tie",
        ),
        (
            "tl.store(dst + at, tl.load(src + at).to(tl.bfloat16) - 1)",
            "(src[:32].bfloat16() * -3).float()",
            "also wrong in Triton's interpreter",
        ),
    ],
)
def test_the_kernels_own_faults(line, reference, words, tmp_path):
    sweep = xnb.sweep(one_kernel(tmp_path, line, reference=reference), target="intel-cpu")
    sweep.cell().status = "wrong"  # a target may also be right by luck
    (finding,) = sweep.diagnose().findings()
    assert finding.blame == "kernel" and words in finding.text


@pytest.mark.parametrize(
    ("lines", "reference", "blame"),
    [
        (["tl.store(dst + at, tl.atomic_add(lock + 0 * at, 1))"], "torch.arange(32.0)", "race"),
        (
            ["tl.store(dst + at, at)", "tl.store(dst + at, tl.load(dst + 31 - at, volatile=True))"],
            "31 - torch.arange(32.0)",
            "race",
        ),
    ],
)
def test_the_order_of_lanes(lines, reference, blame, tmp_path):
    sweep = xnb.sweep(one_kernel(tmp_path, *lines, reference=reference), target="interpreter")
    sweep.cell().status = "flaky"
    assert sweep.diagnose().findings()[0].blame == blame


def test_an_argument_of_one_is_a_constant(tmp_path):
    case = one_kernel(tmp_path, "tl.store(dst + at, (at + 240).to(tl.uint8) + n)")
    assert not xnb.sweep(case, {"n": [1, 2]}, target="intel-cpu").failed


@pytest.mark.parametrize("unlock_first", [False, True])
def test_a_spin_lock_is_no_race(unlock_first, tmp_path):
    ending = ["tl.store(dst + at, total)", "tl.debug_barrier()", "tl.atomic_xchg(lock, 0)"]
    case = one_kernel(
        tmp_path,
        "while tl.atomic_cas(lock, 0, 1) == 1: pass",
        "total = tl.load(dst + at) + (tl.load(src + tl.program_id(0) * 32 + at) / 9).to(tl.float16)",
        *(ending[::-1] if unlock_first else ending),
        dtype="float16",
        programs=256,
    )
    sweep = xnb.sweep(case, target="interpreter")
    cell = sweep.cell()
    cell.status, cell.metrics["max_abs_error"] = "flaky", 64  # as when programs run in any order
    assert sweep.diagnose().findings()[0].blame == ("race" if unlock_first else "precision")


def test_the_cpu_runtimes_own_fault_is_cured_and_is_told_from_tritons(tmp_path):
    line, reference = "tl.store(dst, tl.argmax(tl.load(src + at), 0))", "src[:32].argmax().int()"
    how = {"reference": f"{reference} * (torch.arange(32) == 0)", "dtype": "int32"}
    axes = {"num_warps": 1}
    assert not xnb.sweep(one_kernel(tmp_path, line, **how), axes, target="intel-cpu").failed
    no_cure = "import xnb.ir.spirv; xnb.ir.spirv.with_barriers = lambda module: module"
    sweep = xnb.sweep(one_kernel(tmp_path, line, **how, more=no_cure), axes, target="intel-cpu")
    if not sweep.failed:
        pytest.skip("the runtime does not have the fault on this CPU")
    (finding,) = sweep.diagnose().findings()
    assert finding.blame == "unknown" and "CPU runtime" in finding.text


@pytest.mark.parametrize(
    "refuse",
    [
        "import xnb.ir.spirv; xnb.ir.spirv.with_barriers = lambda module: module[:40]",
        "import os, xnb.worker.backends.opencl as cl; cl.OpenCL.run = lambda *_: (os.write(2, "
        "b'Scalar sub_group_clustered_reduce_add execution breaks subgroup semantics!'), os.abort())",
    ],
    ids=["build", "launch"],
)
def test_what_the_cpu_runtime_refuses_is_not_judged(refuse, tmp_path):
    case = one_kernel(tmp_path, "tl.store(dst + at, 1)", more=refuse)
    cell = xnb.sweep(case, target="intel-cpu").cell()
    assert (cell.status, cell.cause) == ("invalid", "cpu_runtime")


@pytest.mark.parametrize(
    ("turn", "axes", "blame"),
    [
        ("i += 1", {"n": [2**4, 2**24]}, "unknown"),
        ("i += 8 // STEP", {"STEP": [16]}, "kernel"),
        ("i += STEP", {"STEP": [2, 3]}, "kernel"),
    ],
    ids=["slow", "stuck", "overshoots"],
)
def test_slow_is_not_hung(turn, axes, blame, tmp_path):
    case = one_kernel(tmp_path, "i = 0", f"while i != n: {turn}", reference="torch.zeros(32)")
    finding = diagnosed(case, axes, target="interpreter", timeout=2)
    assert (finding.status, finding.blame) == ("timeout", blame)
