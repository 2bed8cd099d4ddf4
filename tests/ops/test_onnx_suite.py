"""ONNX's own node tests that hold NonZero, Loop, If or Scan."""

import re

import numpy as np
import pytest
from helpers import compiled

import workbench as wb
from workbench import tensors
from workbench.checking.cases.samples import onnx_data, onnx_node_tests

COUNT = 76
# What is refused, and the words with which it must be.
REFUSED = {
    r"if_(seq|opt)|loop1[36]_seq.*|sequence_map.*": "sequences and optionals are not supported",
    r"scan_sum": "batch axis before opset 9",
    r"pack_.*": r"onnx.Cast .* -> \(uint32.*no lowering",
}


@pytest.fixture(scope="session")
def tests():
    """Not when the tests are collected, since making them takes half a minute."""
    return onnx_node_tests("NonZero", "Loop", "If", "Scan")


def test_none_is_left_out(tests):
    assert len(tests) == COUNT


@pytest.mark.parametrize("number", range(COUNT))
def test_node(number, tests, request):
    test, (inputs, outputs) = tests[number], onnx_data(tests[number])
    print(name := test.name.removeprefix("test_"))
    cause = next((cause for names, cause in REFUSED.items() if re.fullmatch(names, name)), None)
    if cause:
        request.applymarker(pytest.mark.xfail(reason=f"{name}: {cause}", raises=wb.WorkbenchError))
    try:
        run = compiled(test.model)
    except wb.WorkbenchError as error:
        assert cause and re.search(cause, str(error)), error
        raise
    for actual, expected in zip(tensors.leaves(run(*inputs)), outputs, strict=True):
        actual = tensors.to_numpy(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), test.rtol, test.atol
        )
