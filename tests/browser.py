"""JupyterLab in Chromium, on given cells. Set SCREENSHOTS to a folder to keep the pictures.

with open_lab(tmp_path, ["print(6 * 7)"]) as lab:
    lab.run_all()
    expect(lab.output(0)).to_contain_text("42")
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import nbformat
import pytest
from helpers import take_ctrl_c, wait_for
from playwright.sync_api import expect, sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
NOTEBOOK = "test.ipynb"
PATIENCE_MS = 120_000
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_PANEL = "jupyterapp.shell.currentWidget"


class Lab:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def command(self, name, **arguments):
        """Start one of JupyterLab's commands, and do not wait for it."""
        self.page.evaluate("a => void jupyterapp.commands.execute(...a)", [name, arguments])

    def wait_until_idle(self):
        status = f"{_PANEL}?.sessionContext?.session?.kernel?.status"
        self.page.wait_for_function(f"window.jupyterapp && {status} == 'idle'")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run(self, index, source=None):
        """Run one cell, with a new source if one is given."""
        self.page.evaluate(f"{_PANEL}.content.activeCellIndex = {index}")
        if source is not None:
            edit = f"text => {_PANEL}.content.activeCell.model.sharedModel.setSource(text)"
            self.page.evaluate(edit, source)
        self.command("notebook:run-cell")

    def interrupt(self):
        self.command("notebook:interrupt-kernel")

    def output(self, index):
        """A locator of all that a cell has put out."""
        return self.page.locator(".jp-Cell").nth(index).locator(".jp-OutputArea")

    def use_dark_theme(self):
        self.command("apputils:change-theme", theme="JupyterLab Dark")
        self.page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def save(self):
        """The notebook as it is then on disk."""
        self.page.evaluate(f"{_PANEL}.context.save()")
        return nbformat.read(self.folder / NOTEBOOK, 4)

    def restart(self):
        self.page.evaluate(f"{_PANEL}.sessionContext.restartKernel()")

    def restart_and_reload(self):
        self.restart()
        self.page.reload()
        self.wait_until_idle()

    def screenshot(self, name, part=None):
        """Of the window, or of a locator."""
        folder = Path(os.environ.get("SCREENSHOTS", self.folder))
        (part or self.page).screenshot(path=folder / f"{name}.png")


@contextlib.contextmanager
def open_lab(folder, cells, *, width=1100, height=1400):
    """A new notebook of these code cells in `folder`, open and with its kernel ready."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in cells]
    nbformat.write(notebook, folder / NOTEBOOK)
    expect.set_options(timeout=PATIENCE_MS)
    with _server(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE_MS)
        page.on("dialog", lambda dialog: dialog.accept())  # "Leave this page?"
        page.goto(address)
        lab = Lab(page, folder)
        lab.wait_until_idle()
        try:
            yield lab
        finally:
            lab.screenshot("last")
            browser.close()


@contextlib.contextmanager
def _server(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = uuid.uuid4().hex
    private = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
    )
    env = os.environ | {name: str(folder / f".{name}") for name in private}
    settings = Path(env["JUPYTERLAB_SETTINGS_DIR"], "@jupyterlab", "apputils-extension")
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=folder,
        env=env,
        stderr=subprocess.DEVNULL,
        preexec_fn=take_ctrl_c,
    )

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        yield f"http://127.0.0.1:{port}/doc/tree/{NOTEBOOK}?token={token}"
    finally:
        server.terminate()
        server.wait()
