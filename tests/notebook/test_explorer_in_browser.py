import nbformat
from browser import KERNEL, assert_clean, command, jupyter_lab, save
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from workbench.notebook import KERNELSPEC

CELLS = [
    "import torch\n\nimport workbench as wb\n\naten = torch.ops.aten",
    "wb.explore(aten.nonzero.default)",
    "wb.explore(aten.index.Tensor)",
    'wb.explore("onnx.Loop")',
    "wb.explore(wb.emit(lambda x: x.kthvalue(2), torch.ones(3, dtype=torch.int8)))",
]


def type_in(explorer, label, text):
    explorer.get_by_label(label, exact=True).fill(text)
    explorer.get_by_label(label, exact=True).press("Enter")


def choose(explorer, label, option):
    explorer.get_by_label(label, exact=True).select_option(label=option)


def test_the_explorers(tmp_path):
    cells = list(map(new_code_cell, CELLS))
    notebook = new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC})
    nbformat.write(notebook, tmp_path / "explorers.ipynb")
    with jupyter_lab(tmp_path) as open_notebook:
        page = open_notebook("explorers.ipynb")
        command(page, "notebook:run-all-cells")
        assert_clean(page)
        widgets = page.locator(".jp-OutputArea-output > .widget-vbox")
        expect(widgets).to_have_count(4)
        for try_out, widget in zip([nonzero, index, loop, passes], widgets.all(), strict=True):
            try_out(widget)
        assert_clean(page)
        notice = widgets.first.get_by_text("This is dead")
        expect(notice).to_be_hidden()
        page.evaluate(f"async () => {{ await {KERNEL}.restart() }}")
        expect(notice).to_be_visible()

        views = page.locator(".workbench-static")
        expect(views.first).to_be_hidden()
        save(page)
        page = open_notebook("explorers.ipynb")
        expect(page.locator(".workbench-static").first).to_be_visible()
        expect(page.get_by_text("Error displaying widget").first).to_be_hidden()


def nonzero(explorer):
    expect(explorer).to_contain_text("%arg0: tensor<2x3xi64>")
    before = explorer.locator("img").get_attribute("src")
    choose(explorer, "dtype", "bool")
    expect(explorer).to_contain_text("%arg0: tensor<2x3xi1>")
    assert explorer.locator("img").get_attribute("src") != before
    choose(explorer, "dtype", "as given")
    for text, result, declared in [
        ("[[1,0],[0,2]]", "[[0, 0], [1, 1]]", "2x2xi64"),
        ("torch.tensor([1, 0])", "[[0]]", "2xi64"),
        ("tensor([0, 0, 1], dtype=torch.int8)", "[[2]]", "3xi8"),
    ]:
        type_in(explorer, "self", text)
        expect(explorer).to_contain_text(f"%arg0: tensor<{declared}>")
        expect(explorer).to_contain_text(f"compiled = tensor({result}, int64)")
        expect(explorer).to_contain_text("✓ correct linalg")
    choose(explorer, "target", "tosa")
    expect(explorer).to_contain_text("imported, ")
    expect(explorer).to_contain_text("torch.aten.nonzero")
    expect(explorer).to_contain_text("unsupported tosa")
    for text in ['"abc"', "None", "5"]:
        type_in(explorer, "self", "[1]")
        expect(explorer).to_contain_text("✓")
        type_in(explorer, "self", text)
        expect(explorer).to_contain_text("this is not a tensor")
        expect(explorer).not_to_contain_text("✓")


def index(explorer):
    type_in(explorer, "indices", "[[7]]")
    expect(explorer).to_contain_text("index 7 is out of bounds")
    expect(explorer).to_contain_text("an index is out of range for dimension 0")
    expect(explorer).not_to_contain_text("✓")


def loop(explorer):
    expect(explorer.get_by_label("shapes")).to_be_hidden()
    type_in(explorer, "x", "[1, 2, 3]")
    expect(explorer).to_contain_text("x: it must be float32[2]")
    type_in(explorer, "x", "[1, 2]")
    type_in(explorer, "count", "3")
    expect(explorer).to_contain_text("compiled 0 = tensor([8.0, 16.0], float32)")
    choose(explorer, "dtype", "float64")
    expect(explorer).to_contain_text("compiled 0 = tensor([8.0, 16.0], float64)")
    expect(explorer).to_contain_text("✓ correct prototype")


def passes(stepper):
    expect(stepper).to_contain_text("stage decomposed")
    expect(stepper).to_contain_text("beforeafter")
    stepper.locator(".noUi-handle").press("End")
    expect(stepper).to_contain_text("stage linalg")
    stepper.get_by_role("checkbox").check()
    expect(stepper).to_contain_text("linalg.generic")
    expect(stepper).to_contain_text("return %")
