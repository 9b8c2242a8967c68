"""The picture and the exported folder."""

import base64
import os
import re
import socket
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from helpers import CASES, made_up, write_case, write_results
from matplotlib.text import Text

import xnb
from xnb import probes
from xnb.export.scrub import Scrubber
from xnb.targets import toolchain

NASTY = "a|b\\|`c` @octocat #12 </details><script>$\\x$ [l](u)\n```\n# Cases:"


@pytest.fixture
def no_png(monkeypatch):
    """Rendering the pictures takes most of an export's time."""
    monkeypatch.setattr("xnb.views.heatmap.Picture.png", lambda _: b"")


def render(folder):
    text = (folder / "comment.md").read_text(encoding="utf-8")
    return cmarkgfm.github_flavored_markdown_to_html(text, Options.CMARK_OPT_UNSAFE)


def texts(figure):
    figure.png()
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def test_the_picture_has_symbols_powers_an_outline_and_a_caption():
    axes = {"BLOCK": [64, 128, 256], "num_warps": [1, 2], "n": [5, 6]}

    def outcome(BLOCK, num_warps, n):
        if (BLOCK, num_warps, n) != (256, 1, 6):
            return {
                "status": "wrong" if 64 * num_warps < BLOCK else "pass",
                "metrics": {"run_ms": BLOCK**3},
            }

    sweep = made_up(axes, outcome, inject="drop-sum-lanes")
    words = texts(picture := sweep.plot())
    assert (words.count("✓"), words.count("✗"), words.count("·")) == (6, 5, 1)
    assert {"2⁷\n128", "n=5", "n=6"} <= set(words)
    assert "SIMULATED" in " ".join(words) and "triton 3.6, torch 2.11" in " ".join(words)
    assert sum(line.get_linewidth() > 2 for line in picture.axes[0].lines) == 3
    words = texts(sweep.plot("run_ms", x="num_warps", where={"n": 5}))
    assert "✓\n262,144" in words and not any("mathdefault" in word for word in words)
    with pytest.raises(xnb.XnbError, match="Did you mean 'run_ms'"):
        sweep.plot("runms")


def test_users_text_stays_text(tmp_path):
    failure = {"status": "crash", "cause": NASTY, "message": NASTY, "log": NASTY * 3}
    axes = {"BLOCK": [1, 2], "mode": [NASTY, "@a|b", "x"], "env.X": ["**", "<b>"]}
    sweep = made_up(
        axes,
        lambda mode, **_: "pass" if mode == "x" else failure,
        source=f"#{NASTY}",
        summary=NASTY,
    )
    sweep.run.header["case"]["name"] = sweep.run.header["environment"]["torch"] = NASTY
    sweep.export(tmp_path)
    html = render(tmp_path)
    outside_code = re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL)
    assert not re.search("@|#12|script|<a |<b>|<h1|Cases:", outside_code)
    assert html.count("<details>") == html.count("</details>") == 4
    assert outside_code.count(">✓<") == 2 and outside_code.count(">!<") == 4


@pytest.mark.usefixtures("no_png")
def test_a_huge_sweep_fits_a_comment(tmp_path):
    axes = {
        "BLOCK": list(range(1, 41)),
        "n": list(range(8)),
        "mode": [str(i) * 500 for i in range(9)],
    }

    def outcome(BLOCK, n, mode):
        return {"status": "crash", "cause": f"c{n}", "log": "`" * 9000} if BLOCK > 30 else "pass"

    made_up(axes, outcome, source="x = 1\n" * 2000).export(tmp_path)
    assert len((tmp_path / "comment.md").read_text()) <= 65_536
    assert (tmp_path / "comment.md").read_text().count("\n") <= 150
    assert "Made with xnb" in render(tmp_path) and "Showing" in render(tmp_path)


@pytest.mark.parametrize(
    ("form", "headings"),
    [
        (None, []),
        ("intel-xpu-backend-for-triton", ["Describe the bug", "Environment details"]),
        ("intel/torch-xpu-ops", ["🐛 Describe the bug", "Versions"]),
        ("FlagGems", ["Describe the bug"]),
    ],
)
@pytest.mark.usefixtures("no_png")
def test_forms(form, headings, tmp_path):
    done = made_up({"n": [1]}, lambda n: "pass").export(tmp_path, form=form)
    assert re.findall("<h3>(.*)</h3>", render(tmp_path)) == headings
    assert f"gh issue {'create' if form else 'comment'}" in done.command


@pytest.mark.usefixtures("no_png")
def test_every_finding_has_its_reproducer_log_and_ir(tmp_path):
    def outcome(BLOCK, n):
        kernels = [{"name": "k", "ir": {"ttir": str(BLOCK), "spv": str(BLOCK)}}]
        failure = {"status": "crash", "cause": f"c{BLOCK}", "log": f"said {BLOCK}"}
        return (failure if BLOCK > 1 else {"status": "pass"}) | {"kernels": kernels}

    sweep = made_up({"BLOCK": [1, 2, 3], "n": [1]}, outcome, name="intel-bmg", kind="intel-gpu")
    for name in "123":
        sweep.run.artifacts[name] = base64.b64encode(zlib.compress(name.encode())).decode()
    sweep.export(tmp_path)
    text = (tmp_path / "comment.md").read_text()
    with zipfile.ZipFile(tmp_path / "results.zip") as archive:
        for block, script, folder in (("2", "repro.py", ""), ("3", "repro_2.py", "finding_2/")):
            assert f'FAILING = {{"BLOCK": {block}' in (tmp_path / script).read_text()
            assert archive.read(script) == (tmp_path / script).read_bytes() and script in text
            found = (
                archive.read(folder + n) for n in ("failing/k.ttir", "passing/k.ttir", "log.txt")
            )
            assert [each.decode() for each in found] == [block, "1", f"said {block}"]
            assert f" {folder}failing/k.spv" in archive.read(f"{folder}ocloc.sh").decode()
    sweep.run.cells.popitem()
    xnb.Sweep(sweep.run).export(tmp_path)
    assert [file.name for file in tmp_path.glob("repro*")] == ["repro.py"]


@pytest.mark.usefixtures("no_png")
def test_a_diffs_comment_says_what_changed_and_names_both_toolchains(tmp_path):
    axes = {"BLOCK": [1, 2, 3], "n": [1]}
    a = made_up(axes, lambda BLOCK, n: "crash" if BLOCK == 1 else "pass", source="OLD = print()")
    b = made_up(axes, lambda BLOCK, n: "pass" if BLOCK == 1 else "wrong", source="NEW = print()")
    b.run.header["environment"]["triton"] = "3.7"
    xnb.diff(a, b).both.export(tmp_path)
    text = (tmp_path / "comment.md").read_text()
    assert text.startswith("**The change fixes the only failure and breaks 2 configurations.")
    assert (
        "It changes triton from `3.6` to `3.7`." in text
        and "-OLD = print()\n+NEW = print()" in text
    )
    assert text.index("After the change: ") < text.index("Before the change: ")
    # The zip keeps both sides. Two files of one target are a before and an after too.
    files = [write_results(side, tmp_path / f"{name}.jsonl") for name, side in zip("ab", (a, b))]
    for both in (xnb.load(tmp_path / "results.zip"), xnb.load(files)):
        both.export(tmp_path / "again")
        assert (tmp_path / "again" / "comment.md").read_text().startswith("**The change fixes the")
        assert (tmp_path / "again" / "repro.py").read_text().count("NEW = print()")
        assert (tmp_path / "again" / "repro_2.py").read_text().count("OLD = print()")


KERNELS = """
import triton
SCALE = triton.language.constexpr(2)
@triton.jit
def helper(x): return x * SCALE
@triton.jit
def unrelated(x): pass
@triton.jit
def kernel(x): helper(x)
"""


def open_text(source, folder, name="kernel"):
    """What a reader sees of the comment without unfolding anything."""
    failure = {"status": "crash", "kernels": [{"name": name, "ir": {}}]}
    made_up({"n": [1]}, lambda n: failure, source=source).export(folder)
    return re.sub("<details>.*?</details>", "", (folder / "comment.md").read_text(), flags=re.S)


@pytest.mark.parametrize(
    "rest", ["", f"DATA = {'x' * 200_000!r}", f"x = {10**99}\n" * 700], ids=len
)
@pytest.mark.usefixtures("no_png")
def test_the_comment_shows_the_kernel_however_long_the_case_is(rest, tmp_path):
    text = open_text(KERNELS + rest, tmp_path)
    assert all(part in text for part in ("SCALE = ", "def helper", "def kernel"))
    assert "unrelated" not in text and not re.search(r"\bcells?\b", text)


@pytest.mark.parametrize(
    "source",
    ["from lib.ops import k as mine", "import lib.ops\nlib.ops.k", "from lib import ops\nops.k"],
)
@pytest.mark.usefixtures("no_png")
def test_the_comment_names_a_librarys_kernel(source, tmp_path):
    assert "The kernel is `lib.ops.k`." in open_text(source, tmp_path, "k")


def test_the_metric_and_the_spills_reach_the_comment(tmp_path):
    xnb.recorded("intel-bmg-register-spill").export(tmp_path, metric="scratch_headroom_bytes")
    text = (tmp_path / "comment.md").read_text()
    assert re.search(r"^\| 4 \|.* -35,392 \|", text, re.M) and "](spills.png)" in text
    assert "```sh\nxnb repro repro.py --target intel-bmg\n```" in text
    assert "xnb/targets" not in text and (tmp_path / "spills.png").exists()
    made_up({"n": [1]}, lambda n: "pass").export(tmp_path)
    assert not (tmp_path / "spills.png").exists()


@pytest.mark.parametrize("folder", [None, "", " \t", 3])
def test_export_needs_a_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(xnb.XnbError, match="name of a folder"):
        made_up({"n": [1]}, lambda n: "pass").export(folder)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_png")
def test_an_edited_file_is_kept(tmp_path):
    sweep = made_up({"n": [1]}, lambda n: "pass")
    sweep.export(tmp_path)
    (tmp_path / "comment.md").write_text("my words")
    sweep.export(tmp_path)
    assert [file.read_text() for file in tmp_path.glob("*.bak*")] == ["my words"]


def test_private_details_are_removed_everywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpubox7.lab.example")
    token = "ghp_" + "a1" * 18
    said = rf"/home/zelda/x.py C:\Users\Ganon Dorf\y.py torchinductor_zelda gpubox7 {token} API_KEY=abc12345678"
    source = (CASES / "running_total_miscompile.py").read_text()
    source = source.replace("    n = src.shape[1]", f"    print({said!r})\n    n = src.shape[1]")
    axes = {"BLOCK": [128, 256], "num_warps": 4, "GRAND_TOTAL": True, "env.DUMP": ["/home/zelda/d"]}
    done = xnb.sweep(write_case(tmp_path, source), axes, target="intel-cpu").export(
        tmp_path / "issue"
    )
    assert "it reproduced the failure" in str(done)
    with zipfile.ZipFile(done.folder / "results.zip") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
        inner = xnb.load(archive.extract("results.jsonl", tmp_path))
    contents += [file.read_bytes() for file in done.files if file.suffix in (".md", ".py")]
    contents += [inner.run.artifact(name) for name in inner.run.artifacts]
    for private in (
        "zelda",
        "Ganon",
        "gpubox7",
        token,
        "abc12345678",
        str(tmp_path),
        f"{Path.home()}/",
    ):
        assert not any(private.encode() in content for content in contents), private


def test_scrubbing_leaves_code_alone():
    code = "token = tl.load(tokens + acc)\nf(token=token_ids, NUM_TOKEN=BLOCK_M)\nc = aa@bb.T\n@triton.jit\n"
    assert Scrubber("/home/acc/x", code).text(code) == code


@pytest.mark.usefixtures("no_png")
def test_repro_exits_1_until_the_fault_is_gone(tmp_path):
    source = (
        CASES / "unmasked_tail.py"
    ).read_text() + "\nif __name__ == '__main__':\n    exit(7)\n"
    axes = {"BLOCK": [512, 1024], "n": 8704}
    xnb.sweep(write_case(tmp_path, source), axes, target="interpreter").export(
        tmp_path / "issue", run_repro=False
    )
    script = tmp_path / "issue" / "repro.py"
    (script.parent / "xnb.py").write_text("raise SystemExit('xnb is absent')")

    def run(*arguments):
        return subprocess.run([sys.executable, script, *arguments], capture_output=True).returncode

    assert (run(), run("--passing"), run("--device", "xpu")) == (1, 0, 125)


@pytest.mark.usefixtures("no_png")
@pytest.mark.long
def test_repro_survives_a_crash_and_reports_a_failure_that_does_not_recur(tmp_path):
    sweep = xnb.sweep(
        CASES / "misbehaving.py", {"how": "segfault,no_write,fine"}, target="interpreter"
    )
    assert "it reproduced" in str(sweep.export(tmp_path))
    assert (
        subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True).returncode == 1
    )
    del sweep.run.cells[next(iter(sweep.run.cells))]
    assert "it reproduced" in str(sweep.export(tmp_path))
    sweep.cell(how="fine").status, sweep.cell(how="no_write").status = "wrong", "pass"
    assert "did NOT reproduce" in str(sweep.export(tmp_path))


@pytest.mark.parametrize(
    ("version", "backend", "spelt"),
    [("3.5.0", "if grf_mode == '256':", "256"), ("3.6.0", "if grf_mode == 'large':", "large")],
)
@pytest.mark.usefixtures("no_png")
def test_repro_spells_grf_mode_by_the_back_end_as_the_worker_does(
    version, backend, spelt, tmp_path
):
    source = "def make_inputs(n, device): return n\ndef launch(n, grf_mode): print(grf_mode)\n"
    sweep = made_up({"n": [1], "grf_mode": ["large"]}, lambda **_: "crash", source=source)
    sweep.run.header["case"]["has_reference"] = False
    sweep.export(tmp_path, run_repro=False)
    (tmp_path / "triton" / "backends" / "intel").mkdir(parents=True)
    (tmp_path / "triton" / "__init__.py").write_text(f"__version__ = {version!r}")
    (tmp_path / "triton" / "backends" / "intel" / "compiler.py").write_text(backend)
    (tmp_path / "torch.py").write_text("manual_seed = id\nclass cpu: synchronize = list")
    command = [sys.executable, tmp_path / "repro.py", "--child", "--device", "cpu"]
    assert subprocess.check_output(command, text=True) == f"{spelt}\n"


@pytest.mark.usefixtures("no_png")
def test_exporting_someone_elses_results_runs_no_code(tmp_path, shell):
    sweep = made_up(
        {"n": [1]},
        lambda n: "wrong",
        source="open('ran', 'w')",
        name="interpreter",
        kind="interpreter",
    )
    assert (
        "made elsewhere"
        in shell("export", write_results(sweep, tmp_path / "r.jsonl"), "--out", "issue")[1]
    )
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.long
def test_fault_a_fails_from_the_zip_with_ocloc_alone(tmp_path):
    sweep = probes.register_spill("intel-bmg", TILE=32768, num_warps=4)
    record = sweep.cell()
    assert (record.status, record.cause) == ("out_of_resources", "scratch_overflow")
    assert record.metrics["scratch_headroom_bytes"] == 262144 - record.metrics["spill_bytes"] < 0
    assert (sweep.faults()[0].state, sweep.findings()[0].blame) == ("present", "resources")
    sweep.export(tmp_path / "issue", run_repro=False)
    zipfile.ZipFile(tmp_path / "issue" / "results.zip").extractall(tmp_path / "empty")
    (line,) = re.findall("```sh\n(ocloc .*)\n", (tmp_path / "issue" / "comment.md").read_text())
    path = f"{Path(toolchain.ocloc('bmg').program).parent}:{os.defpath}"
    done = subprocess.run(
        line, shell=True, cwd=tmp_path / "empty", env={"PATH": path}, capture_output=True
    )
    assert done.returncode and b"total scratch space exceeds" in done.stdout + done.stderr
