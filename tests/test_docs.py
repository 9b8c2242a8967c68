"""The manual's examples run, its links lead somewhere, and the layers are as it says."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_imports_run_one_way():
    table = re.findall(
        r"^\| (\d) \| (.*?) \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE
    )
    layers = {name: int(layer) for layer, names in table for name in re.findall(r"`(\w+)", names)}
    layers |= {"version": 1, "__init__": 5, "__main__": 5}
    for file in (ROOT / "xnb").rglob("*.py"):
        own = layers[file.relative_to(ROOT / "xnb").parts[0].removesuffix(".py")]
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "xnb":
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert all(layers[name] <= own for name in used), f"{file.name} imports {used}"
