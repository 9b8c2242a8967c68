"""The manual's examples run, and its links lead somewhere."""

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
    case = blocks(ROOT / "docs" / "write-a-case.md", "python")[0]
    (tmp_path / "case.py").write_text(case)
    script = case.replace("make_inputs", "draw").replace("def launch", "def double_of")
    (tmp_path / "train.py").write_text(script + "double_of(draw(256, 'cuda'), BLOCK=64)")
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
