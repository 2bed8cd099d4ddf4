"""What users stored with version 0.2.0 still opens. tests/released/ has it, never to be edited."""

import json

import pytest
import torch
from helpers import ROOT, T, assert_matches_eager

import workbench as wb
from workbench.cli import main
from workbench.notebook import headless, notebooks, ship
from workbench.support import modules

RELEASED = ROOT / "tests" / "released"
NOTEBOOK, MODULE = RELEASED / "nonzero.ipynb", RELEASED / "nonzero.py"


def stored(name):
    return json.loads((RELEASED / name).read_text())


def keys_of(data, path=()):
    if isinstance(data, list):
        return {key for item in data for key in keys_of(item, path)}
    items = data.items() if isinstance(data, dict) else ()
    return {path, *(key for name, item in items for key in keys_of(item, (*path, name)))}


def test_the_notebook_still_exports_its_module():
    assert not ship.drift(NOTEBOOK, MODULE)


def test_the_module_loads_and_compiles():
    modules.load(MODULE)
    function = wb.decomposition_table()[torch.ops.aten.nonzero.default]
    assert function.__code__.co_filename == str(MODULE)
    assert_matches_eager(torch.nonzero, T([[0, 3, 1], [4, 0, 5]], dtype=torch.int8))


@pytest.mark.slow
def test_after_the_changelogs_step_the_notebook_ships_the_same_module(tmp_path):
    upgraded = tmp_path / NOTEBOOK.name
    upgraded.write_text(NOTEBOOK.read_text().replace("runners=", "runner="))
    ship.ship(upgraded, tmp_path / "module.py", tmp_path / "copies")
    assert (tmp_path / "module.py").read_text() == MODULE.read_text()


@pytest.mark.slow
def test_the_shared_notebook_runs(tmp_path):
    path = RELEASED / "shared.ipynb"
    headless.run_notebook(path, notebooks.read(path), tmp_path)


def test_the_audit_is_still_a_baseline(tmp_path, capsys):
    words = ["audit", "aten.tanh", "--target=linalg", "--jobs=1", f"--output={tmp_path}/new.json"]
    assert main([*words, f"--baseline={RELEASED / 'audit.json'}"]) == 0
    assert "0 regressed and 0 improved, of 1 compared" in capsys.readouterr().out


def test_a_triages_reproducer_fails_as_it_did():
    (finding,) = (old := stored("triage.json"))["findings"]
    new = json.loads(wb.triage(finding["reproducer"], decompose=False, jobs=0).to_json())
    assert new["findings"][0]["kind"] == finding["kind"] and keys_of(old) <= keys_of(new)


def test_a_report_has_all_its_fields_and_values():
    old, model = stored("report.json"), stored("triage.json")["findings"][0]["reproducer"]
    new = json.loads(wb.check(model, targets=["linalg"], decompose=False).to_json())
    assert keys_of(old) <= keys_of(new) and new["layers"] == old["layers"]
