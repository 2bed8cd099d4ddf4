"""The workarounds in the text of the `torch` target, which IREE lowers by itself."""

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import create, integer, none, producer_of, size_of
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir
from workbench.worker.ir.expressions import Tensor, aten, where
from workbench.worker.ir.values import dtype_number, dtype_of, type_of
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_WRITES = ("torch.aten.scatter", "torch.aten.slice_scatter", "torch.aten.index_put")
_VIEWS = primitives.MOVES - {"aten.slice_scatter", "aten.cat"} | {"aten.to.dtype"}
# iree-compile rejects a string there, and quotes it. Other tools pass over the attribute.
_REFUSAL = "hal.device.targets"
_WHY = "IREE miscompiles a loop or branch of dynamic size: emit it for linalg"


@workaround(Phase.TORCH_TEXT, MODULE, on="linalg", fault="IREE")
def write_to_a_copy(module: ir.Operation) -> None:
    """A write in place reaches other readers of its tensor, and other tensors that equal it."""
    writes = [op for op in mlir.walk(module) if op.name.startswith(_WRITES)]
    firsts = [op for op in writes if op.operands[0].owner not in writes]
    for number, op in enumerate(writes):
        whole = op.operands[0]
        can_copy = type_of(whole).shape and "complex" not in dtype_of(whole)
        if can_copy and (_is_shared(whole) or (op in firsts and len(firsts) > 1)):
            with ir.InsertionPoint(op), op.location:
                op.operands[0] = _copy_of(Tensor(whole), number)


def _is_shared(x: ir.Value) -> bool:
    """It has another reader, or so has a tensor that it may turn out to be a view of."""
    while sum(use.owner.name != "torch.aten.size.int" for use in x.uses) == 1:
        maker = producer_of(x)
        if not maker or mlir.op_name(maker) not in _VIEWS:
            return False
        x = maker.operands[0]
    return True


def _copy_of(x: Tensor, kind: int) -> ir.Value:
    """As `iree_buffers.copy_of`."""
    length = size_of(x, len(type_of(x).shape) - 1)
    options = integer(0), length, integer(1), dtype_number("int32"), none(), none(), none()
    vector = ValueType(type_of(x).shape[-1:], "int32").mlir
    places = Tensor(create("torch.aten.arange.start_step", vector, *options))
    never = aten("logical_not", x) if dtype_of(x) == "bool" else x + 1
    return where(places != -1 - kind, x, never)


@workaround(Phase.TORCH_TEXT, MODULE, on="linalg", fault="IREE")
def refuse_dynamic_regions(module: ir.Operation) -> None:
    """A dynamic tensor that a loop or branch passes on is read at another tensor's offset.

    IREE infers no range for an aligned offset, so one that meets a constant is taken for that.
    The torch dialect cannot hide an offset, so the text is made one that IREE rejects.
    """
    if passes_dynamic_tensors(module):
        module.attributes[_REFUSAL] = ir.StringAttr.get(_WHY)


def withdraw_refusal(module: ir.Operation) -> None:
    """The workbench lowers such a text correctly."""
    attributes = module.attributes
    if _REFUSAL in attributes and attributes[_REFUSAL] == ir.StringAttr.get(_WHY):
        del attributes[_REFUSAL]


def passes_dynamic_tensors(module: ir.Operation) -> bool:
    """IREE is correct on a branch that gives only one."""
    most = {"torch.prim.Loop": 0, "torch.prim.If": 1}
    return any(
        sum("?" in str(x.type) for x in op.results) > most[op.name]
        for op in mlir.walk(module, *most)
    )
