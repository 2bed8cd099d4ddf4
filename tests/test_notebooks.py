"""Every notebook in notebooks/ is found here, run, and compared with what it shipped."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import nbformat
import pytest
from helpers import ROOT, tool_path

from workbench import errors
from workbench.core import registry
from workbench.notebook import headless, notebooks, ship

NOTEBOOKS = notebooks.find([ROOT / "notebooks"])
SHIPPING = [path for path in NOTEBOOKS if notebooks.exported(notebooks.read(path))]
COPIES = ROOT / "build" / "notebooks"


def name_of(path):
    return str(path.relative_to(ROOT / "notebooks").with_suffix(""))


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=name_of)


@each(NOTEBOOKS)
def test_it_runs(path):
    shipped = {module: module.read_bytes() for module in registry.shipped_files()}
    headless.run_notebook(path, notebooks.read(path), (COPIES / name_of(path)).parent)
    assert all(module.read_bytes() == content for module, content in shipped.items())


@each(SHIPPING)
def test_its_module_is_current(path):
    diff = ship.drift(path)
    assert not diff, (
        f"{diff}\nChange the notebook, and run: workbench ship {path.relative_to(ROOT)}"
    )


def test_every_module_has_a_notebook():
    assert {*registry.shipped_files()} == {*map(ship.default_module, SHIPPING)}


def test_an_edit_to_a_shipped_module_is_noticed(tmp_path):
    edited = shutil.copy(ROOT / "workbench/ops/nonzero.py", tmp_path / "nonzero.py")
    assert not ship.drift(ROOT / "notebooks/nonzero.ipynb", edited)
    edited.write_text(edited.read_text().replace("x != 0", "x > 0"))
    assert "x > 0" in ship.drift(ROOT / "notebooks/nonzero.ipynb", edited)


@each(NOTEBOOKS)
def test_it_is_committed_with_outputs_and_without_noise(path):
    notebook = notebooks.read(path)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (parameters,) = [cell for cell in code if "parameters" in cell.metadata.get("tags", [])]
    assert {"seed", "cases", "targets", "runner"} <= set(
        re.findall(r"^\w+", parameters.source, re.M)
    )
    assert any(cell.outputs for cell in code), "run: make notebooks"
    assert notebook == notebooks.with_outputs(notebook, notebooks.read(path).cells), (
        "run: make notebooks"
    )
    assert not re.search(
        r"/tmp/|/home/|/Users/|site-packages", re.sub(r'"image/png": ".*', "", path.read_text())
    )


def test_a_wrong_decomposition_fails_under_stock_papermill(tmp_path):
    notebook = notebooks.read(ROOT / "notebooks/nonzero.ipynb")
    (cell,) = [cell for cell in notebook.cells if "def flat_mask" in cell.source]
    cell.source = cell.source.replace("x != 0", "x > 0")  # right on the notebook's own example
    first = next(n for n, cell in enumerate(notebook.cells) if "wb.check(aten" in cell.source)
    needed = {1, first, *(number - 1 for number in notebooks.exported(notebook))}
    notebook.cells = [notebook.cells[n] for n in sorted(needed)]
    nbformat.write(notebook, tmp_path / "wrong.ipynb")
    command = [tool_path("papermill"), "wrong.ipynb", "out.ipynb", "-p", "cases", "6"]
    command += ["-p", "budget", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "aten.nonzero: NOT ok" in done.stderr


def test_a_cell_is_quoted_on_an_ipython_that_does_not_name_it(monkeypatch):
    monkeypatch.setattr(errors, "notebook_shell", lambda: SimpleNamespace(compile=object()))
    assert errors.Origin((("ipykernel_1/2.py", 3),)).describe() == "at cell, line 3"


def test_a_kernel_warms_up_while_it_is_idle(tmp_path):
    cells = [
        "import asyncio, sys, workbench",
        "from workbench.support.process import jobs\nassert jobs._worker.process.poll() is None",
        "await asyncio.sleep(1.5)",
        "assert sys.modules['workbench.checking.check'].warm_up.cache_info().currsize",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    ran = headless.run_notebook(tmp_path / "idle.ipynb", notebook, tmp_path / "ran")
    assert not any(cell.outputs for cell in ran.cells)


@pytest.mark.slow
def test_the_real_gpt2(tmp_path):
    path = ROOT / "notebooks/gpt2.ipynb"
    ran = headless.run_notebook(
        path, notebooks.read(path), tmp_path, {"model": "distilbert/distilgpt2"}
    )
    assert "tosa on iree" in ran.cells[-1].outputs[0].text
