"""The scatter, sort, unique and scans notebooks, on all of PyTorch's and ONNX's own samples."""

import numpy as np
import pytest
import torch
from helpers import RUNNERS, compiled

import workbench as wb
from workbench.checking.cases.samples import onnx_data, onnx_node_tests
from workbench.support import tensors
from workbench.support.torch_private.eager import op_infos

pytestmark = pytest.mark.slow

OF_A_STATIC_SIZE = [
    "index_put",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "index_add",
    "index_reduce",
    "put",
    "masked_scatter",
    "sort",
    "argsort",
    "topk",
    "median",
    "nanmedian",
    "mode",
    "histc",
    "isin",
    "searchsorted",
    "bucketize",
    "cumsum",
    "cumprod",
    "cummax",
    "cummin",
    "logcumsumexp",
]
SIZED_BY_DATA = ["unique", "unique_consecutive", "bincount", "repeat_interleave"]
ONNX_OPS = [
    "ScatterND",
    "ScatterElements",
    "TopK",
    "Unique",
    "Compress",
    "CumSum",
    "CumProd",
    "OneHot",
    "Hardmax",
]
MOST_SAMPLES = 12  # `python scripts/everyday_ops.py --samples 0` takes them all


def samples_of(name):
    torch.manual_seed(0)
    for info in (info for info in op_infos() if info.name == name):
        dtype = torch.float32 if torch.float32 in info.supported_dtypes("cpu") else torch.int64
        yield from ((info, sample) for sample in info.sample_inputs("cpu", dtype))


@pytest.mark.parametrize("name", OF_A_STATIC_SIZE + SIZED_BY_DATA)
def test_pytorchs_samples(name):
    samples = list(samples_of(name))
    configs = [{"targets": ["linalg"], "dynamic": dynamic} for dynamic in (False, True)]
    configs += [{"targets": ["tosa", "stablehlo"]}] * (name in OF_A_STATIC_SIZE)
    for number, (info, sample) in enumerate(samples[:: len(samples) // MOST_SAMPLES + 1]):
        given = sample.input, sample.args, sample.kwargs

        def function(*inputs, info=info, given=given):
            first, args, kwargs = tensors.map_tensors(given, lambda place, _: inputs[place])
            return info.op(first, *args, **kwargs)

        runner, config = RUNNERS[number % 2], configs[number % len(configs)]
        wb.check(function, *tensors.tensors_in(given), runner=runner, **config).assert_ok()


@pytest.mark.parametrize("op", ONNX_OPS)
def test_onnxs_node_tests(op):
    tests = [test for test in onnx_node_tests(op) if len(test.model.graph.node) == 1]
    # Strings are no dtype of the workbench's.
    tests = [t for t in tests if onnx_data(t)[0][0].dtype.name != "object"]
    assert tests
    for test in tests:
        inputs, outputs = onnx_data(test)
        for actual, expected in zip(
            tensors.leaves(compiled(test.model)(*inputs)), outputs, strict=True
        ):
            np.testing.assert_allclose(
                tensors.to_numpy(actual),
                expected,
                test.rtol,
                test.atol,
                err_msg=test.name,
                strict=True,
            )
