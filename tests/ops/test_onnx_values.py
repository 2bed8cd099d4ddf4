"""ONNX models on which upstream gives a wrong value or none, each with its correct value."""

import math

import onnxruntime
import pytest
import torch
from helpers import T, compiled, onnx_model

import workbench as wb
from workbench.ops.onnx.common import case, unsigned
from workbench.support import tensors
from workbench.support.sources.load import parse_onnx

NAN = math.nan
SQUARE = torch.arange(16.0).reshape(1, 1, 4, 4)
ROW = T([[[1.0, 2, 3, 4]]])
ONE, ZERO = T([1.0]), T([0.0])


def dynamic(node, opset=19, /, **operands):
    """As `case`, with a dynamic dimension for each size over 1."""
    text, *inputs = case(node, opset, **operands)
    model = parse_onnx(text)
    for value in model.graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value > 1:
                dimension.Clear()
    return model, *inputs


def int8(values):
    return T(values, dtype=torch.int8)


def byte(values):
    return T(values, dtype=torch.uint8)


def same_pool(size, step):
    return f'y = MaxPool<kernel_shape = {size}, strides = {step}, auto_pad = "SAME_UPPER">(x)'


DEQUANTIZED_CONV = """g (int8[1, 1, 1, 1] x, int8[1, 1, 1, 1] w) => (y)
<float s = {1}, int8 z = {0}, float[1] bias = {0.4}> {
  a = DequantizeLinear(x, s, z)
  b = DequantizeLinear(w, s, z)
  y = Conv(a, b, bias)
}"""
DEQUANTIZED_RELU = """g (int8[3] x) => (y) <float s = {-0.5}, int8 z = {0}> {
  a = DequantizeLinear(x, s, z)
  y = Relu(a)
}"""
TWO_TOPKS = """g (uint32[3] u, float[3] x) => (a, b, i) <int64[1] k = {2}> {
  a, j = TopK(u, k)
  b, i = TopK(x, k)
}"""
EXPANDING = "g (float[n] x) => (y) <int64[1] shape = {3}> { y = Expand(x, shape) }"
SQUEEZING = "g (float[1, 3, 1] x) => (y) <int64[0] axes = {}> { y = Squeeze(x, axes) }"
BY_BATCH = "g (float[b, n] x, int64[b, d] i) => (float[b] y) { y = GatherND<batch_dims = 1>(x, i) }"
GRAMS = """mode = "TF", pool_int64s = [1, 2], ngram_counts = [0], ngram_indexes = [0, 1],
min_gram_length = 1, max_gram_length = 1, max_skip_count = 0"""
INSTANCE = "y = InstanceNormalization<epsilon = 0.0>(x, scale, bias)"

# A model and its inputs, and its results.
CORRECT = {
    "InstanceNormalization of an image": (
        dynamic(INSTANCE, x=ROW.reshape(1, 1, 2, 2), scale=ONE, bias=ZERO),
        T([[[[-3.0, -1], [1, 3]]]]) / math.sqrt(5),
    ),
    "InstanceNormalization of a row": (
        dynamic(INSTANCE, x=T([[[0.0, 2]]]), scale=ONE, bias=ZERO),
        T([[[-1.0, 1]]]),
    ),
    "MaxPool with padding": (
        dynamic(same_pool([3, 3], [2, 2]), x=SQUARE),
        T([[[[10.0, 11], [14, 15]]]]),
    ),
    "MaxPool that needs no padding": (
        dynamic(same_pool([2, 2], [2, 2]), x=SQUARE),
        T([[[[5.0, 7], [13, 15]]]]),
    ),
    "MaxPool of int8": (case(same_pool([2], [1]), x=int8([[[-5, -6]]])), int8([[[-5, -6]]])),
    "ArgMax from the end": (
        dynamic("y = ArgMax<select_last_index = 1>(x)", x=T([9.0, 5, 7])),
        T([0]),
    ),
    "DequantizeLinear before a bias": (
        (onnx_model(DEQUANTIZED_CONV), int8([[[[2]]]]), int8([[[[3]]]])),
        T([[[[6.4]]]]),
    ),
    "DequantizeLinear by a negative scale": (
        (onnx_model(DEQUANTIZED_RELU), int8([-5, 0, 5])),
        T([2.5, 0, 0]),
    ),
    "TopK of uint16": (
        case("y, i = TopK(x, k)", 24, x=unsigned(1, 40000, 5, bits=16), k=[1]),
        (unsigned(40000, bits=16), T([1])),
    ),
    "TopK of floats beside one of uint32": (
        (onnx_model(TWO_TOPKS), unsigned(1, 2**31, 5), T([7.0, 7, 7])),
        (unsigned(2**31, 5), T([7.0, 7]), T([0, 1])),
    ),
    "ScatterElements, a mean of int8": (
        case(
            'y = ScatterElements<reduction = "mean">(x, i, u)',
            29,
            x=int8([100]),
            i=T([0]),
            u=int8([100]),
        ),
        int8([100]),
    ),
    "ScatterND, a mean of int64": (
        case(
            'y = ScatterND<reduction = "mean">(x, i, u)',
            29,
            x=T([2**63 - 1, -2]),
            i=T([[0], [1]]),
            u=T([2**63 - 4, -1]),
        ),
        T([2**63 - 3, -2]),
    ),
    "Add of opset 6": (
        case("y = Add<broadcast = 1, axis = 1>(a, b)", 6, a=torch.zeros(2, 2, 1, 1), b=T([1.0, 2])),
        T([1.0, 2, 1, 2]).reshape(2, 2, 1, 1),
    ),
    "Gemm without its C": (
        case("y = Gemm<beta = 0.0>(a, b, c)", a=T([[2.0]]), b=T([[3.0]]), c=T([NAN])),
        T([[6.0]]),
    ),
    "LpNormalization of large numbers": (
        case("y = LpNormalization(x)", x=T([3e20, 4e20])),
        T([0.6, 0.8]),
    ),
    "ReduceL2 of int64": (case("y = ReduceL2(x)", x=T([2**25 + 1])), T([2**25 + 1])),
    "ReduceMax of uint32": (case("y = ReduceMax(x)", x=unsigned(5, 2**31)), unsigned(2**31)),
    "ReduceLogSum over one element": (
        case("y = ReduceLogSum(x, a)", x=T([[math.e], [1]]), a=[1]),
        T([[1.0], [0]]),
    ),
    "ReduceMean of int32": (case("y = ReduceMean(x)", x=T([-3, -4]).int()), T([-3]).int()),
    "TfIdfVectorizer": (dynamic(f"y = TfIdfVectorizer<{GRAMS}>(x)", x=T([1, 1, 2])), T([2.0, 1])),
    "Slice by the largest step": (
        dynamic(
            "y = Slice(x, a, b, axes, step)",
            x=ROW[0, 0],
            a=[1],
            b=[2**63 - 1],
            axes=[0],
            step=[2**63 - 1],
        ),
        T([2.0]),
    ),
    "Slice with steps and no axes": (
        case('y = Slice(x, a, b, "", step)', x=ROW[0, 0], a=[0], b=[4], step=[2]),
        T([1.0, 3]),
    ),
    "Squeeze with no axes in its list": (
        (onnx_model(SQUEEZING), T([[[1.0], [2], [3]]])),
        T([1.0, 2, 3]),
    ),
    "Range that is empty": (
        case("y = Range(a, b, step)", a=T(5), b=T(0), step=T(1)),
        torch.arange(0),
    ),
    "Expand of a size that turns out to be 1": ((onnx_model(EXPANDING), T([7.0])), T([7.0, 7, 7])),
    "Pad of opset 10": (
        case("y = Pad<pads = [1, 0], value = 2.0>(x)", 10, x=ONE.half()),
        T([2.0, 1]).half(),
    ),
    "ConvTranspose with a kernel below its stride": (
        case(
            'y = ConvTranspose<strides = [2], auto_pad = "SAME_UPPER">(x, w)',
            x=ROW[..., :2],
            w=T([[[3.0]]]),
        ),
        T([[[3.0, 0, 6]]]),
    ),
    "Einsum without an arrow": (case('y = Einsum<equation = "ba">(x)', x=ROW[0]), ROW[0].T),
    "CenterCropPad": (
        dynamic("y = CenterCropPad(x, shape)", x=SQUARE[0, 0, :2], shape=[3, 1]),
        T([[1.0], [5], [0]]),
    ),
    "GatherND by batch": ((onnx_model(BY_BATCH), SQUARE[0, 0, :2], T([[1], [-1]])), T([1.0, 7])),
    "QLinearConv with uneven pads and a bias": (
        case(
            "y = QLinearConv<pads = [0, 1, 0, 0]>(x, s, z, w, s, z, s, z, bias)",
            x=byte([[[[3, 201]]]]),
            s=T(1.0),
            z=byte(1),
            w=byte([[[[3, 2]]]]),
            bias=T([10]).int(),
        ),
        byte([[[[13, 215]]]]),
    ),
    "RoiAlign by the largest weighted tap": (
        case(
            'y = RoiAlign<mode = "max", sampling_ratio = 1>(x, rois, n)',
            x=SQUARE,
            rois=T([[1.0, 1, 3, 3]]),
            n=T([0]),
        ),
        T([[[[2.5]]]]),
    ),
    "DeformConv": (
        case(
            "y = DeformConv(x, w, at)",
            x=SQUARE[..., :1, :2],
            w=T([[[[2.0]]]]),
            at=T([[[[0.0, 0]], [[0.5, 0.25]]]]),
        ),
        T([[[[1.0, 1.5]]]]),
    ),
    "Attention with dynamic heads": (
        dynamic(
            "y = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v)",
            23,
            q=torch.zeros(1, 1, 4),
            k=torch.ones(1, 2, 2),
            v=ROW.reshape(1, 2, 2),
        ),
        T([[[2.0, 3, 2, 3]]]),
    ),
    "PRelu along the last axis": (
        dynamic("y = PRelu(x, s)", x=-torch.ones(1, 2, 2), s=T([2.0, 3])),
        -T([[[2.0, 3], [2, 3]]]),
    ),
    "Det that needs a pivot": (case("y = Det(x)", x=T([[0.0, 1], [2, 3]])), T(-2.0)),
}


@pytest.mark.parametrize("runner", ["jit", pytest.param("iree", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CORRECT)
def test_the_correct_value(name, runner):
    (model, *inputs), expected = CORRECT[name]
    actual = compiled(model, runner=runner)(*inputs)
    for got, wanted in zip(tensors.leaves(actual), tensors.leaves(expected), strict=True):
        assert tensors.type_of(got) == tensors.type_of(wanted)
        if wanted.is_floating_point():
            torch.testing.assert_close(got, wanted, rtol=1e-6, atol=0)
        else:
            assert got.tolist() == wanted.tolist()


def test_a_reduction_is_checked_on_integers_and_large_values():
    for x in (T([3, 4]), T([3e5, 4e5])):
        wb.decomposition("onnx.ReduceSum", cases=[case("y = ReduceSum(x)", x=x)])(
            lambda x: x.sum(keepdim=True, dim=0) * 2
        )
        report = wb.check(
            "onnx.ReduceSum", cases=1, budget=0, targets=["linalg"], dynamic=False, jobs=0
        )
        assert report.failures and not report.left_out


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["jit", "iree"])
def test_boxes_are_suppressed_across_batches(runner):
    """Boxes in a row each overlap the next, and scores tie."""
    limits = {"most": T([1]), "iou": T([0.25]), "least": T([0.0])}
    node = "y = NonMaxSuppression(boxes, scores, most, iou, least)"
    model, *_ = dynamic(node, boxes=torch.ones(2, 2, 4), scores=torch.ones(2, 2, 2), **limits)
    run = compiled(model, runner=runner)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    for n, most in [(1, 5), (64, 0), (65, 99), (300, 70), (700, 2**63 - 1)]:
        in_a_row = torch.arange(n)[:, None] * T([0, 1, 0, 1]) + T([0.0, 0, 2, 2])
        boxes = torch.stack([in_a_row, torch.randint(40, [n, 4]).float()])
        scores = torch.randint(-1, 9, [2, 3, n]).float()
        scores[:, 0] = 1
        given = limits | {"boxes": boxes, "scores": scores, "most": T([most])}
        (expected,) = reference.run(None, {name: x.numpy() for name, x in given.items()})
        assert run(boxes, scores, *map(given.get, limits)).tolist() == expected.tolist()
