"""Any version of Triton: getting it, sweeping over it, and what the results then say."""

import base64
import functools
import http.server
import re
import sys
import threading
import zipfile
import zlib

import pytest
from helpers import ROOT, made_up, upstream_triton, write_case, write_results

import xnb
from xnb.findings import groups
from xnb.model.axes import clean_values, ordered
from xnb.targets import releases
from xnb.targets.python import ask

PYTHON = "{}.{}".format(*sys.version_info)
TAG = "cp{0}{1}-cp{0}{1}-linux_x86_64".format(*sys.version_info)
CLAIMED = re.search(r"\| Upstream \| (\S+) to (\S+) ", (ROOT / "docs/hardware.md").read_text())
OLDEST, NEWEST = CLAIMED.groups()
CASE = f"""
import torch, triton, triton.language as tl
SPACE, SIZES = {{"BLOCK": [64, 128]}}, [128]
@triton.jit
def double(src, dst, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, 2 * tl.load(src + at))
def make_inputs(n, device):
    return torch.ones(n, device=device)
def launch(x, **config):
    assert "triton" not in config
    if config["BLOCK"] > 64 and triton.__version__ == "{OLDEST}":
        raise RuntimeError("broken in " + triton.__version__)
    double[(len(x) // config["BLOCK"],)](x, y := torch.empty_like(x), **config)
    return y
def reference(x):
    return 2 * x
"""


def test_the_oldest_and_the_newest_triton_from_sweep_to_export(shell, tmp_path):
    write_case(tmp_path, CASE)
    call = ("sweep", "case.py", "--target", "cuda-sm90", "--out", "out.jsonl")
    code, out, err = shell(*call, "--triton", f"{NEWEST},{OLDEST.removesuffix('.0')}")
    assert code == 0 and "triton \\ BLOCK" in out, err
    sweep = xnb.load("out.jsonl")
    assert sweep.axes["triton"] == [OLDEST, NEWEST]
    assert [r.status for r in sweep.records] == ["built", "built", "runtime_error", "built"]
    assert all(r.metrics["registers"] for r in sweep.records if r.good)

    cells = (tmp_path / "out.jsonl").read_text().count('"kind":"cell"')
    assert shell(*call, "--axis", f"triton={OLDEST}")[0] == 0
    assert (tmp_path / "out.jsonl").read_text().count('"kind":"cell"') == cells == 4

    controls, _ = sweep.diagnose().run.controls.values()  # the other looks for stray reads
    assert f"broken in {OLDEST}" in controls["interpreter"]["message"]
    assert sweep.rerun(BLOCK=128, triton=NEWEST).status == "built"
    sweep.export("issue")
    comment = (tmp_path / "issue" / "comment.md").read_text()
    assert f"--triton {OLDEST}\n```" in comment and "was tried, and it reproduced" in comment
    assert f"{OLDEST}, {NEWEST}" in comment
    script = (tmp_path / "issue" / "repro.py").read_text()
    assert f"needs Triton {OLDEST}" in script and NEWEST not in script


@pytest.mark.long
def test_each_test_of_a_suite_runs_on_each_version(tmp_path):
    tests = f"""
    import torch, triton, triton.language as tl
    @triton.jit
    def clear(dst):
        tl.store(dst, 0.0)
    def version():
        clear[(1,)](torch.ones(1, device="cuda"))
        return triton.__version__
    def test_old():
        assert version() == "{OLDEST}"
    def test_new():
        assert version() == "{NEWEST}"
    """
    file = write_case(tmp_path, tests, "test_which.py")
    suite = xnb.sweep(file, {"num_warps": 4}, target="interpreter", triton=[OLDEST, NEWEST])
    assert list(suite["test_old"].df.status) == ["pass", "wrong"]
    assert list(suite["test_new"].df.status) == ["wrong", "pass"]


def test_back_ends_that_the_users_own_triton_registered_are_hidden(tmp_path, monkeypatch):
    foreign = tmp_path / "site" / "triton_xpu-3.7.2.dist-info"
    foreign.mkdir(parents=True)
    (foreign / "METADATA").write_text("Name: triton-xpu\nVersion: 3.7.2\n")
    (foreign / "entry_points.txt").write_text("[triton.backends]\nintel = triton.backends.intel\n")
    monkeypatch.setenv("PYTHONPATH", str(foreign.parent))
    overlay = str(upstream_triton(NEWEST))
    assert "cpu_only" in ask(sys.executable, "detect", overlay=overlay)  # it imports Triton


def wheel(folder, project, version, tag=TAG, text="raise ImportError('only a stand-in')", needs=()):
    name = f"{project.replace('-', '_')}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{tag}.whl", "w") as archive:
        package = "triton" if "triton" in project else project
        archive.writestr(f"{package}/__init__.py", f"__version__ = '{version}'\n{text}\n")
        metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
        metadata += "".join(f"Requires-Dist: {each}\n" for each in needs)
        archive.writestr(f"{name}.dist-info/METADATA", metadata)
        archive.writestr(f"{name}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
    return folder / f"{name}-{tag}.whl"


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """An empty cache, and a local server in the place of both indexes."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            return self.send_error(502) if "broken" in self.path else super().do_GET()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("XNB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("XNB_XPU_INDEX", f"{url}/xpu")
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/pypi")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{url}/pypi")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield url
        server.shutdown()


def test_intels_releases_come_under_the_name_that_each_had(indexes, tmp_path, monkeypatch):
    wheel(tmp_path / "pypi/triton-xpu", "triton-xpu", "3.0.0b2")
    wheel(tmp_path / "pypi/triton-xpu", "triton-xpu", "3.3.0b1")
    wheel(tmp_path / "pypi/pytorch-triton-xpu", "pytorch-triton-xpu", "9.0.0")  # a stranger's
    wheel(tmp_path / "xpu/pytorch-triton-xpu", "pytorch-triton-xpu", "3.5.0")
    wheel(tmp_path / "xpu/triton-xpu", "triton-xpu", "3.9.0")
    wheel(tmp_path / "xpu/triton-xpu", "triton-xpu", "3.10.0")
    for wanted, distribution in (
        ("3.5", "pytorch_triton_xpu-3.5.0"),
        ("latest", "triton_xpu-3.10.0"),
    ):
        release = releases.install(wanted, releases.INTEL, PYTHON)
        assert (release.folder / f"{distribution}.dist-info").exists()
    monkeypatch.setenv("XNB_XPU_INDEX", f"{indexes}/broken")
    with pytest.raises(
        xnb.XnbError, match="cannot be reached. Available: 3.3.0b1, 3.5.0, 3.10.0. "
    ):
        releases.install("3.9.0", releases.INTEL, PYTHON)
    monkeypatch.setattr("subprocess.run", None)  # what is installed needs no index
    assert releases.install("3.5.0", releases.INTEL, PYTHON).version == "3.5.0"


def test_a_tritons_requirements_come_with_it_but_no_torch(indexes, tmp_path):
    needs = ["elves>=1", "torch", "numpy", "old; python_version < '3'", "tests; extra == 'tests'"]
    wheel(tmp_path / "xpu/triton-xpu", "triton-xpu", "3.7.2", needs=needs)
    for name in ("elves", "dwarves", "torch", "numpy", "old", "tests"):
        wheel(tmp_path / "pypi" / name, name, "1.0", needs=["dwarves"] * (name == "elves"))
    folder = releases.install("3.7.2", releases.INTEL, PYTHON).folder
    assert {file.parent.name for file in folder.glob("*/*.py")} == {"triton", "elves", "dwarves"}


def test_a_version_with_no_wheel_gets_one_line(indexes, tmp_path, shell):
    wheel(tmp_path / "pypi/triton", "triton", "3.4.0")
    wheel(tmp_path / "pypi/triton", "triton", "3.5.0", "cp39-cp39-linux_x86_64")
    write_case(tmp_path, CASE)
    code, _, err = shell("sweep", "case.py", "--target", "cuda-sm90", "--triton", "3.5.0")
    assert code == 2 and err.count("\n") == 1
    assert f"no wheel for Python {PYTHON}. Available: 3.4.0." in err


def test_wheels_go_by_their_content(indexes, tmp_path):
    first, second = (wheel(tmp_path / name, "triton", "3.6.0", text=f"# {name}") for name in "ab")
    a, b = (releases.install(str(file), None, PYTHON) for file in (first, second))
    assert a.version != b.version and a.version.startswith("3.6.0+wheel.")
    first.unlink()
    assert releases.install(a.version, None, PYTHON) == a
    for wanted, words in {
        first: "no wheel at",
        wheel(tmp_path, "triton", "3.6.0", "cp39-cp39-linux_x86_64"): f"not for Python {PYTHON}",
        "3.6.0": "the path of a wheel",
    }.items():
        with pytest.raises(xnb.XnbError, match=words):
            releases.install(str(wanted), None, PYTHON)


def test_a_triton_that_does_not_start_leaves_the_others_and_no_path(tmp_path, shell):
    broken = wheel(tmp_path / "project-x", "triton", "3.99.0")
    case = write_case(tmp_path, CASE)
    sweep = xnb.sweep(case, {"BLOCK": 64}, target="interpreter", triton=[broken, NEWEST], out="o")
    version = sweep.axes["triton"][1]
    assert shell("cache", "--remove", f"triton-wheel-{version}-py{PYTHON}")[0] == 0
    assert [r.status for r in sweep.records] == ["pass", "invalid"]
    assert "only a stand-in" in sweep.cell(triton=version).message
    assert "project-x" not in (tmp_path / "o").read_text()


@pytest.mark.parametrize("as_axis", [True, False])
def test_someone_elses_results_install_nothing(as_axis, tmp_path, monkeypatch):
    case = write_case(tmp_path, CASE)
    axes = {"n": [1, 9]} | ({"triton": ["3.4.0"]} if as_axis else {})
    named = {} if as_axis else {"triton": "3.4.0"}
    sweep = made_up(axes, lambda n, **_: "wrong" if n > 1 else "pass", source=CASE, **named)
    sweep.run.header["case"]["path"] = str(case)  # all else is the reader's own
    theirs = xnb.load(write_results(sweep, tmp_path / "theirs.jsonl"))
    monkeypatch.setattr(releases, "install", None)
    for call in (theirs.diagnose, theirs.refine, theirs.rerun):
        with pytest.raises(xnb.XnbError, match="trust=True"):
            call()


def test_versions_are_neither_numbers_nor_text():
    assert clean_values("triton", "3.4, 3.10,v3.5.1") == ["3.4", "3.10", "3.5.1"]
    assert clean_values("triton", 3.4) == ["3.4"]
    in_order = ["3.3.0b1", "3.3.0", "3.9.0", "3.10.0"]
    assert ordered(sorted(in_order)) == in_order
    for bad, words in (
        (3.10, '"3.10.0"'),
        ("newest", "latest"),
        ("--pre", "latest"),
        ([], "empty"),
    ):
        with pytest.raises(xnb.XnbError, match=words):
            clean_values("triton", bad)


def test_one_assertion_is_one_finding_though_its_line_moves():
    def outcome(triton, n):
        log = f"/lib/Scan.cpp:{len(triton)}: f(): Assertion `a == b' failed."
        failure = {"status": "compile_error", "phase": "compile", "log": log}
        return "built" if triton == "3.8.0" else failure

    (finding,) = made_up({"triton": ["3.10.0", "3.8.0", "3.9.0"], "n": [1, 2]}, outcome).findings()
    assert "fails on Triton 3.9.0, 3.10.0. The same configurations compile on 3.8.0" in finding.text


@pytest.mark.parametrize(
    ("target", "ttir", "warned"),
    [
        ("intel-cpu", "%1 = tt.dot %a, %b, %c : tensor<16x16xf16> * tensor<16x16xf16>", True),
        ("intel-cpu", "%1 = tt.dot %a, %b, %c : tensor<16x16xf32> * tensor<16x16xf32>", False),
        ("intel-cpu", "%1 = tt.make_tensor_ptr %a", True),
        ("intel-cpu", "%1 = tt.load %a", False),
        ("intel-gpu", "%1 = tt.make_tensor_ptr %a", False),
    ],
)
def test_dpas_is_named_only_where_it_is_missed(target, ttir, warned):
    cell = {"status": "pass", "kernels": [{"name": "k", "ir": {"ttir": "a"}}]}
    run = made_up({"n": [1]}, lambda n: cell, kind=target).run
    run.artifacts["a"] = base64.b64encode(zlib.compress(ttir.encode())).decode()
    assert ("DPAS" in " ".join(groups.caveats(run))) == warned


def test_intels_beta_is_called_old_unless_a_newer_one_took_part():
    assert "March 2025" in repr(xnb.recorded("intel-bmg-row-length"))
    both = made_up(
        {"triton": ["3.3.0b1", "3.6.0"], "n": [1]}, lambda **_: "built", kind="intel-gpu"
    )
    assert "March 2025" not in repr(both)
