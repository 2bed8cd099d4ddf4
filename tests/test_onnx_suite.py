"""ONNX's own node tests that hold NonZero, Loop, If or Scan."""

import re

import numpy as np
import pytest
from helpers import compiled

import workbench as wb
from workbench import tensors
from workbench.checking.samples import onnx_node_tests

TESTS = onnx_node_tests("NonZero", "Loop", "If", "Scan")
# What is refused, and the words with which it must be.
REFUSED = {
    r"if_(seq|opt)|loop1[36]_seq.*|sequence_map.*": "sequences and optionals are not supported",
    r"scan_sum": "batch axis before opset 9",
    r"pack_.*": r"onnx.Cast .* -> \(uint32.*no lowering",
}
# These two families have many members that differ little. `make test-slow` runs them all.
SLOW = (
    r"linear_attention_(?!gated_delta_gqa|state_trajectory_delta|fp16).*|logcumsumexp_axis_[^1].*"
)


def marked(test):
    name = test.name.removeprefix("test_")
    cause = next((cause for names, cause in REFUSED.items() if re.fullmatch(names, name)), None)
    marks = [pytest.mark.xfail(reason=cause, raises=wb.WorkbenchError)] if cause else []
    marks += [pytest.mark.slow] if re.fullmatch(SLOW, name) else []
    return pytest.param(test, cause, marks=marks, id=name)


def test_none_is_left_out():
    assert len(TESTS) == 76


@pytest.mark.parametrize(("test", "cause"), list(map(marked, TESTS)))
def test_node(test, cause):
    try:
        run = compiled(test.model)
    except wb.WorkbenchError as error:
        assert cause and re.search(cause, str(error)), error
        raise
    for actual, expected in zip(tensors.leaves(run(*test.inputs)), test.outputs, strict=True):
        actual = tensors.to_numpy(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), test.rtol, test.atol
        )
