"""ONNX's own node tests of the default domain, on everyday types, each against its own results."""

import argparse
import contextlib
import fnmatch
import json
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

import workbench as wb
from workbench.checking import check
from workbench.checking.cases.onnx_models import settings
from workbench.checking.cases.samples import onnx_data, onnx_node_tests, with_constants
from workbench.core.executable import UNCHECKED
from workbench.errors import Crash
from workbench.support import tensors
from workbench.support.common.onnx_graph import onnx_nodes
from workbench.support.process import pool

VERDICTS = ["wrong", "crashed", "unsupported", "correct"]
LEFT_OUT = re.compile(r"Random|Bernoulli|Multinomial|String|Regex|ImageDecoder")
EVERYDAY = re.compile(r"B?FLOAT(16)?|DOUBLE|BOOL|U?INT(8|16|32|64)")


def element_type(declared: onnx.TypeProto) -> int:
    inner = getattr(declared, declared.WhichOneof("value")).elem_type
    return inner if isinstance(inner, int) else element_type(inner)


def is_everyday(test: Any) -> bool:
    graph = test.model.graph
    dtypes = (element_type(value.type) for value in [*graph.input, *graph.output])
    return (
        not re.search(r"_expanded|training_dropout", test.name)
        and not any(node.domain or LEFT_OUT.match(node.op_type) for node in onnx_nodes(graph))
        and all(EVERYDAY.fullmatch(TensorProto.DataType.Name(dtype)) for dtype in dtypes)
    )


def with_dynamic_sizes(model: onnx.ModelProto, inputs: list) -> tuple[onnx.ModelProto, list]:
    """Each size over 1 becomes a `?`. Axes, pads, shapes and the like become constants."""
    model, *inputs = with_constants(model, inputs, fixed := settings(model))
    for value in (v for v in [*model.graph.input, *model.graph.output] if v.name not in fixed):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value > 1:
                dimension.Clear()
    return model, inputs


def assert_correct(actual: Any, expected: Any, test: Any) -> None:
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected) and len(actual or ()) == len(expected or ())
        for pair in zip(actual or (), expected or (), strict=True):
            assert_correct(*pair, test)
        return
    actual, expected = tensors.to_numpy(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), actual.shape
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:  # ONNX's own runner gives bfloat16 two units in the last place
        rtol = max(test.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, test.atol)


def verdict_on(options: argparse.Namespace, number: int) -> tuple[str, str]:
    test = onnx_node_tests()[number]
    inputs, outputs = onnx_data(test)
    model, inputs = (
        with_dynamic_sizes(test.model, inputs) if options.dynamic else (test.model, inputs)
    )
    try:
        program = wb.emit(model, target=options.target, decompose=not options.no_decompose)
        returned = program.compile(options.runner)(*inputs)
    except wb.WorkbenchError as error:
        verdict = "crashed" if isinstance(error, Crash) else "unsupported"
        return "wrong" if UNCHECKED in str(error) else verdict, str(error)
    try:
        assert_correct([returned] if len(outputs) == 1 else list(returned), outputs, test)
    except AssertionError as error:
        return "wrong", str(error)
    return "correct", ", ".join(program.borrowed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of ops, or of tests' names")
    parser.add_argument("--target", default="linalg")
    parser.add_argument("--runner", default="jit")
    parser.add_argument("--dynamic", action="store_true", help="`?` sizes, constant settings")
    parser.add_argument("--jobs", type=int, default=check.default_jobs())
    parser.add_argument("--no-decompose", action="store_true")
    parser.add_argument("--json", type=Path, help="a file for each verdict and its reason")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    names = {}
    for number, test in enumerate(onnx_node_tests()):
        labels = [test.name.removeprefix("test_"), *(n.op_type for n in test.model.graph.node)]
        if is_everyday(test) and any(fnmatch.filter(labels, p) for p in options.patterns):
            names[number] = labels[0]
    check.warm_up()
    with contextlib.closing(pool.Pool(options, options.jobs)) as forks:
        results = forks.map(verdict_on, [(number,) for number in names], "tests", 600)
    found = {
        name: result if isinstance(result, tuple) else ("crashed", str(result))
        for name, result in zip(names.values(), results, strict=True)
    }
    if options.json:
        options.json.write_text(json.dumps(found, indent=1))
    print(f"{dict(Counter(verdict for verdict, _ in found.values()))} of {len(found)}")
    for verdict in VERDICTS[:-1]:
        print(f"  {verdict}: {' '.join(name for name, (v, _) in found.items() if v == verdict)}")


if __name__ == "__main__":
    main()
