"""The manual: each example runs as it is written, each link leads somewhere, nothing is stale."""

import os
import re
import runpy
import subprocess

import nbformat
import pytest
from helpers import ROOT, tool_path

from workbench.cli import main
from workbench.notebook import notebooks

PAGES = sorted(ROOT.glob("docs/*.md"))
FOR_MAINTAINERS = {"design", "results", "workarounds"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@each([page for page in PAGES if page.stem not in FOR_MAINTAINERS])
def test_its_examples_run(page, tmp_path, monkeypatch):
    assert blocks(page)[0][0] in ("python", "sh")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tool_path('workbench').parent}{os.pathsep}{os.environ['PATH']}")
    names = {"__name__": "example"}
    for number, (language, text) in enumerate(blocks(page)):
        (path := tmp_path / f"block_{number}").write_text(text)
        if language == "python":
            exec(compile(text, path, "exec"), names)
        elif language == "sh" and page.stem != "walkthrough":  # whose commands are run below
            subprocess.run(["bash", "-e", path], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hardshrink", "onnx_trilu", "gcd"])
def test_the_walkthrough_ships(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [text for _, text in blocks(ROOT / "docs/walkthrough.md")]
    ship = next(n for n, text in enumerate(found) if text.startswith(f"workbench ship {name}"))
    new = next(text for text in found[ship::-1] if text.startswith("workbench new"))
    assert main(new.split()[1:]) == 0
    notebook = notebooks.read(path := tmp_path / f"{name}.ipynb")
    (cell,) = [cell for cell in notebook.cells if "write the body of" in cell.source]
    cell.source = "#| export\n" + re.search(r"@wb.*?\n\n\n", found[ship - 1], re.DOTALL)[0]
    nbformat.write(notebook, path)
    assert main(found[ship].split()[1:]) == 0
    assert f"def {name}(" in (tmp_path / f"{name}.py").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([*PAGES, *ROOT.glob("*.md")])
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        assert (target := page.parent / file if file else page).exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "scripts/write_docs.py"))["pages"]().items():
        assert path.read_text() == text, "run: make docs"
