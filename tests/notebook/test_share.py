"""The package away from its checkout: as a wheel, from git, and inside a shared notebook."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
import pytest
from helpers import NONZERO_MLIR, ROOT, T

import workbench as wb
from workbench.cli import main
from workbench.notebook import notebooks


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture
def bare_python(tmp_path):
    """One that borrows our dependencies, but has no workbench."""
    venv.create(tmp_path / "env")
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for entry in (ROOT / sysconfig.get_path("purelib")).iterdir():
        if "workbench" not in entry.name:
            (borrowed / entry.name).symlink_to(entry)
    (site,) = (tmp_path / "env").glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(str(borrowed))
    return tmp_path / "env/bin/python"


def tiny_notebook(path, code):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), path)


def test_a_shared_notebook_runs_its_senders_code(bare_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_notebook("mine.ipynb", "import workbench\nprint(workbench.__file__)")
    assert main(["share", "mine.ipynb"]) == 0
    script = "\n".join(cell.source for cell in notebooks.read(tmp_path / "mine.shared.ipynb").cells)
    (tmp_path / "cells.py").write_text(script)
    first = run(bare_python, "cells.py", cwd=tmp_path)
    assert "is installed" in first and str(tmp_path) in first
    (older := Path(first.split()[-1]).with_name("errors.py")).write_text("raise SystemExit(1)")
    assert str(tmp_path / "env") not in run(bare_python, "cells.py", cwd=tmp_path)
    older.write_bytes((ROOT / "workbench/errors.py").read_bytes())
    run(tmp_path / "env/bin/workbench", "share", "mine.ipynb", "-o", "again.ipynb", cwd=tmp_path)
    assert (tmp_path / "again.ipynb").read_text() == (tmp_path / "mine.shared.ipynb").read_text()


def test_share_keeps_a_users_file_and_a_url_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_notebook("a.ipynb", "1"), tiny_notebook("b.ipynb", "2")
    assert (
        main(["share", "a.ipynb", "-o", "b.ipynb"]) == main(["share", "a.ipynb", "--source=x"]) == 1
    )
    assert main(["share", "a.ipynb", "--source", "https://example.com/it's\".git"]) == 0
    cell = notebooks.read(tmp_path / "a.shared.ipynb").cells[0].source
    assert "git+https://example.com/it's\".git" in compile(cell, "cell", "exec").co_consts


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_commands_work_when_installed(origin, bare_python, tmp_path):
    source, folder = tmp_path / "source", tmp_path / "empty"
    shutil.copytree(
        ROOT / "workbench", source / "workbench", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    folder.mkdir()
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=source)
        (requirement,) = source.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *words, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(bare_python, "-m", "pip", "install", requirement, cwd=folder)
    workbench = bare_python.with_name("workbench")
    (folder / "find.mlir").write_text(NONZERO_MLIR)
    assert "tm_tensor.scan" in run(workbench, "emit", "find.mlir", cwd=folder)
    assert ": ok" in run(workbench, "check", "aten.nonzero", "--cases=2", "--budget=0", cwd=folder)
    run(workbench, "new", "aten.neg", cwd=folder)
    notebook = notebooks.read(folder / "neg.ipynb")
    body = "torch._check(x.dtype != torch.bool)\n    return x * -1"
    for cell in notebook.cells:
        head, found, _ = cell.source.partition("raise NotImplementedError")
        cell.source = head + (body if found else "")
    notebooks.write(folder / "neg.ipynb", notebook)
    assert "1 passed" in run(workbench, "test", "neg.ipynb", "-p", "budget", "2", cwd=folder)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if "iree" in name else find_spec(name)
    )
    with pytest.raises(wb.WorkbenchError, match="pip install iree-base-compiler"):
        wb.emit(lambda x: x + 1, T(1)).compile("iree")


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, workbench.cli, contextlib\n"
        "with contextlib.suppress(SystemExit): workbench.cli.main(['--help'])\n"
        "print([m for m in ('iree', 'matplotlib', 'torch') if m in sys.modules])"
    )
    assert run(sys.executable, "-c", code, cwd=ROOT).endswith("[]\n")
