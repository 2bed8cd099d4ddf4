"""Real JupyterLab in headless Chromium, on localhost."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time

import pytest
from helpers import ROOT, tool_path
from playwright.sync_api import expect, sync_playwright

from workbench.authoring import notebooks

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE = 240_000  # ms


@contextlib.contextmanager
def jupyter_lab(folder):
    """Gives a function that opens a notebook of `folder` in a new page."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    token = secrets.token_hex(16)
    private = {
        f"JUPYTER{name}_DIR": str(folder / f".{name}")
        for name in ("_CONFIG", "_RUNTIME", "LAB_SETTINGS", "LAB_WORKSPACES")
    }
    options = [
        f"--port={port}",
        "--ip=127.0.0.1",
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
    ]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | private | {"JUPYTER_TOKEN": token}
    with (
        open(folder / "lab.log", "w") as log,
        subprocess.Popen(
            [tool_path("jupyter-lab"), *options], cwd=folder, env=environment, stderr=log
        ) as server,
        sync_playwright() as playwright,
    ):
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert server.poll() is None, (folder / "lab.log").read_text()
                time.sleep(0.3)
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)

            def open_notebook(name, height=1200):
                page = browser.new_page(viewport={"width": 1200, "height": height})
                page.set_default_timeout(PATIENCE)
                page.goto(f"http://127.0.0.1:{port}/doc/tree/{name}?token={token}")
                kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
                page.wait_for_function(f"{kernel}?.status == 'idle'")
                return page

            yield open_notebook
        finally:
            server.terminate()


def command(page, name, **arguments):
    page.evaluate(
        "async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments]
    )


def test_the_explorer_in_jupyterlab(tmp_path):
    if not CHROMIUM:
        assert not os.environ.get("WORKBENCH_NEEDS_BROWSER"), "chromium is not on the PATH"
        pytest.skip("there is no chromium on the PATH, so JupyterLab was not tried in a browser")
    notebook = notebooks.read(ROOT / "notebooks/nonzero.ipynb")
    last = next(n for n, cell in enumerate(notebook.cells) if "wb.explore(" in cell.source)
    del notebook.cells[last + 1 :]  # the checks that follow run headless, in another test
    for cell in notebook.cells:
        cell.get("outputs", []).clear()
    notebooks.write(tmp_path / "nonzero.ipynb", notebook)
    with jupyter_lab(tmp_path) as open_notebook:
        page = open_notebook("nonzero.ipynb")
        command(page, "notebook:run-all-cells")
        outputs = page.evaluate(
            "jupyterapp.shell.currentWidget.model.toJSON().cells.flatMap(c => c.outputs ?? [])"
        )
        assert not [
            o
            for o in outputs
            if o["output_type"] == "error" or (o.get("text", "").strip() and o["name"] == "stderr")
        ]
        page.evaluate("(n) => jupyterapp.shell.currentWidget.content.scrollToItem(n)", last)
        explorer = page.locator(".jp-OutputArea .widget-vbox").first
        image, listing = explorer.locator("img"), explorer.locator("details pre")
        expect(listing).to_contain_text("%arg0: tensor<2x3xi64>", timeout=PATIENCE)
        before = image.get_attribute("src")
        explorer.get_by_label("dtype").select_option(label="bool")
        expect(listing).to_contain_text("%arg0: tensor<2x3xi1>", timeout=PATIENCE)
        assert image.get_attribute("src") != before
        expect(explorer).to_contain_text("✓ right linalg")
        assert page.locator("[data-mime-type='application/vnd.jupyter.error']").count() == 0
