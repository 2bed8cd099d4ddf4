"""Real JupyterLab in headless Chromium, on localhost."""

import contextlib
import os
import re
import secrets
import shutil
import socket
import subprocess
import time

import psutil
import pytest
from helpers import tool_path
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE = 120_000  # ms
PANEL = "jupyterapp.shell.currentWidget"
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@contextlib.contextmanager
def jupyter_lab(folder):
    """Gives a function that opens a notebook of `folder` in a new page."""
    if not CHROMIUM:
        assert not os.environ.get("WORKBENCH_NEEDS_BROWSER"), "chromium is not on the PATH"
        pytest.skip("there is no chromium on the PATH, so JupyterLab was not tried in a browser")
    expect.set_options(timeout=PATIENCE)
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

            def open_notebook(name, width=1200, height=4000):
                page = browser.new_page(viewport={"width": width, "height": height})
                page.set_default_timeout(PATIENCE)
                page.goto(f"http://127.0.0.1:{port}/doc/tree/{name}?token={token}")
                page.wait_for_function(f"{KERNEL}?.status == 'idle'")
                return page

            yield open_notebook
        finally:
            started = psutil.Process(server.pid).children(recursive=True)
            server.kill()  # asked to stop while a kernel restarts, it may wait for ever
            for process in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def command(page, name, **arguments):
    page.evaluate(
        "async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments]
    )


def edit(page, number, source):
    page.evaluate(
        f"([n, s]) => {PANEL}.model.cells.get(n).sharedModel.setSource(s)", [number, source]
    )


def run(page, *numbers):
    for number in numbers:
        page.evaluate(f"(n) => {{ {PANEL}.content.activeCellIndex = n }}", number)
        command(page, "notebook:run-cell")


def save(page):
    page.evaluate(f"async () => {{ await {PANEL}.context.save() }}")


def outputs(page):
    return page.evaluate(f"{PANEL}.model.toJSON().cells.flatMap(c => c.outputs ?? [])")


def assert_clean(page):
    """No error, no red box of standard error, and no progress left."""
    for output in outputs(page):
        assert output["output_type"] != "error" and output.get("name") != "stderr", output
        assert not re.search(r": \d+ (of \d+|s)$", output.get("data", {}).get("text/plain", ""))
