import io

import mistune
import onnx
import pytest
import torch
from helpers import COUNTING, NONZERO_MLIR, T, assert_same, aten, onnx_model
from matplotlib.image import imread

import workbench as wb
from workbench.notebook.display import literals
from workbench.notebook.display.explorer import Explorer
from workbench.support.drawing import ir
from workbench.support.drawing.pictures import picture, side_by_side


def test_text_in_the_ir_stays_text():
    html = wb.emit(NONZERO_MLIR.replace("@find", '@"<script>"'))._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3), (2, 2, 2, 2), (500, 500)])
def test_a_picture_of_any_tensor_fits_a_page(shape):
    image = imread(io.BytesIO(picture({"$x^": torch.ones(shape, dtype=torch.bfloat16)})))
    assert 20 < image.shape[0] < 900 and 20 < image.shape[1] < 900
    assert image.min() < 0.5  # something was drawn


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    for module in ("show", "widgets"):
        monkeypatch.setattr(
            f"workbench.notebook.display.{module}.display", lambda data, raw: bundles.append(data)
        )
    return bundles


def test_cells_that_differ_are_marked_and_kept_in_view():
    expected = torch.zeros(500, 500)
    actual = expected.index_put((T(250), T(300)), T(1.0))
    (_, (_, marks)), (name, pair) = side_by_side(actual, expected)
    assert marks.nonzero().tolist() == [[250, 300]] and "1 differ" in name
    assert picture({"x": pair}) != picture({"x": (expected, marks)})


def test_every_named_intermediate_is_drawn(shown):
    def helper(x):
        inner = x + 1
        return inner * 2

    def function(x):
        total = helper(x)
        for _ in range(9):
            total = total + 1
        return total

    wb.show(function, T([1.0]))
    assert shown[0]["text/plain"] == "<picture of x, inner, total #1, total #2, total #10, result>"


def test_passes_and_source_lines():
    def function(x):
        doubled = x * 2
        return doubled.exp()

    program = wb.emit(function, T([1.0]))
    names = [name for name, _ in program.passes]
    assert names[0] == "stage imported" and names[-1] == "stage linalg"
    assert "convert-torch-to-linalg" in names and "convert-torch-to-scf" not in names
    came_from = {line.strip(): origin.describe() for line, origin in program.origins()}
    assert [
        ("x * 2" in place)
        for line, place in came_from.items()
        if "math.exp" in line or "mulf" in line
    ] == [True, False]


def test_regions_are_drawn_as_they_nest(shown):
    def body(iteration, v):
        return True, [wb.branch(v[0] > 0, lambda: v + 1, lambda: -v)], []

    program = wb.emit(lambda x: wb.loop(body, [x], count=2), T([1.0]))
    ((loop,),) = [function.inside for function in program.regions()]
    assert loop.about == "carries float32[1]" and [r.kind for r in loop.inside] == ["then", "else"]
    wb.show(program, "regions")
    assert "image/png" in shown[0]


def test_the_explorer_follows_its_controls():
    explorer = Explorer(aten.kthvalue.default, (T([4, 2, 9], dtype=torch.int8), 1))
    assert "✓ correct" in explorer.verdict.value and "✗" not in explorer.verdict.value
    picture_before = explorer.steps.value
    explorer.texts[0].value = "tensor([1, nan], float16)"
    assert explorer.steps.value != picture_before and "f16" in explorer.ir.value
    explorer.texts[1].value = "7"
    assert "k = 7 is out of range" in explorer.verdict.value and "✓" not in explorer.verdict.value
    explorer.texts[1].value = "'one'"
    assert "Expected a value of type &#x27;int" in explorer.verdict.value
    assert "bool" not in explorer.dtype.options
    explorer.texts[1].value = "__import__('os')"
    assert "cannot read" in explorer.verdict.value


def test_a_models_names_stay_text_everywhere(shown):
    odd = "<script>alert(\"x\")</script>\n$\\bad{ ``` 'quoted'"
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) {y = Abs(x)}'
    )
    model.graph.name = model.graph.node[0].name = odd
    wb.decomposition("onnx.Abs", cases=[(model, T([1.0, 2]))])(lambda x: x * 2)
    program = wb.emit(model)
    report = wb.check(model, T([1.0, 2]), targets=["linalg"])
    wb.show(program, "imported", by="line"), wb.show(program, "stages")
    wb.explore("onnx.Abs"), wb.explore(program)
    benchmark = wb.bench(model, runner="jit", rounds=1)._repr_mimebundle_()[0]
    pages = [
        program._repr_html_(),
        report._repr_html_(),
        *(b.get("text/html", "") for b in [*shown, benchmark]),
    ]
    assert not any("<script" in page for page in pages) and "&lt;script&gt;" in pages[1]
    rendered = mistune.html(report.bug_report())
    assert "<script" not in rendered and picture({odd: T(1)})


@pytest.mark.parametrize("text", ['"abc"', "None", "5", "[[1], [2, 3]]", "['a']"])
def test_what_is_no_tensor_is_no_result(text):
    explorer = Explorer(aten.nonzero.default, (T([1]),))
    explorer.texts[0].value = text
    assert "self: this is not a tensor" in explorer.verdict.value
    assert not explorer.steps.value and not explorer.ir.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch.tensor([1, 0], dtype=torch.bool)", T([True, False])),
        ("torch.zeros(2, 0)", torch.zeros(2, 0)),
        ("ones([1], int8)", T([1], dtype=torch.int8)),
        ("torch.arange(1, 3)", T([1, 2])),
        ("tensor([-torch.inf, float('inf')])", T([-torch.inf, torch.inf])),
    ],
)
def test_tensors_as_people_type_them(text, expected):
    assert_same(literals.parsed(text), expected)


@pytest.mark.parametrize("text", ["arange(10**9)", "ones(99999, 99999)", "torch.load('x')"])
def test_what_is_not_read(text):
    with pytest.raises(wb.WorkbenchError, match="cannot read"):
        literals.parsed(text)


def test_a_diff_shows_all_of_both_sides(shown):
    program = wb.emit(onnx_model(COUNTING))
    wb.show(program, "stages")
    html = shown[0]["text/html"]
    assert html.count("cf.br") == program.mlir.count("cf.br") > 0
    assert "more lines" not in html
    longest = ir.stage_html("torch", "x\n" * (ir.MOST_LINES + 7))
    assert "7 more lines: print(program.elided('torch'))" in longest


@pytest.mark.parametrize("wrong", [lambda x: x * 1.000001, lambda x: x.view(-1).view(x.shape)])
def test_the_explorer_is_as_strict_as_the_check(wrong):
    function = wb.decomposition(aten.clone.default)(lambda x, **_: wrong(x))
    assert (
        "✓ correct</span></b> prototype"
        not in Explorer(function, (torch.rand(2, 3).t(),)).verdict.value
    )
    function = wb.decomposition(aten.clone.default)(lambda x, **_: x * 1)
    assert (
        "✓ correct</span></b> prototype"
        in Explorer(function, (torch.rand(2, 3).t(),)).verdict.value
    )
