"""The workaround for equal tensors, as in `iree_twins`, in a dialect that IREE lowers by itself."""

from torch_mlir import ir

from workbench.support.common.build import create
from workbench.worker.ir import elements, elementwise, mlir
from workbench.worker.ir.values import converted, literal, type_of
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_MARKS = 100  # numbers that every dtype holds
_NAMES = {
    "tosa": ("tosa.cast", "tosa.const", "values"),
    "stablehlo": ("stablehlo.convert", "stablehlo.constant", "value"),
}


@workaround(Phase.IREE_INPUT, MODULE, fault="IREE")
def disguise_equal_tensors(module: ir.Operation) -> None:
    """A tensor that proves equal to another, as `y * x` to `x * y`, may get a third one's value.

    To make the two one would give these dialects' faulty folders more to fold.
    """
    ops = dict.fromkeys(filter(elementwise.is_one, mlir.walk(module)))
    if len(ops) < 2:
        return
    numbers = _numbered(module)
    marks: dict[int, int] = {}  # a repeat gets the same, so that IREE still merges the two
    for op in _late_twins(ops, numbers):
        mark = marks.setdefault(numbers[op.result], len(marks) % _MARKS + 1)
        uses = [(use.owner, use.operand_number) for use in op.result.uses]
        with ir.InsertionPoint.after(op), op.location:
            disguised = _disguised(op.result, op.name.partition(".")[0], mark)
        for reader, position in uses:
            reader.operands[position] = disguised


def _late_twins(ops: dict[ir.Operation, None], numbers: dict[ir.Value, int]) -> list[ir.Operation]:
    """Ops whose result may be stored, and equals an earlier tensor without plainly being it."""
    met = [(op, x) for op in ops for x in (*op.operands, op.result) if elementwise.tensor_type(x)]
    if not (lowered := elementwise.in_linalg([*ops], [x for _, x in met], numbers)):
        return []
    returned = [*mlir.walk(lowered, "func.return")[0].operands]
    findings = elements.compared(returned, [op.block for op, _ in met])
    found, origins, twins = dict(zip(met, findings, strict=True)), dict(numbers), []
    for op in ops:
        first, constant = found[op, op.result]
        given = [x for x in op.operands if (op, x) in found and found[op, x].constant is None]
        is_move = elementwise.MOVES.fullmatch(op.name)
        if len(given) == 1 and (is_move or found[op, given[0]].first == first):  # as `x * 1` is
            origins[op.result] = origins[given[0]]
        readers = [use.owner.operation for use in op.result.uses]
        is_stored = len(readers) > 1 or any(reader not in ops for reader in readers)
        if is_stored and constant is None and origins[op.result] != origins[met[first][1]]:
            twins.append(op)
    return twins


def _numbered(module: ir.Operation) -> dict[ir.Value, int]:
    """Values have one number if they come from the same op on operands of the same numbers."""
    numbers: dict[ir.Value, int] = {}
    for_keys: dict[object, int] = {}
    for op in mlir.walk(module):
        operands = [numbers.setdefault(x, -len(numbers) - 1) for x in op.operands]
        attributes = [op.attributes[name] for name in op.attributes]
        for position, x in enumerate(op.results):
            key = x if len(op.regions) else (op.name, position, x.type, *attributes, *operands)
            numbers[x] = for_keys.setdefault(key, len(for_keys))
    return numbers


def _disguised(x: ir.Value, dialect: str, mark: int) -> ir.Value:
    """As `max(x, min(mark, x))`, which MLIR does not simplify."""
    if dialect == "torch":
        wide = converted(x, "int32") if type_of(x).dtype == "bool" else x
        result = _absorbed("torch.aten", wide, literal(mark, type_of(wide).dtype))
        return result if wide == x else converted(result, "bool")
    cast, constant, attribute = _NAMES[dialect]
    wide, is_float = x, isinstance(x.type.element_type, ir.FloatType)
    if not is_float and x.type.element_type.width < 32:  # TOSA has no maximum of those
        wide = create(cast, ir.RankedTensorType.get(x.type.shape, ir.Type.parse("i32")), x)
    number = (ir.FloatAttr if is_float else ir.IntegerAttr).get(wide.type.element_type, mark)
    splat = ir.DenseElementsAttr.get_splat(wide.type, number)
    result = _absorbed(dialect, wide, create(constant, wide.type, **{attribute: splat}))
    return result if wide == x else create(cast, x.type, result)


def _absorbed(prefix: str, x: ir.Value, bound: ir.Value) -> ir.Value:
    lesser = create(f"{prefix}.minimum", x.type, bound, x)  # torch's keeps only a second NaN
    return create(f"{prefix}.maximum", x.type, x, lesser)
