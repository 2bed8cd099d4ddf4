"""Run All, twice in one kernel of real JupyterLab."""

import re
import shutil

import pytest
from browser import KERNEL, assert_clean, command, jupyter_lab, outputs
from helpers import ROOT

pytestmark = pytest.mark.slow

NAMES = ["start", "nonzero", "index", "kthvalue", "loop", "triage", "porting"]


def run_all(page):
    """The texts of the outputs. A benchmark's would differ, and so would the cells' numbers."""
    command(page, "notebook:run-all-cells")
    page.wait_for_function(f"{KERNEL}?.status == 'idle'")
    assert_clean(page)
    texts = (out.get("text") or out["data"].get("text/plain", "") for out in outputs(page))
    texts = (re.sub(r"cell \[\d+\]", "cell", text) for text in texts if text)
    return [text for text in texts if not re.search(r"ours, (jit|IREE|iree) ", text)]


@pytest.mark.parametrize("name", NAMES)
def test_run_all_twice_gives_the_same_outputs(name, tmp_path):
    shutil.copy(ROOT / f"notebooks/{name}.ipynb", tmp_path)
    with jupyter_lab(tmp_path) as open_notebook:
        page = open_notebook(f"{name}.ipynb")
        first = run_all(page)
        assert first and run_all(page) == first
