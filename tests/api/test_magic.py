"""%%xnb and xnb.run, in a real Jupyter kernel and in a browser."""

import nbformat
import pytest
import torch
from browser import needs_chromium, open_lab
from helpers import ROOT
from jupyter_client.manager import start_new_kernel
from playwright.sync_api import expect
from test_capture import add, gather

import xnb
from xnb.api.magic import parse_line

KERNEL = """import torch, triton, triton.language as tl
@triton.jit
def double(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, 2 * tl.load(src + at, at < n), at < n)
size, tile = 96, 32
x = torch.randn(size, device="xpu")
out = torch.empty_like(x)
"""
SCRIPT = KERNEL + "double[(size // tile,)](x, out, size, BLOCK=tile)\n"
CHECKED = SCRIPT + "torch.testing.assert_close(out, 2 * x)\n"
QUICK = "num_warps=4 --target interpreter --jobs 1"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    manager, client = start_new_kernel(cwd=tmp_path_factory.mktemp("magic"))

    def run(source):
        """All the text that a cell puts out."""
        contents = []
        client.execute_interactive(
            source, allow_stdin=False, output_hook=lambda m: contents.append(m["content"])
        )
        texts = (
            c.get("text") or c.get("evalue") or c.get("data", {}).get("text/plain", "")
            for c in contents
        )
        return " ".join(" ".join(texts).split())

    run("import xnb")
    yield run
    client.stop_channels()
    manager.shutdown_kernel()


def test_a_script_is_swept_against_its_own_check(cell):
    shown = cell(f"%%xnb found BLOCK=32,64 size=96,128 {QUICK}\n{CHECKED}")
    assert "1 of 4 configurations fail" in shown
    assert cell("found.cell().config == {'BLOCK': 64, 'num_warps': 4, 'size': 96}") == "True"


def test_a_record_is_shown_as_html(cell):
    record = "xnb.recorded('cuda-unmasked_tail').cell()"
    assert "<b>wrong" in cell(f"get_ipython().display_formatter.format({record})[0]['text/html']")


def test_a_cell_uses_the_kernels_helpers_and_tensors_of_earlier_cells(cell):
    cell(KERNEL.replace('"xpu"', '"cpu"') + "def twice(x):\n    return 2 * x")
    launch = "double[(size // 64,)](x, out, size, BLOCK=64)\n"
    shown = cell(f"%%xnb BLOCK=32,64 {QUICK}\n{launch}assert out.equal(twice(x))")
    assert "1 of 2 configurations fail" in shown and "line 2" in cell("sweep.cell().message")


TUNED = KERNEL.replace(
    "@triton.jit",
    "@triton.autotune([triton.Config({'BLOCK': b}) for b in (32, 16)], [], reset_to_zero=['dst'])\n@triton.jit",
).replace(
    "2 * tl.load(src + at, at < n)", "tl.load(dst + at, at < n) + 2 * tl.load(src + at, at < n)"
)
FLAGGED = CHECKED.replace(
    "BLOCK: tl.constexpr", "BLOCK: tl.constexpr, BY: tl.constexpr = 2"
).replace("2 * tl", "BY * tl")
CHECK = "torch.testing.assert_close(out, 2 * x)"


@pytest.mark.parametrize(
    ("line", "body", "words"),
    [
        (
            "BLOCK=16,32",
            f"{TUNED}double[(3,)](x, out, size)\n{CHECK}",
            "1 of 2 configurations fail",
        ),
        ("BLOCK=32 BY=2,3", FLAGGED, "1 of 2 configurations fail"),
        (
            "BLOCK=32",
            SCRIPT + "double[(3,)](x, out, size, 32)\nassert out.equal(x)",
            "configuration fails",
        ),
    ],
    ids=["a tuner's stale grid", "an axis that changes the answer", "a check of the second launch"],
)
def test_the_cells_own_check_decides(cell, line, body, words):
    assert words in cell(f"%%xnb {line} {QUICK}\n{body}")


def test_once_runs_the_cell_on_a_target(cell):
    assert "%%xnb --once" in cell(SCRIPT.replace("xpu", "cpu"))
    assert "1 launch ran on intel-cpu" in cell(f"%%xnb --once --target intel-cpu\n{SCRIPT}")
    assert cell("torch.equal(out, 2 * x)") == "True"


@pytest.mark.parametrize(
    ("line", "body", "words"),
    [
        ("", KERNEL, "launched no Triton kernel"),
        ("--traget cuda", SCRIPT, "Did you mean 'target'?"),
        ("BLOCK={missing}", SCRIPT, "has no value"),
        ("tlie=16,32", SCRIPT, "tlie is not in the code. Did you mean 'tile'?"),
        ("", SCRIPT.replace("double[", "duoble["), "Did you mean 'double'?"),
        ("--kernel triple", SCRIPT, "double"),
        (QUICK, SCRIPT + "1 / 0", "division by zero"),
    ],
)
def test_mistakes_are_named(cell, line, body, words):
    shown = cell(f"%%xnb {line}\n{body}")
    assert words in shown and "Traceback" not in shown


@pytest.mark.parametrize(
    "line",
    [
        "s BLOCK=64,128 --target intel-cpu --diagnose",
        "s BLOCK = [64, 128] target=intel-cpu diagnose=True --out None  # why not",
        "--name s --axis BLOCK=64..128 --target='intel-cpu' **{'diagnose':True}",
        "BLOCK=64, 128 s --diagnose --target intel-cpu",
    ],
)
def test_the_line_is_read_however_it_is_spaced(line):
    axes, options = parse_line(line, {})
    assert axes == {"BLOCK": [64, 128]}
    assert options == {"name": "s", "target": "intel-cpu", "diagnose": True}


def test_edited_parameters_are_used(cell):
    cell("# Parameters\nblocks, folder = [1], 'out'")
    cell("import pathlib\np = xnb.parameters(globals(), blocks=list, folder=pathlib.Path)")
    cell("blocks = 'only the parameters cell counts'")
    assert cell("p.blocks") == "[1]"
    cell("# Parameters\nblocks, folder = '2,4', 'out'")
    assert cell("p.blocks") == "[2, 4]"
    cell("# Parameters\nblocks, folder = [1], None")
    assert "folder is empty" in cell("p.folder")
    cell("# Parameters\nblocks, folder, foldr = [1], 'out', 2")
    assert "Did you mean 'folder'?" in cell(f"%%xnb BLOCK={{p.blocks}}\n{SCRIPT}")
    cell("# Parameters\nblocks, folder = [1], 'out'")
    cell("import torch\nfolder = torch.ones(2)")
    assert "is now a Tensor" in cell("xnb.parameters(globals(), blocks=list, folder=pathlib.Path)")


def test_run_gives_the_tensors_back_and_outlives_a_crash():
    memory = torch.arange(8.0)
    xnb.run(lambda: add[(1,)](memory[:4], memory[4:], 3, 1, 16), target="interpreter")
    assert memory.tolist() == [0, 1, 2, 3, 3, 4, 5, 7]
    index = torch.full((16,), 1 << 44)
    with pytest.raises(xnb.XnbError, match="crash"):
        xnb.run(lambda: gather[(1,)](memory, index, torch.empty(16), 16), target="intel-cpu")
    with pytest.raises(xnb.XnbError, match="only compiles"):
        xnb.run(lambda: add[(1,)](memory, memory, 3, 1, 16), target="intel-bmg")


@needs_chromium
@pytest.mark.long
def test_my_kernel_follows_its_parameters_in_jupyterlab(tmp_path):
    cells = nbformat.read(ROOT / "notebooks" / "my_kernel.ipynb", 4).cells
    parameters, setup, magic = [c.source for c in cells if c.cell_type == "code"][:3]
    parameters = parameters.replace('"auto"', '"interpreter"')
    with open_lab(tmp_path, [parameters, setup, magic], height=2200) as lab:
        lab.run_all()
        expect(lab.output(2)).to_contain_text("4 of 20 configurations fail")
        expect(lab.output(2).locator("img")).to_be_visible()
        lab.screenshot("magic")
        lab.run(0, parameters.replace("[64, 128, 256, 512, 1024]", "[512]"))
        lab.run(2, magic.replace("range(n // BLOCK)", "range(tl.cdiv(n, BLOCK))"))
        expect(lab.output(2)).to_contain_text("All 4 configurations pass")
