"""A large model's weights stay in the host. Its IR names them, and runs on them as inputs."""

import math
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.errors import SourceWarning
from workbench.support.common.onnx_graph import onnx_graphs
from workbench.support.common.signature import ValueType, numpy_dtype

LEAST_TOTAL = 2**20  # bytes; a source with less keeps its constants in its IR
LEAST_ELEMENTS = 1025
USE = re.compile(r"dense_resource<([\w$.]+)>")
_FLOAT_USE = re.compile(USE.pattern + r" : tensor<(?:\d+x)*b?f\d+>")
# An alignment comes before the data. A name starts a word, or long constants take quadratic time.
_DATA = re.compile(r'(?<![\w$.])([\w$.]+): "0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*)"')
_ALIGNMENT = "10000000"

Weights = dict[str, np.ndarray | None]  # by the name of a dense_resource; None if it has no data


def of_model(
    model: Any, elements: int = LEAST_ELEMENTS, total: int = LEAST_TOTAL, only_floats: bool = True
) -> tuple[Any, dict[str, np.ndarray]]:
    """The model with its large float constants as its last inputs, and their values."""
    import onnx

    floats = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE
    large = _large_constants(model, elements).items()
    chosen = {name: x for name, x in large if x.data_type in floats or not only_floats}
    if not chosen or sum(map(size_of, chosen.values())) < total:
        return model, {}
    arrays = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in chosen.items()}
    bare = onnx.ModelProto()
    _copy_without(model, bare, chosen)
    bare.ir_version = max(model.ir_version, 4)
    for name, tensor in chosen.items():
        info = onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        bare.graph.input.append(info)
    return bare, arrays


def size_of(tensor: Any) -> int:
    """Of a TensorProto, in bytes, whether or not its data has been read."""
    import onnx

    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type or tensor.UINT8)
    return math.prod(tensor.dims) * dtype.itemsize


def _large_constants(model: Any, elements: int) -> dict[str, Any]:
    """Less those whose name has another meaning somewhere, and those that a graph returns."""
    found, uses = dict[str, Any](), Counter[str]()
    for graph in onnx_graphs(model):
        found |= {tensor.name: tensor for tensor in graph.initializer}
        uses.update({value.name for value in [*graph.initializer, *graph.input]})
        uses.update(value.name for value in graph.output)
        for node in graph.node:
            uses.update(node.output)
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                found[node.output[0]] = node.attribute[0].t
    return {
        name: tensor
        for name, tensor in found.items()
        if math.prod(tensor.dims) >= elements
        and uses[name] == 1
        and not model.functions  # which see nothing of the graph that calls them
    }


def _copy_without(old: Any, new: Any, names: dict) -> None:
    """Field by field, so that no weight is ever copied."""
    for field, value in old.ListFields():
        if field.name in ("graph", "g"):
            getattr(new, field.name).SetInParent()
            _copy_without(value, getattr(new, field.name), names)
        elif field.name in ("node", "attribute"):
            for part in value:
                if field.name == "attribute" or not names.keys() & set(part.output):
                    _copy_without(part, getattr(new, field.name).add(), names)
        elif field.name in ("initializer", "input", "value_info") and hasattr(old, "node"):
            getattr(new, field.name).extend(part for part in value if part.name not in names)
        elif isinstance(value, str | bytes | int | float):
            setattr(new, field.name, value)
        else:
            getattr(new, field.name).MergeFrom(value)


def of_text(text: str) -> tuple[str, Weights]:
    """MLIR without the data of its large float resources; and those that never had any."""
    data = Counter(found[1] for found in _DATA.finditer(text))
    weights: Weights = {name: None for name in USE.findall(text) if name not in data}
    if len(text) < 2 * LEAST_TOTAL:
        return text, weights
    floats = set(_FLOAT_USE.findall(text))

    def less_large(entry: re.Match) -> str:
        name, digits = entry[1], entry.end(2) - entry.start(2)
        if name not in floats or data[name] > 1 or digits <= 8 * LEAST_ELEMENTS or digits % 2:
            return entry[0]
        weights[name] = np.frombuffer(bytes.fromhex(entry[2]), np.uint8)
        return f'unused_{name}: "0x{_ALIGNMENT}00"'

    return _DATA.sub(less_large, text), weights


def with_data(text: str, weights: Weights) -> str:
    """Printed IR, with the data of the weights that it names."""
    entries = [
        f'{name}: "0x{_ALIGNMENT}{array.tobytes().hex().upper()}"'
        for name in dict.fromkeys(USE.findall(text) if weights else ())
        if (array := weights.get(name)) is not None
    ]
    return f"{text}\n{_section(entries)}\n" if entries else text


def _section(entries: list[str]) -> str:
    lines = ",\n".join(f"      {entry}" for entry in entries)
    return f"{{-#\n  dialect_resources: {{\n    builtin: {{\n{lines}\n    }}\n  }}\n#-}}"


def data_in(text: str) -> Weights:
    return {name: np.frombuffer(bytes.fromhex(x), np.uint8) for name, x in _DATA.findall(text)}


def values(weights: Weights, wanted: Sequence[tuple[str, ValueType]]) -> list[np.ndarray]:
    if missing := [name for name, _ in wanted if weights[name] is None]:
        words = f"the data of {len(missing)} constant(s), such as {missing[0]}, was elided"
        warnings.warn(SourceWarning(f"{words}: seeded values stand for it"), stacklevel=2)
    return [value_of(name, weights[name], value_type) for name, value_type in wanted]


def value_of(name: str, data: np.ndarray | None, value_type: ValueType) -> np.ndarray:
    """Without data, integers are 0 or 1, which index most things, and floats keep sums small."""
    shape: Any = value_type.shape
    dtype = numpy_dtype(value_type.dtype)
    if data is not None:
        return data.reshape(-1).view(dtype).reshape(shape)
    shares = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    made_up = shares.round() if dtype.kind in "biu" else shares / max(math.prod(shape[1:]), 1)
    return np.asarray(made_up).astype(dtype)
