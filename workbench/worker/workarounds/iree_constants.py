"""The workaround for tensors that IREE finds to be constants only after it has fused kernels.

It then computes several in one dispatch without inputs, and takes each of its results for the
first. Constants that it sees from the start are evaluated at compile time, and are correct.
"""

import itertools

from torch_mlir import ir
from torch_mlir.dialects import arith, func, linalg

from workbench.support.common.build import create, index, producer_of, terminator_of
from workbench.worker.ir import kernels, mlir
from workbench.worker.ir.values import empty_like, is_tensor
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.cast")


@workaround(Phase.IREE_KERNELS, MODULE, on="linalg", fault="IREE")
def reveal_constants(module: ir.Operation) -> None:
    """Two results that prove to be constants, as `x | -1` does, may get the same value."""
    results = [x for op in mlir.walk(module, "linalg.generic") for x in op.results]
    results = [x for x in results if isinstance(x.type.element_type, ir.IntegerType)]
    scratch = ir.Module.create()
    with ir.InsertionPoint(scratch.body):
        function = func.FuncOp("elements", ([], [x.type.element_type for x in results]))
    with ir.InsertionPoint(block := function.add_entry_block()):
        elements = _Elements()
        func.return_([*map(elements.of, results)])
    mlir.run_passes(scratch, "cse,canonicalize,cse,canonicalize")
    for x, element in zip(results, terminator_of(block).operands, strict=True):
        kernel, maker = x.owner.operation, element.owner.operation
        reads = [y for y in kernel.operands[: -len(kernel.results)] if not is_uniform(y)]
        if maker.name == "arith.constant" and reads:
            with ir.InsertionPoint.after(kernel), kernel.location:
                empty = empty_like(kernel.operands[-1], element.type)
                x.replace_all_uses_with(linalg.fill(maker.clone().result, outs=[empty]))


def is_uniform(x: ir.Value) -> bool:
    maker = producer_of(x)
    held = maker.attributes.get("value") if maker else None
    return bool(maker) and (maker.name == "linalg.fill" or getattr(held, "is_splat", False))  # type: ignore[union-attr]


def _is_identity(places: ir.AffineMap) -> bool:
    return places == ir.AffineMap.get_identity(places.n_dims)


class _Elements:
    """Scalar code for a tensor's element at any one place. What it cannot follow is unknown."""

    def __init__(self) -> None:
        self._made: dict[tuple, ir.Value] = {}
        self._numbers = itertools.count()

    def of(self, x: ir.Value, places: ir.AffineMap | None = None) -> ir.Value:
        """As a kernel reads it by that map."""
        is_anywhere = not is_tensor(x) or {*x.type.shape} <= {1} or is_uniform(x)
        if is_anywhere or (places and _is_identity(places)):
            places = None
        if (x, places) not in self._made:
            known = None if places else self._known(x)
            self._made[x, places] = known or self._unknown(getattr(x.type, "element_type", x.type))
        return self._made[x, places]

    def _unknown(self, kind: ir.Type) -> ir.Value:
        name = ir.StringAttr.get(str(next(self._numbers)))
        return create("builtin.unrealized_conversion_cast", kind, name_=name)

    def _known(self, x: ir.Value) -> ir.Value | None:
        if not (op := producer_of(x)):
            return None
        if op.name == "arith.constant" and not is_tensor(x):
            return op.clone().result
        if op.name == "linalg.fill" or (op.name in _RESHAPES and {*x.type.shape} <= {1}):
            return self.of(op.operands[0])
        if is_uniform(x):
            return arith.constant(x.type.element_type, op.attributes["value"].get_splat_value())
        is_of_integers = is_tensor(x) and isinstance(x.type.element_type, ir.IntegerType)
        return self._by_kernel(op, x) if op.name == "linalg.generic" and is_of_integers else None

    def _by_kernel(self, op: ir.Operation, x: ir.Value) -> ir.Value | None:
        maps = kernels.maps_of(op)
        is_single = all(not is_tensor(y) or {*y.type.shape} <= {1} for y in op.operands)
        if not (is_single or all(map(_is_identity, maps[-len(op.results) :]))):
            return None
        body = op.regions[0].blocks[0]
        given = zip(body.arguments, op.operands, maps, strict=True)
        inner = {argument: self.of(y, places) for argument, y, places in given}
        for step in (each.operation for each in body.operations):
            if step.name.startswith("arith."):
                operands = [inner[y] if y in inner else self.of(y) for y in step.operands]
                copy = step.clone()
                for position, y in enumerate(operands):
                    copy.operands[position] = y
                inner |= dict(zip(step.results, copy.results, strict=True))
            elif step.name == "linalg.index" and is_single:
                inner[step.result] = index(0)
        result = terminator_of(body).operands[x.result_number]
        return inner[result] if result in inner else self.of(result)
