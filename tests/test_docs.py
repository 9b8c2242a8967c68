"""The manual's examples run and print what it says, and its links lead somewhere.

A fenced block's language says what is done with it:

    sh       its lines that start with xnb, papermill, git or cat are run
    output   the sh block before it printed this. A line "..." stands for any text
    python   it is run, or saved if the text before it ends in "as `NAME.py`:"

Other blocks are only shown.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import xnb

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
SLOW_PAGES = ["tutorial", "use-a-notebook", "extract-kernels", "post-a-comment"]
RELEASED = (ROOT / "tests" / "released_manual.md").read_text()
RELEASED_PAGES = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", RELEASED, re.M | re.S))
BLOCK = re.compile(
    r"(?:as `(?P<file>\w+\.py)`:\n\n)?^(?P<fence>```+)(?P<language>\w+)\n(?P<text>.*?)^(?P=fence)$",
    re.M | re.S,
)


def write_sample_files(folder, page_of_cases):
    """Write the files that the examples name but do not show."""
    case = next(b["text"] for b in BLOCK.finditer(page_of_cases) if b["language"] == "python")
    (folder / "case.py").write_text(case)
    script = case.replace("make_inputs", "draw").replace("def launch", "def double_of")
    (folder / "train.py").write_text(script + "double_of(draw(256, 'cuda'), BLOCK=64)")
    shutil.copy(ROOT / "tests" / "reports" / "scratch_overflow.txt", folder / "failure.log")
    shutil.copy(ROOT / "data" / "inductor_sample.txt", folder / "output_code.py")


def run(command, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout + done.stderr


def assert_printed(shown, printed):
    """Check the parts in their order. It does not matter where lines are wrapped."""
    rest = " ".join(printed.split())
    for part in re.split(r"^\.\.\.$", shown, flags=re.M):
        words = " ".join(part.split())
        assert words in rest, f"The manual shows:\n{part}\nThe command printed:\n{printed}"
        rest = rest[rest.index(words) + len(words) :]


def follow(page, folder):
    """Do what a reader of the page does."""
    program, printed = [], ""
    for block in BLOCK.finditer(page):
        language, text = block["language"], block["text"]
        lines = text.splitlines()
        if language == "sh":
            commands = [
                line for line in lines if line.startswith(("xnb", "papermill", "git", "cat"))
            ]
            printed = "".join(run(command, folder) for command in commands)
        elif language == "output":
            assert_printed(text, printed)
        elif language == "python" and block["file"]:
            (folder / block["file"]).write_text(text)
        elif language == "python":
            program.append(text)
    if program:
        (folder / "example.py").write_text("\n".join(program))
        run("python example.py", folder)


def with_examples(page):
    marks = [pytest.mark.long] if page.stem in SLOW_PAGES else []
    return pytest.param(page, id=page.stem, marks=marks)


@pytest.mark.parametrize("page", [with_examples(p) for p in PAGES if BLOCK.search(p.read_text())])
def test_examples(page, tmp_path):
    if page.stem != "tutorial":  # that one starts in an empty folder
        write_sample_files(tmp_path, (DOCS / "write-a-case.md").read_text())
    follow(page.read_text(), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", RELEASED_PAGES)
def test_examples_of_the_released_manual(name, tmp_path):
    write_sample_files(tmp_path, RELEASED_PAGES["cases"])
    follow(RELEASED_PAGES[name], tmp_path)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))


def test_links_and_anchors_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "data" / "hunts" / "README.md"]:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {ROOT / path for path, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_the_files_that_the_manual_names_exist():
    """A path starts at the root of the repository, or in the package."""
    folders = "|".join(each.name for each in [*ROOT.glob("*/"), *ROOT.glob("xnb/*/")])
    named = re.findall(rf"(?:`|`python )((?:{folders})/[\w/.-]*)[` ]", "".join(map(prose, PAGES)))
    assert len(named) > 20
    assert [p for p in named if not (ROOT / p).exists() and not (ROOT / "xnb" / p).exists()] == []


def test_the_pages_that_the_code_names_exist():
    patterns = ["xnb/**/*.py", "xnb/**/*.in", "data/*.json", "data/*.py", "*/*.ipynb"]
    named = {
        (str(file.relative_to(ROOT)), page)
        for pattern in patterns
        for file in ROOT.glob(pattern)
        for page in re.findall(r"docs/([\w-]+\.md)", file.read_text())
    }
    assert named
    assert sorted((file, page) for file, page in named if not (DOCS / page).exists()) == []


def test_the_reference_has_every_public_name():
    reference = (DOCS / "reference.md").read_text()
    missing = [name for name in xnb.__all__ if not re.search(rf"[`.]{name}\b", reference)]
    assert missing == []
