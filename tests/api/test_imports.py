"""`import xnb`, `xnb --help` and `xnb show` are quick, because they load nothing heavy."""

import ast
import subprocess
import sys

import pytest
from helpers import ROOT

import xnb

HEAVY = {"matplotlib", "pandas", "torch", "triton", "IPython", "distributed", "tqdm", "psutil"}
HEAVY |= {"bs4", "filelock"}
HEAVY |= {"xnb.engine.session", "xnb.export", "xnb.targets", "xnb.worker"}
RESULTS = ROOT / "data" / "sweeps" / "cuda-unmasked_tail.jsonl"


def loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.mark.parametrize("code", ["import xnb", "import xnb.cli; xnb.cli.main(['--help'])"])
def test_starting_loads_nothing_heavy(code):
    loaded = loaded_by(code)
    assert "xnb" in loaded and not loaded & {*HEAVY, "numpy", "xnb.findings"}


def test_showing_results_loads_nothing_heavy():
    loaded = loaded_by(f"import xnb.cli; sys.exit(xnb.cli.main(['show', {str(RESULTS)!r}]))")
    assert "xnb.views.text" in loaded and not loaded & HEAVY


def test_no_public_name_imports_torch_or_triton():
    loaded = loaded_by("import xnb; [getattr(xnb, name) for name in dir(xnb)]")
    assert "xnb.capturing.capture" in loaded and not loaded & {"torch", "triton"}


def test_the_documented_modules_are_reached_from_a_plain_import():
    loaded_by("import xnb; xnb.importers.logs.read_log, xnb.files.bundled, xnb.probes.masks")
    with pytest.raises(AttributeError):
        xnb.no_such_name  # noqa: B018


def test_type_checkers_see_the_same_names():
    tree = ast.parse((ROOT / "xnb" / "__init__.py").read_text())
    (typed,) = [node.body for node in tree.body if isinstance(node, ast.If)]
    homes = {alias.name: node.module for node in typed for alias in node.names}
    assert {*homes, "__version__"} == set(dir(xnb)) >= set(xnb.__all__)
    for name, module in homes.items():
        assert getattr(xnb, name) is getattr(sys.modules[module], name)
