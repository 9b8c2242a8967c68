"""The explorer in JupyterLab, in a real browser. Set SCREENSHOTS to a folder to keep pictures."""

import json
import os
import shutil
import socket
import subprocess
import sys
import uuid

import nbformat
import pytest
from helpers import CASES, ROOT, wait_for
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# The last cell waits for the test, which can so see the heat map while it fills in.
SOURCE = f"""import pathlib, xnb
text = pathlib.Path({str(CASES / "running_total_miscompile.py")!r}).read_text()
pause = "    while config['BLOCK'] == 512 and not __import__('os').path.exists('go'): __import__('time').sleep(0.1)"
pathlib.Path("case.py").write_text(text.replace("    n = src.shape[1]", pause + "\\n    n = src.shape[1]"))
xnb.views.progress._REDRAW_S = 0
axes = {{"BLOCK": [128, 256, 512], "num_warps": [4, 8], "GRAND_TOTAL": [True, False]}}
xnb.sweep("case.py", axes, target="intel-cpu", jobs=1, out="results.jsonl").explore()"""


@pytest.fixture
def lab(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "tour.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell(SOURCE)]
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = uuid.uuid4().hex
    folders = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
    )
    env = os.environ | {name: str(tmp_path / f".{name}") for name in folders}
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={port}",
    ]
    command += [
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
    ]
    command += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    server = subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.DEVNULL)

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        yield f"http://127.0.0.1:{port}/doc/tree/explore.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


def test_clicking_through_a_sweep(lab, tmp_path):
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1250, "height": 1000})

        def command(name, **arguments):
            page.evaluate(f"void jupyterapp.commands.execute({name!r}, {json.dumps(arguments)})")

        def screenshot(name):
            page.screenshot(
                path=os.path.join(os.environ.get("SCREENSHOTS", tmp_path), f"{name}.png")
            )

        page.goto(lab)
        ready = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        page.wait_for_function(f"window.jupyterapp && {ready}", timeout=120_000)
        command("notebook:run-all-cells")
        output = page.locator(".jp-OutputArea")
        expect(output.locator("progress")).to_be_visible()
        expect(output.locator("img")).to_be_visible()
        screenshot("under-way")
        (tmp_path / "go").touch()

        output.get_by_title("BLOCK=256, num_warps=4, GRAND_TOTAL=True, n=4096: wrong").click()
        expect(output).to_contain_text("24 of 32 values of output differ")
        output.get_by_text("Lanes", exact=True).click()
        expect(output.locator("img.widget-image")).to_be_visible()
        screenshot("light")
        output.get_by_text("IR diff", exact=True).click()
        expect(output).to_contain_text("+++ totals_so_far.ttgir")
        output.get_by_text("Rerun cell").click()
        expect(output).to_contain_text("again: wrong")
        output.get_by_label("GRAND_TOTAL").select_option("False")
        output.get_by_label("show").select_option("shared_bytes")
        output.get_by_title(
            "BLOCK=512, num_warps=8, GRAND_TOTAL=False, n=4096: compile_error"
        ).click()
        output.get_by_text("Log", exact=True).click()
        expect(output).to_contain_text("OptimizeThreadLocality")
        output.get_by_role("button", name="Export").click()
        expect(output).to_contain_text("gh issue comment")
        command("apputils:change-theme", theme="JupyterLab Dark")
        page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        screenshot("dark")
        command("docmanager:save")
        wait_for(lambda: "widget-view" in (tmp_path / "explore.ipynb").read_text())
        browser.close()
    saved = nbformat.read(tmp_path / "explore.ipynb", 4)
    assert "widgets" not in saved.metadata  # what makes GitHub refuse a notebook
    assert "cells fail" in saved.cells[0].outputs[-1].data["text/plain"]
    assert (tmp_path / "results.jsonl").read_text().count('"kind":"cell"') == 13
    assert (tmp_path / "issue" / "comment.md").exists()
