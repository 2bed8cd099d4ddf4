"""Where an op's first cases come from: its notebook, PyTorch's OpInfo, and ONNX's node tests."""

import collections
import contextlib
import copy
import functools
import itertools
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.checking.cases.disk_cache import cached
from workbench.checking.cases.draw import Draw
from workbench.core import registry
from workbench.support import schemas, tensors
from workbench.support.common.onnx_graph import onnx_nodes
from workbench.support.process import jobs
from workbench.support.torch_private.eager import Intercept, op_infos

LARGEST = 4096  # elements of a tensor in a case that nobody chose
_MOST_SAMPLES = 150
# From the start of an op's name to that of the OpInfos which reach it, where the two differ.
_OTHER_NAMES = {
    "index": "getitem",
    "to_copy": "to",
    "convolution": "conv2d",
    "upsample": "interpolate",
    "constant_pad_nd": "pad",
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
    """The calls of `op` that the samples and error samples of each OpInfo of its name make."""
    # In inference mode an op that torch would split up arrives whole, and outside it its parts do.
    for whole in (True, False):
        if calls := [call for n in infos_of(op) for call in _calls(n, whole).get(str(op), ())]:
            return calls[:: len(calls) // _MOST_SAMPLES + 1]
    return []


def infos_of(op: Any) -> list[int]:
    """Their places in PyTorch's list."""
    wanted = _names(op.overloadpacket.__name__)
    return [n for n, spellings in enumerate(_spellings()) if wanted & spellings]


def _names(packet: str) -> set[str]:
    name = packet.strip("_")
    names = {name, name.removeprefix("native_").removesuffix("_with_indices")}
    return names | {_OTHER_NAMES.get(start, name) for start in (name, name.partition("_")[0])}


def _opinfo_key() -> str:
    """This file decides which calls are recorded, so its text is part of the key."""
    return f"{torch.__version__} {np.__version__} {Draw.dtypes} {Path(__file__).read_text()}"


@functools.cache
def _spellings() -> list[set[str]]:
    def collect() -> list[list]:
        return [[i.name, i.aten_name, *(alias.name for alias in i.aliases)] for i in op_infos()]

    every = cached("opinfo-names", _opinfo_key(), collect)
    return [{str(name).rpartition(".")[2].strip("_") for name in names} for names in every]


@functools.lru_cache(16)  # an op's overloads are mostly asked for in a row
def _calls(number: int, whole: bool) -> dict[str, list[tuple]]:
    name = f"opinfo-{number}-{'whole' if whole else 'parts'}"
    return dict(cached(name, _opinfo_key(), lambda: [*_recorded(number, whole).items()]))


def _recorded(number: int, whole: bool) -> dict[str, list[tuple]]:
    info, calls = op_infos()[number], collections.defaultdict(list)

    def record(op: Any, args: tuple, kwargs: dict) -> Any:
        if _names(op.overloadpacket.__name__) & _spellings()[number]:
            call = tensors.map_leaves(_copy, schemas.in_schema_order(op, args, kwargs))
            calls[str(op)].append(call)
        return op(*args, **kwargs)

    torch.manual_seed(0)
    for sample in _samples(info):
        with contextlib.suppress(Exception), torch.inference_mode(whole), Intercept(record):
            info.op(sample.input, *sample.args, **sample.kwargs)
    return calls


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


@dataclass
class NodeTest:
    """One of ONNX's, whose model and tensors stay serialized until they are asked for."""

    name: str
    rtol: float
    atol: float
    op_types: list[str]
    serialized: bytes
    data: list[list]

    @functools.cached_property
    def model(self) -> Any:
        import onnx

        return onnx.load_from_string(self.serialized)


def _collected_node_tests() -> list[tuple]:
    from onnx import TensorProto, numpy_helper
    from onnx.backend.test.case.node import collect_testcases

    def serialized(x: Any) -> bytes:
        tensor = x if isinstance(x, TensorProto) else numpy_helper.from_array(np.asarray(x))
        return tensor.SerializeToString()

    def row(test: Any) -> tuple:
        op_types = [node.op_type for node in onnx_nodes(test.model.graph)]
        data = tensors.map_given(serialized, [*map(list, test.data_sets[0])])
        return test.name, test.rtol, test.atol, op_types, test.model.SerializeToString(), data

    with warnings.catch_warnings(action="ignore"):
        return [*map(row, collect_testcases(None))]


@functools.cache
def _node_tests() -> list[NodeTest]:
    import onnx

    key = f"onnx {onnx.__version__}, numpy {np.__version__}, format 1"
    return [NodeTest(*row) for row in cached("onnx-node-tests", key, _collected_node_tests)]


def onnx_node_tests(*op_types: str) -> list[NodeTest]:
    """Those that hold one of these ops, or all."""
    return [test for test in _node_tests() if not op_types or {*op_types} & {*test.op_types}]


def onnx_data(test: NodeTest) -> list[list]:
    """A node test's inputs and outputs, with arrays for tensors."""
    from onnx import TensorProto, numpy_helper

    return tensors.map_given(lambda x: numpy_helper.to_array(TensorProto.FromString(x)), test.data)


def onnx_cases(op_type: str) -> list[tuple]:
    """The tests of that one node. Axes, shapes and the like become constants, as in real models.

    Indices that may also be int32, as those of Slice and Gather, are tried both ways.
    """
    import onnx

    cases = []
    for test in onnx_node_tests(op_type):
        (node, *others), (arrays, _) = test.model.graph.node, onnx_data(test)
        if others or node.domain or node.op_type != op_type or not all(map(_is_plain, arrays)):
            continue
        formal = dict(zip(node.input, onnx.defs.get_schema(op_type).inputs, strict=False))
        for names in dict.fromkeys(
            tuple(name for name, operand in formal.items() if operand.types <= kinds)
            for kinds in ({"tensor(int64)"}, {"tensor(int64)", "tensor(int32)"})
        ):
            model, *inputs = with_constants(test.model, arrays, names)
            job, data = "onnx.runtime.with_a_known_opset", model.SerializeToString()
            model = onnx.load_from_string(jobs.call_cached(job, data, stage="onnxruntime"))
            cases.append((model, *map(tensors.to_torch, inputs)))
    return cases


def with_constants(model: Any, arrays: list, names: Collection[str]) -> tuple:
    """A copy that holds the inputs of those names, and then the others. The first always stays."""
    from onnx import numpy_helper

    model, inputs = copy.deepcopy(model), []  # type: ignore[var-annotated]
    for value, array in zip(list(model.graph.input), arrays, strict=True):
        if value.name in names and inputs:
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
            model.graph.input.remove(value)
        else:
            inputs.append(array)
    return model, *inputs


def _is_plain(x: Any) -> bool:
    is_small = tensors.is_array(x) and x.size <= LARGEST
    return is_small and getattr(torch, x.dtype.name, None) in Draw.dtypes
