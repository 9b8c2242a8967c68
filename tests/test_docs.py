"""The manual's examples run, its links lead somewhere, and the layers are as it says."""

import ast
import graphlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / "xnb").rglob("*.py")
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page, tmp_path):
    case = blocks(ROOT / "docs" / "cases.md", "python")[0]
    (tmp_path / "case.py").write_text(case)
    (tmp_path / "train.py").write_text(case + "launch(make_inputs(256, 'cuda'), BLOCK=64)")
    shutil.copy(ROOT / "tests" / "reports" / "scratch_overflow.txt", tmp_path / "failure.log")
    shutil.copy(ROOT / "data" / "inductor_sample.txt", tmp_path / "output_code.py")
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    lines = "".join(blocks(page, "sh")).splitlines()
    commands = [line for line in lines if line.startswith(("xnb", "papermill", "cat"))]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in [*commands, "python example.py"]:
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
    for link in re.findall(r"\]\(([\w./-]+\.\w+)[)#]", page.read_text()):
        assert (page.parent / link).exists(), link


def imported_by(file):
    """xnb's own modules, wherever in the file they are imported, unless only for typing."""
    pending = [ast.parse(file.read_text())]
    for node in pending:
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "xnb":
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def test_imports_run_one_way():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = re.findall(r"^\| (\d) \| (.*?) \|", page, re.MULTILINE)
    layers = {name: int(layer) for layer, names in table for name in re.findall(r"`(\w+)", names)}
    layers |= {"version": 1, "xnb": 5, "__main__": 5}

    def layer(module):
        return layers[module.removeprefix("xnb.").partition(".")[0]]

    imports = {name: set(imported_by(file)) for name, file in MODULES.items()}
    assert [(a, b) for a, used in imports.items() for b in used if layer(b) > layer(a)] == []
    graphlib.TopologicalSorter(imports).prepare()  # raises if there is a cycle
