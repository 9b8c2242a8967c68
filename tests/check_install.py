"""Install xnb into a clean environment beside Intel's Triton, and run the main notebook there.

python tests/check_install.py wheel|git
"""

import hashlib
import json
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path

from xnb.targets.toolchain import TRITON_VERSION

ROOT = Path(__file__).resolve().parents[1]


# The line of notebooks/hunt.ipynb that opens a recorded fault.
OPEN_HUNT = """
import xnb
recorded = xnb.Hunt(xnb.files.bundled("data") / "hunts" / "intel-cpu")
print(min(recorded.findings, key=lambda fault: fault.statements).sweep.verdict)
"""
# What the package and its notebooks open.
BUNDLED = [
    "notebooks/*.ipynb",
    "data/*.json",
    "data/*_sample.*",
    "data/sweeps/*.jsonl",
    "data/hunts/intel-cpu/hunt.jsonl",
    "data/hunts/intel-cpu/fault_4/results.zip",
]


def check_bundled_files(package):
    """The installed package holds the files that xnb opens, and no others."""
    wanted = {file.relative_to(ROOT) for pattern in BUNDLED for file in ROOT.glob(pattern)}
    files = [*package.glob("data/**/*"), *package.glob("notebooks/**/*")]
    installed = {file.relative_to(package) for file in files if file.is_file()}
    assert installed == wanted, f"missing: {wanted - installed}; not needed: {installed - wanted}"


def check(how, folder):
    def run(program, *arguments):
        command = [folder / "env" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout

    def triton_files():
        (package,) = folder.glob("env/lib/*/site-packages/triton")
        files = sorted(file for file in package.rglob("*") if file.is_file())
        return {file: hashlib.sha1(file.read_bytes()).digest() for file in files}

    venv.create(folder / "env", with_pip=True)
    install = ("pip", "install", "--quiet", "--no-compile")
    run(*install, f"torch=={version('torch').partition('+')[0]}")
    run("pip", "uninstall", "--quiet", "--yes", "triton")  # a CUDA build of torch brings one
    run(*install, f"triton-xpu=={TRITON_VERSION}")
    before = triton_files()
    if how == "wheel":
        run("pip", "wheel", "--quiet", "--no-deps", ROOT)
    run(*install, next(folder.glob("*.whl")) if how == "wheel" else f"git+{ROOT.as_uri()}")
    assert triton_files() == before, "installing xnb changed Intel's Triton"
    check_bundled_files(next(folder.glob("env/lib/*/site-packages/xnb")))
    run("python", "-c", OPEN_HUNT)

    run("xnb", "init", "work")
    small = ["-p", "blocks", "1024,4096", "-p", "num_warps", "4", "-p", "grf_modes", "default"]
    run("papermill", "work/register_spill.ipynb", "done.ipynb", "--no-progress-bar", *small)
    shown = json.loads(run("xnb", "show", "out/register_spill/results.jsonl", "--json"))
    assert [cell["status"] for cell in shown["cells"]] == ["built", "built"]
    assert (folder / "out/register_spill/comment.md").exists()
    print(f"The {how} install works, and left Intel's Triton as it was.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(sys.argv[1], Path(scratch))
