"""Each kind of source, as people really bring it."""

import codecs
import subprocess

import numpy as np
import onnx
import pytest
import torch
from helpers import NONZERO_MLIR, T, assert_same, compiled, each_target, tool_path

import workbench as wb

FLAGS, FOUND = T([False, True, True]), T([[1, 2]])
ONNX_TEXT = """\
<ir_version: 9, opset_import: ["" : 17]>
g (bool[n] x) => (int64[1,m] y) {
  y = NonZero(x)
}
"""
DOUBLE = """
func.func @double(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %two = torch.constant.int 2
  %0 = torch.aten.mul.Scalar %x, %two
    : !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}
"""


def stock_opt(text, *flags):
    return subprocess.check_output([tool_path("torch-mlir-opt"), *flags], input=text.encode())


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(40, 30)
        self.register_buffer("keep", torch.rand(30) < 0.5)

    def forward(self, x, rows):
        return {"picked": torch.where(self.keep, self.linear(x), 0)[rows]}


@pytest.mark.parametrize(
    "text",
    [
        f"module {{\n{NONZERO_MLIR}}}",
        f"// RUN: torch-mlir-opt %s | FileCheck %s\n// CHECK-LABEL: café\n{NONZERO_MLIR}// -----\n",
        "\ufeff" + NONZERO_MLIR.replace("\n", "\r\n"),
        f"```mlir\n{NONZERO_MLIR}```",
        NONZERO_MLIR.replace("\n", " "),
    ],
)
def test_pasted_mlir(text):
    assert wb.emit(text).mlir == wb.emit(NONZERO_MLIR).mlir


@pytest.mark.parametrize(
    "text",
    [
        NONZERO_MLIR + DOUBLE,
        f"{NONZERO_MLIR}\n// -----\n{DOUBLE}",
        f"module {{{NONZERO_MLIR}}}\nmodule {{{DOUBLE}}}",
    ],
)
def test_several_functions(text):
    program = wb.emit(text)
    stock_opt(program.mlir)
    assert_same(program.compile(function="find")(FLAGS), FOUND)
    assert_same(program.compile(function="double")(T([1.0, 2.0])), T([2.0, 4.0]))
    with pytest.raises(wb.WorkbenchError, match="find, double"):
        program.compile()


def test_parts_may_reuse_a_name_and_keep_their_line_numbers():
    assert wb.emit(f"{DOUBLE}// -----{DOUBLE}").mlir.count("@double") == 2
    with pytest.raises(wb.WorkbenchError, match=r":11: %0 = torch\.aten\.nope"):
        wb.emit(f"{DOUBLE}// -----{DOUBLE.replace('mul.Scalar', 'nope')}")


@each_target
def test_what_was_emitted_can_be_run_again(target):
    x, rows = torch.arange(6).reshape(3, 2), T([2, 0])
    emitted = wb.emit(lambda x, rows: x[rows] > 2, x, rows, target=target).mlir
    assert_same(compiled(emitted, target=target)(x, rows), x[rows] > 2)


def test_files(tmp_path):
    model = onnx.parser.parse_model(ONNX_TEXT)
    bytecode = stock_opt(NONZERO_MLIR, "--emit-bytecode")
    contents = {
        "a b é.MLIR": codecs.BOM_UTF8 + NONZERO_MLIR.replace("\n", "\r\n").encode(),
        "a.mlirbc": bytecode,
        "a.ONNX": model.SerializeToString(),
        "a.onnxtxt": codecs.BOM_UTF8 + f"# é\n{ONNX_TEXT}".replace("\n", "\r\n").encode(),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
        assert_same(compiled(str(tmp_path / name))(FLAGS), FOUND)


def test_an_onnx_value_of_unknown_rank_is_not_taken_for_a_scalar():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[6] x, int64[n] s) => (int64 y)'
        "{ shaped = Reshape(x, s)  y = Size(shaped) }"
    )
    with pytest.raises(wb.WorkbenchError, match="rank of 'shaped'"):
        wb.emit(model)


@pytest.mark.parametrize("target", ["torch", "linalg"])
def test_names_and_types_are_kept(target):
    loose = NONZERO_MLIR.replace("[1,?]", "[?,?]")
    wanted = {
        "torch": "(%arg0: !torch.vtensor<[?],i1>) -> !torch.vtensor<[?,?],si64>",
        "linalg": "(%arg0: tensor<?xi1>) -> tensor<?x?xi64>",
    }
    program = wb.emit(loose, target=target)
    assert f"@find{wanted[target]}" in program.mlir
    assert_same(program.compile()(FLAGS), FOUND)


def test_types_that_are_still_to_be_inferred():
    run = compiled("""
    func.func @f(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor {
      %0 = torch.aten.relu %x : !torch.vtensor<[3],f32> -> !torch.vtensor
      %1 = torch.aten.nonzero %0 : !torch.vtensor -> !torch.vtensor
      return %1 : !torch.vtensor
    }""")
    assert_same(run(T([-1.0, 2, 3])), T([[1], [2]]))


@each_target
def test_output_is_deterministic_and_stock_tools_parse_it(target):
    net, inputs = Net(), (torch.randn(3, 40), T([2, 0]))
    program = wb.emit(net, *inputs, target=target)
    assert list(program.stages) == ["imported", "decomposed", "torch", target]
    assert dict(program.stages) == dict(wb.emit(net, *inputs, target=target).stages)
    stock_opt(program.mlir)
    torch.testing.assert_close(program.compile()(*inputs), net(*inputs)["picked"])
    weights = net.linear.weight.detach().numpy().tobytes().hex().upper()[:8]
    assert weights in program.mlir and weights not in repr(program)


def test_exported_program_keeps_its_constraints():
    net, x, rows = Net(), torch.randn(4, 40), T([2, 0])
    shapes = ({0: torch.export.Dim("batch", min=3, max=9)}, None)
    run = compiled(torch.export.export(net, (x, rows), dynamic_shapes=shapes))
    torch.testing.assert_close(run(x[:3], rows), net(x[:3], rows)["picked"])
    with pytest.raises(wb.WorkbenchError, match="<= 9"):
        run(torch.randn(10, 40), rows)


def test_other_arguments_are_fixed_and_lists_are_flattened():
    def free(xs, scale, nothing):  # also the name of a function that compiled code calls
        return (xs[0] + xs[1]) * scale

    xs = [T([1, 2]), np.array([3, 4])]
    program = wb.emit(free, xs, 3, None)
    assert "@free(" in program.mlir
    assert_same(program.compile()(xs), T([12, 18]))


def test_writes_in_place():
    def function(x):
        x += 1
        y = torch.zeros(4)
        y[1:3] = x
        return y

    x = T([1.0, 2.0])
    assert_same(compiled(function, x)(x), (T([0.0, 2, 3, 0]), T([2.0, 3])))
    assert x.tolist() == [1, 2]


def test_a_module_that_changes_its_state_is_refused():
    norm = torch.nn.BatchNorm1d(2)
    with pytest.raises(wb.WorkbenchError, match="eval"):
        wb.emit(norm, torch.randn(3, 2))
    assert norm.num_batches_tracked == 0


def test_a_module_that_replaces_its_state_is_refused_and_left_as_it_was():
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total = self.total + x
            return self.total

    module = Total()
    with pytest.raises(wb.WorkbenchError, match=r"Total\.total is read and then replaced"):
        wb.emit(lambda x: module(x), torch.ones(2))
    assert module.total.tolist() == [0, 0]


def test_an_argument_that_holds_tensors_is_never_a_constant_and_never_changed():
    class Cache:
        def __init__(self):
            self.rows = []

    def step(x, cache):
        cache.rows.append(x)
        return torch.cat(cache.rows)

    wb.emit(step, T([1.0]), cache := Cache())
    assert not cache.rows
    cache.rows.append(T([2.0]))
    with pytest.raises(wb.WorkbenchError, match="cache is a Cache, whose tensors"):
        wb.emit(step, T([1.0]), cache)
