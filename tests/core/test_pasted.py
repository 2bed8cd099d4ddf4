"""IR as it is pasted, and the limits on what is read."""

import threading

import pytest
import torch
from helpers import T, assert_matches_eager, assert_same, each_runner, onnx_model

import workbench as wb
from workbench.errors import SourceWarning
from workbench.support.process.pool import in_a_fork

V = "!torch.vtensor<[4],f32>"
LITERAL = f"torch.vtensor.literal(dense_resource<{{}}> : tensor<4xf32>) : {V}"
CONSTANT = (
    'torch.operator "onnx.Constant"() {{torch.onnx.value = dense_resource<{}> : tensor<4xf32>}}'
    f" : () -> {V}"
)


def negation(op="neg", location=""):
    return f"""func.func @f(%x: {V}) -> {V} {{
      %0 = torch.aten.{op} %x : {V} -> {V} {location}
      return %0 : {V}
    }}"""


@each_runner
@pytest.mark.parametrize("form", [LITERAL, CONSTANT])
@pytest.mark.parametrize("names", [("__elided__", "__elided__"), ("_fc.weight", "_fc.bias")])
def test_constants_without_data(form, names, runner):
    first, second = map(form.format, names)
    text = (
        f"func.func @f() -> ({V}, {V}) {{ %0 = {first}\n%1 = {second}\nreturn %0, %1 : {V}, {V} }}"
    )
    program = wb.emit(text)
    assert f"dense_resource<{names[0]}>" in program.mlir and "0x" not in program.mlir
    with pytest.warns(SourceWarning, match=r"2 constant.*seeded"):
        (a, b), again = (program.compile(runner)() for _ in range(2))
    assert_same((a, b), again)
    assert a.isfinite().all() and not torch.equal(a, b)


@pytest.mark.parametrize("location", ["loc(#loc412)", "loc(callsite(#loc at #loc7))"])
def test_a_location_whose_alias_was_left_behind(location):
    assert wb.emit(negation(location=location)).compile()(torch.ones(4)).tolist() == [-1] * 4


def test_such_an_op_is_located_where_it_was_pasted():
    opaque = f'torch.operator "torch.aten.special_i0e"(%x) : ({V}) -> {V} loc(#loc412)'
    with pytest.raises(wb.WorkbenchError, match=r"<mlir-\w+>:2"):
        wb.emit(negation().replace(f"torch.aten.neg %x : {V} -> {V}", opaque))


def test_the_last_of_several_dumps():
    header = "// -----// IR Dump After {} //----- //\r\n"
    text = f"{header.format('CSE (cse)')}{negation()}\n\n{header.format('X')}{negation('abs')}"
    with pytest.warns(SourceWarning, match=r"2 dumps.*After X"):
        assert wb.emit(text).compile()(-torch.ones(4)).tolist() == [1] * 4


def test_a_git_lfs_pointer(tmp_path):
    (path := tmp_path / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid")
    with pytest.raises(wb.WorkbenchError, match=r"git-lfs pointer.*git lfs pull"):
        wb.emit(path)


def test_a_syntax_error_in_onnx_text(tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 17]>\ng (float x) => (float y) {\n  y = Neg(x\n}'
    (path := tmp_path / "m.onnxtxt").write_text(text)
    with pytest.raises(
        wb.WorkbenchError, match=r"(?s)not valid ONNX text.*Expected.*txt:4"
    ) as caught:
        wb.emit(path)
    assert "b'" not in str(caught.value)
    assert wb.emit(text.replace("(x\n", "(x)\n")).compile()(T(1.0)) == -1


def nested_mlir(depth):
    opening = f"torch.prim.If %c -> ({V}) {{\n"
    closing = f"}} else {{ torch.prim.If.yield %x : {V} }}\n"
    body = "".join(f"%v{n} = {opening}" for n in range(depth)) + f"torch.prim.If.yield %x : {V}\n"
    ends = (f"{closing}torch.prim.If.yield %v{n} : {V}\n" for n in reversed(range(1, depth)))
    head = f"func.func @f(%c: !torch.bool, %x: {V}) -> {V} {{\n"
    return f"{head}{body}{''.join(ends)}{closing}return %v0 : {V} }}"


@pytest.mark.parametrize("depth", [25, 3000])
def test_mlir_that_nests_too_deep(depth):
    wb.emit(nested_mlir(24), target="torch")
    with pytest.raises(wb.WorkbenchError, match="nest more than 24 deep"):
        wb.emit(nested_mlir(depth), timeout=10)


def test_onnx_that_nests_too_deep():
    body = "y0 = Identity(x)"
    for n in range(25):
        other = f"else_branch = e () => (float z{n}) {{ z{n} = Identity(x) }}"
        body = f"y{n + 1} = If(c) <then_branch = t () => (float y{n}) {{ {body} }}, {other}>"
    with pytest.raises(wb.WorkbenchError, match="24 deep: flatten some") as caught:
        wb.emit(onnx_model(f"g (bool c, float x) => (float y25) {{ {body} }}"))
    assert not str(caught.value).rstrip().endswith(" in")


def test_more_than_2_gib_of_external_data(tmp_path):
    model = onnx_model("g (float[1] x) => (float[n] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[2**29 + 1], data_location=1)
    weight.external_data.add(key="location", value="w.bin")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(wb.WorkbenchError, match=r"2\.00 GiB of weights, and the limit is 2 GiB"):
        wb.emit(path)


@each_runner
def test_a_tensor_that_does_not_fit_in_memory(runner):
    function = wb.emit(lambda x: torch.zeros(10**6, 10**6) + x, T(1.0)).compile(runner)
    with pytest.raises(wb.WorkbenchError, match=r"out of memory.*(3,725\.3 GiB|1000000,1000000)"):
        function(T(1.0))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_while_another_thread_traces():
    is_tracing, is_done = threading.Event(), threading.Event()

    def waiting(x):
        is_tracing.set()
        is_done.wait()
        return -x

    thread = threading.Thread(target=wb.emit, args=(waiting, T(1.0)))
    thread.start()
    is_tracing.wait()
    try:
        assert in_a_fork(lambda: assert_matches_eager(torch.nn.ReLU(), T([1.0])), "", 60) is None
    finally:
        is_done.set()
        thread.join()


def test_several_ops_outside_a_function_are_not_cut_down_to_the_first():
    lines = f"%0 = torch.aten.neg %x : {V} -> {V}\n%1 = torch.aten.exp %0 : {V} -> {V}"
    with pytest.raises(wb.WorkbenchError, match="several ops outside any function"):
        wb.emit(lines)
