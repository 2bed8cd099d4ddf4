import shutil

import pytest
from browser import KERNEL, PANEL, command, edit, jupyter_lab, outputs, run, save
from helpers import ROOT
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

from workbench.notebook import new, notebooks

pytestmark = pytest.mark.slow

BODY = """from workbench.ops.aten.scans import cummax as built_in

    return built_in(x, dim)"""
DEFINITION, SPARE, CHECK, BUTTON = 2, 3, 4, 5


@pytest.fixture
def right(tmp_path):
    """The exported cell of a notebook from `workbench new`, which is cut down to be quick."""
    path = new.new("aten.cummax", tmp_path / "cummax.ipynb")
    notebook = notebooks.read(path)
    parameters, imports, definition, _, check, _, button = (
        cell for cell in notebook.cells if cell.cell_type == "code"
    )
    parameters.source += "\ncases, budget = 1, 0"
    definition.source = definition.source.partition("raise NotImplementedError")[0] + BODY
    notebook.cells = [parameters, imports, definition, new_code_cell(), check, button]
    notebooks.write(path, notebook)
    return definition.source


def ship(page, answer):
    page.get_by_role("button", name="Ship").click()
    expect(page.locator(".widget-vbox")).to_contain_text(answer)


def test_only_what_was_checked_is_shipped(right, tmp_path):
    module, wrong = tmp_path / "cummax.py", right.replace("built_in(x,", "built_in(x * 0,")
    with jupyter_lab(tmp_path) as open_notebook:
        page = open_notebook("cummax.ipynb")
        command(page, "notebook:run-all-cells")
        edit(page, DEFINITION, wrong)  # typed, and neither run nor saved
        ship(page, "aten.cummax: NOT ok")

        run(page, DEFINITION, CHECK)
        (error,) = [output for output in outputs(page) if output["output_type"] == "error"]
        headline, place, hint = error["traceback"]
        assert "bug_report()" in hint
        assert "aten.cummax: NOT ok" in headline and place.endswith("line 2: report.assert_ok()")
        assert place.startswith("at cell [")
        expect(page.get_by_alt_text("the failure").first).to_be_visible()
        assert not module.exists()

        edit(page, DEFINITION, right + "  # fixed")
        ship(page, f"shipped {module}")
        assert "# fixed" in module.read_text() and "x * 0" not in module.read_text()


def test_a_button_that_is_stopped_copied_renamed_or_dead(right, tmp_path):
    notebook = notebooks.read(tmp_path / "cummax.ipynb")
    notebook.cells[CHECK].source = "import time\ntime.sleep(600)"
    notebooks.write(tmp_path / "cummax.ipynb", notebook)
    shutil.copy(tmp_path / "cummax.ipynb", tmp_path / "copy.ipynb")
    with jupyter_lab(tmp_path) as open_notebook:
        page = open_notebook("cummax.ipynb")
        run(page, 1, BUTTON)
        ship(page, "running cummax.ipynb: ")
        command(page, "notebook:interrupt-kernel")
        expect(page.locator(".widget-vbox")).to_contain_text("stopped")
        ship(page, "running")
        page.locator(".widget-vbox").get_by_role("button", name="Stop").click()
        expect(page.locator(".widget-vbox")).to_contain_text("stopped")

        copy = open_notebook("copy.ipynb")
        run(copy, 1, BUTTON)
        ship(copy, "this kernel is that of copy.ipynb")

        page.evaluate(f"async () => {{ await {PANEL}.context.rename('renamed.ipynb') }}")
        ship(page, "there is no cummax.ipynb")
        page.evaluate(f"async () => {{ await {KERNEL}.restart() }}")
        expect(page.get_by_text("This is dead")).to_be_visible()
        assert not list(tmp_path.glob("*.py"))


@pytest.mark.slow
def test_an_assume_that_is_taken_out_is_gone(right, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "workbench", tmp_path / "workbench")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    notebook = notebooks.read(tmp_path / "cummax.ipynb")
    assume = ", assume=lambda x, dim: bool((x > -100).all())"
    clamping = right.replace("in(x,", "in(x.clamp(min=-100) if x.dtype == torch.float32 else x,")
    cases = "cases=[EXAMPLE, (torch.tensor([-200.0]), 0)]"
    notebook.cells[0].source += "\ncases = 2"
    notebook.cells[DEFINITION].source = clamping.replace("cases=[EXAMPLE]", cases + assume)
    notebook.cells[BUTTON].source = 'wb.ship_button("cummax.ipynb")'
    (folder := tmp_path / "notebooks").mkdir()
    notebooks.write(folder / "cummax.ipynb", notebook)
    with jupyter_lab(folder) as open_notebook:
        page = open_notebook("cummax.ipynb")
        run(page, 1, BUTTON)
        ship(page, f"shipped {tmp_path}/workbench/ops/cummax.py")
        edit(page, DEFINITION, clamping.replace("cases=[EXAMPLE]", cases))
        save(page)
        ship(page, "aten.cummax: NOT ok")
