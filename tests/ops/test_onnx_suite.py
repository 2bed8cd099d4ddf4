"""ONNX's own node tests that hold NonZero, Loop, If or Scan, and some that upstream gets wrong."""

import numpy as np
import pytest
from helpers import compiled

from workbench.checking.cases.samples import onnx_data, onnx_node_tests
from workbench.support import tensors

COUNT = 76


@pytest.fixture(scope="session")
def tests():
    """Not when the tests are collected, since making them takes half a minute."""
    return onnx_node_tests("NonZero", "Loop", "If", "Scan")


def test_none_is_left_out(tests):
    assert len(tests) == COUNT


@pytest.mark.parametrize("number", range(COUNT))
def test_node(number, tests):
    assert_passes(tests[number])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("LSTM", "peepholes"),
        ("QLinearMatMul", "3D_uint8_float32"),
        ("SpaceToDepth", "crd"),
        ("SoftmaxCrossEntropyLoss", "sce_mean_weight_ii_3d"),
        ("LpNormalization", ""),
        ("LRN", ""),
        ("ScatterElements", ""),
        ("HammingWindow", ""),
        ("AveragePool", "ceil_last_window"),
    ],
)
def test_a_node_on_which_upstream_gives_other_values(op, words):
    found = [t for t in onnx_node_tests(op) if words in t.name and "expanded" not in t.name]
    assert found
    for test in found:
        assert_passes(test)


def assert_passes(test):
    inputs, outputs = onnx_data(test)
    print(test.name)
    returned = compiled(test.model)(*inputs)
    results, structure = tensors.flatten([returned] if len(outputs) == 1 else list(returned))
    assert structure == tensors.flatten(outputs)[1]
    for actual, expected in zip(results, tensors.leaves(outputs), strict=True):
        actual = tensors.to_numpy(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), test.rtol, test.atol
        )
