import ast

import pytest

from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.isolate.written_out import written_out
from xnb.model.source import Source, helper_modules
from xnb.targets import catalog

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
HELPERS = f"""{IMPORTS}
STEP = tl.constexpr(1)
BONUS = 10

@triton.jit
def value(x):  # a name that the kernel also has for a variable
    return x + STEP
"""
LIBRARY = f"""{IMPORTS}import steps

@triton.autotune(
    [triton.Config({{"BLOCK": 16}}), triton.Config({{"BLOCK": 64}})], key=["n"])
@triton.heuristics({{"EVEN": lambda args: args["n"] % args["BLOCK"] == 0}})
@triton.jit
def add(x, y, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)  # kept
    value = steps.value(tl.load(x + at, at < n))
    tl.store(y + at, value + steps.BONUS * EVEN, at < n)

def host(x):
    y = torch.empty_like(x)
    add[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, (len(x)))
    return y
"""
CASE = """
def make_inputs(n, device):
    return torch.arange(n, dtype=torch.float32).to(device)

def launch(inputs):
    return host(inputs)

def reference(inputs):
    return inputs + 11
"""


@pytest.fixture(scope="module")
def evaluator():
    with Evaluator(catalog.resolve("interpreter"), Options(jobs=1)) as opened:
        yield opened


def rewritten(evaluator, folder, text, config, library=LIBRARY):
    (folder / "steps.py").write_text(HELPERS)
    (folder / "library.py").write_text(library)
    source = Source("case", text, str(folder / "case.py"))
    record = evaluator.evaluate(source, config).record
    texts = written_out(evaluator, source, record)
    return record, [Source("case", each, source.path) for each in texts]


def decorators(source):
    functions = [n for n in ast.parse(source.text).body if isinstance(n, ast.FunctionDef)]
    return {n.name: list(map(ast.unparse, n.decorator_list)) for n in functions if n.decorator_list}


def test_a_tuned_kernel_gets_a_plain_launch_that_still_follows_its_axes(evaluator, tmp_path):
    config = {"n": 48, "BLOCK": 16, "num_warps": 4}
    record, (plain,) = rewritten(evaluator, tmp_path, LIBRARY + CASE, config)
    assert decorators(plain) == {"add": ["triton.jit"], "value_": ["triton.jit"]}
    assert not helper_modules(plain.text)
    assert "10 * EVEN" in plain.text  # a compiler would refuse a global that is no constexpr
    lines = (LIBRARY + CASE).splitlines()
    kept = next(line for line in lines if "# kept" in line)
    assert plain.text.splitlines().index(kept) == lines.index(kept)
    configs = [config, config | {"BLOCK": 64}, config | {"n": 40}]  # EVEN is false in the last two
    statuses = [evaluator.evaluate(plain, each).record.status for each in configs]
    assert (record.status, statuses) == ("pass", ["pass", "wrong", "wrong"])
    assert not list(written_out(evaluator, plain, record))


def test_a_launch_inside_a_library_is_made_directly_or_by_a_copy(evaluator, tmp_path):
    text, config = f"import torch\nfrom library import host\n{CASE}", {"n": 64}
    record, (direct, copy) = rewritten(evaluator, tmp_path, text, config)
    assert not helper_modules(direct.text)
    assert decorators(direct)["add"] == ["triton.jit"]
    assert record.status == evaluator.evaluate(direct, config).record.status == "pass"
    assert evaluator.evaluate(direct, {"n": 32}).record.cause == "ruled_out"
    assert evaluator.evaluate(copy, config).record.status == "pass"
    edited = Source("case", copy.text.replace("10 * EVEN", "0"), copy.path)
    assert evaluator.evaluate(edited, config).record.status == "wrong"


def test_a_launch_that_does_not_return_is_written_out(evaluator, tmp_path):
    library = f"{IMPORTS}\n@triton.jit\ndef fall(x):\n    tl.store(x + (1 << 50), 1.0)\n"
    launch = CASE.replace("return host(inputs)", "library.fall[(1,)](inputs)")
    text = f"import torch\nimport library\n{launch}"
    record, (plain,) = rewritten(evaluator, tmp_path, text, {"n": 4}, library)
    assert decorators(plain) == {"fall": ["triton.jit"]}
    assert not helper_modules(plain.text)
    assert record.cause == evaluator.evaluate(plain, {"n": 4}).record.cause == "out_of_bounds"


def test_a_tuner_that_clears_an_output_is_not_just_dropped(evaluator, tmp_path):
    text = LIBRARY.replace('key=["n"]', 'key=["n"], reset_to_zero=["y"]') + CASE
    text = text.replace("tl.store(", "tl.atomic_add(").replace("empty_like", "ones_like")
    config = {"n": 48, "BLOCK": 16, "num_warps": 4}
    record, sources = rewritten(evaluator, tmp_path, text, config)
    statuses = [evaluator.evaluate(each, config).record.status for each in sources]
    assert (record.status, statuses) == ("pass", ["pass", "pass"])
