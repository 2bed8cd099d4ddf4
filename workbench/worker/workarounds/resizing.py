"""Upsampling as TOSA's own op."""

import math
from collections.abc import Sequence

from torch_mlir import ir

from workbench.support.common.build import create, integer
from workbench.worker.ir import values
from workbench.worker.ir.values import constant_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround


@workaround(Phase.CONVERTING, "aten.upsample_nearest2d aten.upsample_bilinear2d", on="tosa")
def resize_in_tosa(op: ir.Operation) -> ir.Value | None:
    """Upstream gathers each pixel for the one, and misplaces the pixels of the other."""
    is_nearest = "nearest" in op.name
    is_aligned = not is_nearest and constant_of(op.operands[2])
    sizes: list = [*zip(type_of(op.operands[0]).shape, type_of(op.result).shape, strict=True)][2:]
    if any(None in pair for pair in sizes) or any(map(constant_of, list(op.operands)[-2:])):
        return None
    axes = (_axis(n, m, is_nearest, is_aligned) for n, m in sizes)
    scale, offset, border = zip(*axes, strict=True)
    order = [0, 2, 3, 1]
    image = values.to_builtin(_permuted(op.operands[0], order))
    wanted = type_of(op.result)._replace(shape=tuple(type_of(op.result).shape[d] for d in order))
    kind = ir.RankedTensorType.get(wanted.shape, image.type.element_type)
    mode = ir.Attribute.parse(
        f"#tosa.resize_mode<{'NEAREST_NEIGHBOR' if is_nearest else 'BILINEAR'}>"
    )
    shapes = map(_shape, [[*scale[0], *scale[1]], offset, border])
    resized = create("tosa.resize", kind, image, *shapes, mode=mode)
    return _permuted(create("torch_c.from_builtin_tensor", wanted.mlir, resized), [0, 3, 1, 2])


def _axis(n: int, m: int, is_nearest: bool, is_aligned: object) -> tuple:
    """Output i reads the input at (i × step + offset) / unit. TOSA's nearest rounds half up."""
    unit, step, offset = (
        (m - 1, n - 1, 0) if is_aligned else (2 * m, 2 * n, -m if is_nearest else n - m)
    )
    common = math.gcd(unit, step, offset)
    unit, step, offset = unit // common, step // common, offset // common
    return (unit, step), offset, (m - 1) * step + offset - (n - 1) * unit


def _permuted(x: ir.Value, order: list[int]) -> ir.Value:
    kind = type_of(x)._replace(shape=tuple(type_of(x).shape[dim] for dim in order))
    listed = create("torch.prim.ListConstruct", "!torch.list<int>", *map(integer, order))
    return create("torch.aten.permute", kind.mlir, x, listed)


def _shape(numbers: Sequence[int]) -> ir.Value:
    held = ir.Attribute.parse(f"dense<{[*numbers]}> : tensor<{len(numbers)}xindex>")
    return create("tosa.const_shape", f"!tosa.shape<{len(numbers)}>", values=held)
