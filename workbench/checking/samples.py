"""Where an op's first cases come from: its notebook, PyTorch's OpInfo, and ONNX's node tests."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from workbench import registry, tensors
from workbench.checking.draw import Draw
from workbench.checking.references import Intercept

LARGEST = 4096  # elements of a tensor in a case that nobody chose
_MOST_SAMPLES = 150
# From the start of an op's name to that of the OpInfos which reach it, where the two differ.
_OTHER_NAMES = {
    "index": "getitem",
    "to_copy": "to",
    "convolution": "conv2d",
    "upsample": "interpolate",
}


def declared(cases: Any, count: int, seed: int) -> list:
    """`cases` is a function of a Draw, a list of examples, or a Hypothesis strategy."""
    if callable(cases):
        cases = cases(Draw(seed))
    if not registry.is_strategy(cases):
        return list(itertools.islice(cases or (), count))
    import hypothesis

    found: list = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def collect(case: Any) -> None:
        found.append(case)

    collect()
    return found[:count]


def opinfo(op: Any) -> list[tuple]:
    """The calls of `op` that the samples make, and the error samples, of each OpInfo of its name.

    Importing OpInfo takes seconds and changes torch's global state, so call this in a child.
    """
    from torch.testing._internal.common_methods_invocations import op_db

    name = op.overloadpacket.__name__.strip("_")
    wanted = {name, name.removeprefix("native_").removesuffix("_with_indices")}
    wanted |= {_OTHER_NAMES.get(start, name) for start in (name, name.partition("_")[0])}
    calls: list[tuple] = []

    def record(called: Any, args: tuple, kwargs: dict) -> Any:
        if called is op:
            calls.append(tensors.map_leaves(_copy, registry.in_schema_order(op, args, kwargs)))
        return called(*args, **kwargs)

    def names(info: Any) -> set[str]:
        spellings = [info.name, info.aten_name, *(alias.name for alias in info.aliases)]
        return {str(spelling).rpartition(".")[2].strip("_") for spelling in spellings}

    # In inference mode an op that torch would split up arrives whole, and outside it its parts do.
    for whole in (True, False):
        for info in [] if calls else [info for info in op_db if wanted & names(info)]:
            for sample in _samples(info):
                with contextlib.suppress(Exception), torch.inference_mode(whole), Intercept(record):
                    info.op(sample.input, *sample.args, **sample.kwargs)
    return calls[:: len(calls) // _MOST_SAMPLES + 1]


def _samples(info: Any) -> Iterator[Any]:
    supported = info.supported_dtypes("cpu")
    for dtype in [dtype for dtype in Draw.dtypes if dtype in supported][:2]:
        yield from itertools.islice(info.sample_inputs("cpu", dtype), 2 * _MOST_SAMPLES)
    if info.error_inputs_func:
        yield from (error.sample_input for error in info.error_inputs("cpu"))


def _copy(value: Any) -> Any:
    """Raises for what no case may hold, so that the call is not recorded."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.numel() > LARGEST or value.dtype not in Draw.dtypes:
        raise ValueError
    with torch.inference_mode(False):
        return tensors.to_torch(tensors.to_numpy(value).copy())


class NodeTest(NamedTuple):
    name: str
    model: Any
    inputs: list
    outputs: list
    rtol: float
    atol: float


def onnx_node_tests(*op_types: str) -> list[NodeTest]:
    from workbench.compiler.onnx_import.read import nodes

    return [t for t in _node_tests() if any(n.op_type in op_types for n in nodes(t.model.graph))]


@functools.cache
def _node_tests() -> list[NodeTest]:
    import onnx
    from onnx.backend.test.case.node import collect_testcases

    def arrays(values: list) -> list:
        return [onnx.numpy_helper.to_array(v) if type(v) is onnx.TensorProto else v for v in values]

    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = collect_testcases(None)
    return [
        NodeTest(
            t.name, t.model, arrays(t.data_sets[0][0]), arrays(t.data_sets[0][1]), t.rtol, t.atol
        )
        for t in tests
    ]


def onnx_cases(op_type: str) -> list[tuple]:
    """The tests of that one node. Axes, shapes and the like become constants, as in real models."""
    import onnx

    cases = []
    for test in onnx_node_tests(op_type):
        plain = all(tensors.is_array(x) and x.size <= LARGEST for x in test.inputs)
        if len(test.model.graph.node) != 1 or not plain or test.model.graph.node[0].domain:
            continue
        model = onnx.ModelProto.FromString(test.model.SerializeToString())
        formal = dict(
            zip(model.graph.node[0].input, onnx.defs.get_schema(op_type).inputs, strict=False)
        )
        inputs: list = []
        for value, array in zip(list(model.graph.input), test.inputs, strict=True):
            if getattr(formal.get(value.name), "type_str", "") == "tensor(int64)" and inputs:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
                model.graph.input.remove(value)
            else:
                inputs.append(array)
        if all(
            hasattr(torch, x.dtype.name) and getattr(torch, x.dtype.name) in Draw.dtypes
            for x in inputs
        ):
            cases.append((model, *map(tensors.to_torch, inputs)))
    return cases
