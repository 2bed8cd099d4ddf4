"""The reference of one op of the torch dialect: the op of that name in torch or ONNX Runtime."""

from collections.abc import Mapping
from typing import Any

import onnx
import torch

from workbench.checking.cases import onnx_models
from workbench.checking.oracle import references
from workbench.core import registry
from workbench.errors import NoReference
from workbench.support import schemas, tensors
from workbench.support.common.records import ListedOp, Listing
from workbench.support.common.signature import ValueType
from workbench.support.sources import weights
from workbench.support.torch_private.eager import schema

_PASSING_ON = ("tensor_static_info_cast", "derefine", "prim.unchecked_cast", "torch_c.")
_LITERALS = {"vtensor.literal": "value", "onnx.Constant": "torch.onnx.value"}


def is_constant(op: ListedOp) -> bool:
    return op.name.startswith("constant.") or op.name in _LITERALS


def constant(op: ListedOp, value_type: ValueType | None, held: weights.Weights) -> Any:
    if op.name not in _LITERALS:
        return op.attributes.get("value")
    if value_type and None not in value_type.shape and op.resource:
        return tensors.to_torch(weights.value_of(op.resource, held.get(op.resource), value_type))
    if not value_type or _LITERALS[op.name] not in op.attributes:
        raise NoReference("its data cannot be read")
    dtype = getattr(torch, value_type.dtype)
    x = torch.tensor(op.attributes[_LITERALS[op.name]], dtype=dtype)
    return x.expand(value_type.shape) if x.numel() else x.reshape(value_type.shape)  # type: ignore[arg-type]


def results(op: ListedOp, operands: list, listing: Listing) -> list:
    """NoReference if neither knows the op. Any other error is a rejection of its operands."""
    if op.name.startswith(_PASSING_ON):
        return operands
    if op.name in ("prim.ListConstruct", "prim.ListUnpack"):
        return [operands] if op.name.endswith("Construct") else operands[0]
    if op.blocks:
        raise NoReference("it has regions")
    if op.name.startswith("onnx."):
        model, *inputs = onnx_case(op, operands, listing, {})
        return tensors.map_given(tensors.to_torch, references.onnx_runtime(model, None)(*inputs))
    function = torch_op(op)
    copies = tensors.map_tensors(operands, lambda _, x: x.clone())  # `batch_norm` writes to some
    args, kwargs = schemas.bind(function, aten_case(op, copies))
    returned = function(*args, **kwargs)
    every = [returned] if len(op.results) == 1 else list(returned or ())
    return [x for x, n in zip(every, op.results, strict=False) if listing.types[n] != "!torch.none"]


def torch_op(op: ListedOp) -> Any:
    try:
        found = registry.op_named(op.name.replace("_hacked_twin", ""))
    except (AttributeError, ValueError):
        raise NoReference("torch has no such op") from None
    if len(schema(found).arguments) != len(op.operands) or schema(found).is_mutable:
        raise NoReference("torch's op of that name is another")
    return found


def aten_case(op: ListedOp, operands: list) -> tuple:
    return tuple(map(schemas.as_python, operands, schema(torch_op(op)).arguments))


def onnx_case(op: ListedOp, operands: list, listing: Listing, settings: Mapping) -> tuple:
    """A model of that one node, and its inputs. The operands in `settings` are its constants."""
    arrays = zip(op.operands, tensors.map_given(tensors.to_numpy, operands), strict=True)
    given = {name: x for name, x in arrays if x is not None}
    prefix = "torch.onnx."
    attributes = {k.removeprefix(prefix): v for k, v in op.attributes.items() if prefix in k}
    if op.name == "onnx.ConstantOfShape":  # whose value is a tensor, of the result's dtype
        dtype = getattr(ValueType.parse(listing.types[op.results[0]]), "dtype", "float32")
        value = torch.tensor(attributes.get("value", [0]), dtype=getattr(torch, dtype))
        attributes["value"] = onnx.numpy_helper.from_array(tensors.to_numpy(value))
    read = [name if name in given else "" for name in op.operands]
    made = [name if listing.types[name] != "!torch.none" else "" for name in op.results]
    node = onnx.helper.make_node(op.name.removeprefix("onnx."), read, made, **attributes)
    home = onnx.ModelProto(ir_version=10, opset_import=[{"version": listing.opset}])
    # Upstream's importer leaves out the domain. ONNX Runtime has one op of its own without any.
    if not onnx.defs.has(node.op_type) and node.op_type != "SimplifiedLayerNormalization":
        node.domain = home.opset_import.add(domain="com.microsoft", version=1).domain
    inputs = {name: onnx_models.type_for(x) for name, x in given.items() if name not in settings}
    constants = {name: x for name, x in given.items() if name in settings}
    model = onnx_models.of_nodes(home, [node], inputs, dict.fromkeys(filter(None, made)), constants)
    return model, *(tensors.map_leaves(tensors.to_torch, given[name]) for name in inputs)
