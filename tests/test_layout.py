"""The folders are the layers, and the folder worker/ is the process boundary."""

import ast
import graphlib
import importlib.metadata
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import CASES, ROOT, write_case
from packaging.requirements import Requirement

import xnb

MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / "xnb").rglob("*.py")
}


def imported_by(module):
    """Wherever in the file they are imported, unless only for typing."""
    pending = [ast.parse(MODULES[module].read_text())]
    for node in pending:
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def folder_of(module):
    return module.removeprefix("xnb.").partition(".")[0]


# A folder imports only from its own band and those above it. docs/architecture.md has the picture.
FOUNDATIONS = ["version", "model", "files", "notes", "stamps", "store", "pysource", "ir"]
KIT = ["worker", "cases", "targets", "findings", "engine", "views", "export"]
TOOLS = ["importers", "capturing", "isolate", "workaround", "cluster"]
FRONT_DOOR = ["api", "probes", "triaging", "hunting", "xnb", "cli", "__main__"]


def test_imports_run_one_way():
    rank = dict.fromkeys(FOUNDATIONS, 0) | {f: i for i, f in enumerate(KIT + TOOLS + FRONT_DOOR, 1)}
    imports = {name: set(imported_by(name)) & MODULES.keys() for name in MODULES}
    upwards = [
        (module, used)
        for module in MODULES.keys() - {"xnb.worker.boot"}  # it starts every child process
        for used in imports[module]
        if rank[folder_of(used)] > rank[folder_of(module)]
    ]
    assert upwards == []
    graphlib.TopologicalSorter(imports).prepare()  # raises if there is a cycle


def test_the_worker_imports_only_the_foundations_and_the_toolchain():
    reached = [name for name in MODULES if folder_of(name) == "worker"]
    reached.remove("xnb.worker.boot")
    for module in reached:
        reached += (set(imported_by(module)) & MODULES.keys()) - set(reached)
    assert {folder_of(module) for module in reached} <= {"worker", *FOUNDATIONS}
    outside = {used.partition(".")[0] for module in reached for used in imported_by(module)}
    only_in_the_parent, only_for_tests = {"platformdirs", "bs4"}, {"_pytest"}
    outside -= sys.stdlib_module_names | only_in_the_parent | only_for_tests
    assert outside == {"xnb", "torch", "triton", "numpy"}
    assert MODULES["xnb.model"].read_text() == ""


def test_the_parent_enters_the_workers_code_only_to_capture_in_its_own_process():
    crossing = {
        module
        for module in MODULES
        if folder_of(module) not in ("worker", "capturing")
        and "worker" in map(folder_of, imported_by(module))
    }
    assert crossing == {"xnb.api.magic", "xnb.api.running"}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment with what `pip install torch triton numpy` gives, and nothing else."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    names = ["torch", "triton", "numpy"]
    for name in names:
        distribution = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
        for needed in map(Requirement, distribution.requires or ()):
            applies = not needed.marker or needed.marker.evaluate({"extra": ""})
            if applies and needed.name not in names:
                names.append(needed.name)
    for absent in ("xnb", "tqdm", "psutil", "msgspec", "platformdirs"):
        command = [folder / "bin" / "python", "-c", f"import {absent}"]
        assert subprocess.run(command, cwd=folder, capture_output=True).returncode, absent
    return folder


@pytest.mark.long
def test_a_bare_environment_captures(bare, shell, tmp_path):
    script = (CASES / "unmasked_tail.py").read_text() + (
        "\nlaunch(make_inputs(1024, 'cuda'), BLOCK=64)"
        "\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(64, device='cuda'))"
    )
    code, out, _ = shell("capture", write_case(tmp_path, script), "--out", "c", "--python", bare)
    assert code == 0 and len(out.split()) == 2 and "triton_poi_" in out
    sweep = xnb.sweep(out.split()[0], {"num_warps": 4}, target="interpreter", python=bare)
    assert set(sweep.df.status) == {"pass"}


def test_a_bare_environment_sweeps_diagnoses_and_tries_the_reproducer(bare, tmp_path):
    axes = {"BLOCK": [512, 1024], "num_warps": 4, "n": 8704}
    case = CASES / "unmasked_tail.py"
    sweep = xnb.sweep(case, axes, target="intel-cpu", python=bare)
    assert [finding.blame for finding in sweep.diagnose().findings()] == ["kernel"]
    assert "it reproduced the failure" in str(sweep.export(tmp_path))
    for target in ("intel-bmg", "cuda-sm90"):
        assert set(xnb.sweep(case, axes, target=target, python=bare).df.status) == {"built"}


def test_a_capture_that_cannot_start_does_not_blame_the_script(shell, tmp_path, monkeypatch):
    (tmp_path / "broken" / "torch").mkdir(parents=True)
    (tmp_path / "broken" / "torch" / "__init__.py").write_text("raise OSError('no libsycl')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    code, _, error = shell("capture", write_case(tmp_path, "pass"), "--out", "cases")
    assert code == 2 and "was not run" in error and "Fix that first" not in error
