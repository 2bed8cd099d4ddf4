"""ONNX nodes that upstream gets wrong or stops on, each with its correct value written out."""

import pytest
import torch
from helpers import T, assert_same, compiled, onnx_model

import workbench as wb
from workbench.ops.onnx.common import case, unsigned

ROW, ONES = T([[[1.0, 2, 3, 4]]]), torch.ones(1, 1, 1)


def byte(values):
    return T(values, dtype=torch.uint8)


# A model and its inputs, and its results.
RIGHT = {
    "dequantising by slices": (
        case(
            "y = DequantizeLinear<axis = 0>(x, scale, zero)",
            x=byte([[3, 200], [5, 250]]),
            scale=T([1.0, 2]),
            zero=byte([1, 196]),
        ),
        T([[2.0, 199], [-382, 108]]),
    ),
    "a shift by the width": (
        case('y = BitShift<direction = "LEFT">(x, by)', x=byte([1, 1]), by=byte([8, 33])),
        byte([0, 0]),
    ),
    "quantising zeros": (
        case("y, scale, zero = DynamicQuantizeLinear(x)", x=torch.zeros(2)),
        (byte([0, 0]), T(1.0), byte(0)),
    ),
    "a tie in a grid": (
        case(
            'y = GridSample<mode = "nearest">(x, at)',
            x=ROW[None, ..., :2],
            at=torch.zeros(1, 1, 1, 2),
        ),
        ONES[None],
    ),
    "a mask": (case("y = Compress(x, m)", x=T([1, 2, 3]), m=T([False, True, True])), T([2, 3])),
    "a cast to uint32": (case("y = Cast<to = 12>(x)", x=T([-1, 7])), unsigned(2**32 - 1, 7)),
    "a large quotient": (
        case("y = Div(a, b)", a=unsigned(2**64 - 1, bits=64), b=unsigned(3, bits=64)),
        unsigned((2**64 - 1) // 3, bits=64),
    ),
    "computed axes": (
        case("y = ReduceMax<keepdims = 0>(x, axes)", x=T([[1.0, 5], [7, 2]]), axes=T([-1])),
        T([5.0, 7]),
    ),
    "computed steps": (
        case('y = Slice(x, a, b, "", step)', x=ROW[0, 0], a=[-1], b=[-9], step=T([-2])),
        T([4.0, 2]),
    ),
    "backwards along an axis that counts from the end": (
        case("y = Slice(x, a, b, axes, step)", x=ROW, a=[-1], b=[-9], axes=[-1], step=T([-1])),
        ROW.flip(2),
    ),
    "a reflection after a cut": (
        case('y = Pad<mode = "reflect">(x, pads)', x=ROW[0, 0], pads=T([-1, 2])),
        T([2.0, 3, 4, 3, 2]),
    ),
    "the index of a maximum in the second channel": (
        case("y, i = MaxPool<kernel_shape = [2]>(x)", x=ROW.reshape(1, 2, 2)),
        (T([[[2.0], [4]]]), T([[[1], [3]]])),
    ),
    "a recurrence backwards": (
        case(
            'y = RNN<direction = "reverse", hidden_size = 1, activations = ["Relu"]>(x, w, w)',
            x=ROW.reshape(4, 1, 1),
            w=ONES,
        ),
        T([10.0, 9, 7, 4]).reshape(4, 1, 1, 1),
    ),
    "a spectrum": (
        case("y = DFT<onesided = 1>(x)", 20, x=ROW.reshape(1, 4, 1)),
        T([[[10.0, 0], [-2, 2], [-2, 0]]]),
    ),
    "a real signal of rank 2, as PyTorch exports it": (
        case('y = STFT(x, step, "", length)', 17, x=ROW[0], step=2, length=2),
        T([[[[3.0, 0], [-1, 0]], [[7, 0], [-1, 0]]]]),
    ),
    "computed pads that cut into the filling": (
        case("y = Pad(x, pads)", x=ROW[0], pads=T([0, -5, 1, 3])),
        torch.zeros(2, 2),
    ),
    "Upsample of opset 9": (
        case('y = Upsample<mode = "linear">(x, s)', 9, x=T([[0.0, 4]]), s=[1.0, 2.0]),
        T([[0.0, 2, 4, 4]]),
    ),
    "Resize of opset 10": (
        case("y = Resize(x, s)", 10, x=torch.arange(8.0).reshape(2, 4), s=[1.5, 0.6]),
        T([[0.0, 2], [0, 2], [4, 6]]),
    ),
    "a scale that is exact only in float32": (
        case('y = Resize<nearest_mode = "floor">(x, "", s)', 17, x=torch.ones(10), s=[0.9]),
        torch.ones(9),
    ),
    "a last window that would start in the padding": (
        case(
            "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
            17,
            x=ROW[..., :3],
        ),
        T([[[1.0, 3]]]),
    ),
    "axes that turn out to be none": (
        case("y = ReduceSum<keepdims = 0>(x, axes)", x=ROW, axes=T([], dtype=torch.int64)),
        T(10.0),
    ),
    "a cast of a constant like itself": (
        case("y = CastLike(k, k)", x=ONES, k=3.0),
        T(3.0),
    ),
    "PRelu of opset 6": (
        case("y = PRelu(x, slope)", 6, x=-torch.ones(1, 2, 2), slope=T([1.0, 2])),
        -T([[[1.0, 1], [2, 2]]]),
    ),
    "Hardmax of opset 11": (
        case("y = Hardmax(x)", 11, x=T([[[1.0, 2], [4, 3]]])),
        T([[[0.0, 0], [1, 0]]]),
    ),
}


@pytest.mark.parametrize("runner", ["jit", pytest.param("iree", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RIGHT)
def test_the_correct_value(name, runner):
    (model, *inputs), expected = RIGHT[name]
    assert_same(compiled(model, runner=runner)(*inputs), expected)


@pytest.mark.parametrize("op", ["Add", "MatMul"])
def test_a_size_that_turns_out_to_be_1_broadcasts(op):
    run = compiled(
        onnx_model(f"g (float[m, 1, 1] a, float[n, 1, 1] b) => (y) {{ y = {op}(a, b) }}")
    )
    a, b = T([1.0, 2, 3]).reshape(3, 1, 1), ONES * 2
    assert_same([run(a, b), run(b, a)], [a + b if op == "Add" else a * b] * 2)


def test_pads_that_are_computed_in_part_keep_the_other_sizes():
    model = onnx_model("""g (float[2, n] x, int64[1] k) => (y) <int64[1] zero = {0}> {
      pads = Concat<axis = 0>(zero, k, zero, zero)
      y = Pad(x, pads)
    }""")
    run, x = compiled(model), T([[1.0, 2], [3, 4]])
    assert run.signature.results[0].shape == (2, None)
    assert_same([run(x, T([1])), run(x, T([-1]))], [T([[0.0, 1, 2], [0, 3, 4]]), x[:, 1:]])


def test_a_repeated_node_is_made_once_unless_it_is_random():
    def count(op):
        model = onnx_model(f"g (float[4] x) => (y) {{ a = {op}(x) b = {op}(x) y = Add(a, b) }}")
        return wb.emit(model, target="torch").stages["imported"].count(f"onnx.{op}")

    assert (count("Exp"), count("RandomUniformLike")) == (1, 2)


def test_an_op_of_the_newest_opset_can_be_checked():
    wb.check("onnx.Log1p", targets=["linalg"], budget=2).assert_ok()


def test_a_squeeze_takes_the_rank_that_the_model_declares():
    run = compiled(onnx_model("g (float[n, 3] x) => (float[3] y) { y = Squeeze(x) }"))
    assert_same(run(T([[1.0, 2, 3]])), T([1.0, 2, 3]))
    with pytest.raises(wb.WorkbenchError, match="declares that 1 size"):
        run(torch.ones(2, 3))


def test_a_dropout_that_turns_out_to_be_random_is_an_error():
    model, *inputs = case("y = Dropout(x, ratio, on)", x=ROW, ratio=T(0.5), on=T(True))
    with pytest.raises(wb.WorkbenchError, match="training mode"):
        compiled(model)(*inputs)


@pytest.mark.slow
def test_a_long_transform_has_no_square_matrix():
    x = wb.Draw().integers([1, 2**12, 2], -3, 3).float()
    program = wb.emit(case("y = DFT(x)", 20, x=x)[0])
    assert "4096x4096" not in program.mlir
    expected = torch.view_as_real(torch.fft.fft(torch.view_as_complex(x.double()))).float()
    torch.testing.assert_close(program.compile()(x), expected)


def test_an_old_dropout_with_a_mask_that_nothing_reads():
    assert_same(
        compiled(onnx_model("g (float[4] x) => (y) { y, m = Dropout(x) }", 7))(ROW[0, 0]), ROW[0, 0]
    )
