"""The workaround for equal tensors, as in `iree_twins`, in a dialect that IREE lowers by itself."""

from torch_mlir import ir

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import elements, elementwise, mlir
from workbench.worker.ir.values import converted, literal, type_of
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_MARKS = 100  # numbers that every dtype holds


@workaround(Phase.IREE_INPUT, MODULE, fault="IREE")
def disguise_equal_tensors(module: ir.Operation) -> None:
    """A tensor that proves equal to another, as `y * x` to `x * y`, may get a third one's value.

    To make the two one would give these dialects' faulty folders more to fold.
    """
    ops = dict.fromkeys(filter(elementwise.is_one, mlir.walk(module)))
    met = [(op, x) for op in ops for x in (*op.operands, op.result) if elementwise.tensor_type(x)]
    if len(ops) < 2:
        return
    numbers = _numbered(module)
    if not (lowered := elementwise.in_linalg([*ops], [x for _, x in met], numbers)):
        return
    returned = [*mlir.walk(lowered, "func.return")[0].operands]
    findings = elements.compared(returned, [op.block for op, _ in met])
    marks: dict[int, int] = {}  # a repeat gets the same, so that IREE still merges the two
    twins = []
    for (op, x), (first, constant) in zip(met, findings, strict=True):
        readers = [use.owner.operation for use in x.uses]
        is_fused = len(readers) < 2 and all(reader in ops for reader in readers)
        is_plain = numbers[_unmoved(x)] == numbers[_unmoved(met[first][1])]
        if x.owner == op and constant is None and not is_fused and not is_plain:
            twins.append((op, marks.setdefault(numbers[x], len(marks) % _MARKS + 1)))
    for op, mark in twins:
        uses = [(use.owner, use.operand_number) for use in op.result.uses]
        with ir.InsertionPoint.after(op), op.location:
            disguised = _disguised(op.result, op.name.partition(".")[0], mark)
        for reader, position in uses:
            reader.operands[position] = disguised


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


def _unmoved(x: ir.Value) -> ir.Value:
    while (maker := producer_of(x)) and elementwise.MOVES.fullmatch(maker.name):
        x = maker.operands[0]
    return x


def _disguised(x: ir.Value, dialect: str, mark: int) -> ir.Value:
    """As `max(x, min(mark, x))`, which MLIR does not simplify."""
    if str(x.type).endswith(("xi1>", ",i1>", "<i1>")):
        return _cast(_disguised(_cast(x, dialect, 32), dialect, mark), dialect, 1)
    if dialect == "torch":
        dialect, bound = "torch.aten", literal(mark, type_of(x).dtype)
    else:
        element = x.type.element_type
        kind = ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr
        name, attribute = ("const", "values") if dialect == "tosa" else ("constant", "value")
        splat = ir.DenseElementsAttr.get_splat(x.type, kind.get(element, mark))
        bound = create(f"{dialect}.{name}", x.type, **{attribute: splat})
    lesser = create(f"{dialect}.minimum", x.type, bound, x)  # torch's keeps only a second NaN
    return create(f"{dialect}.maximum", x.type, x, lesser)


def _cast(x: ir.Value, dialect: str, bits: int) -> ir.Value:
    if dialect == "torch":
        return converted(x, "bool" if bits == 1 else f"int{bits}")
    kind = ir.RankedTensorType.get(x.type.shape, ir.IntegerType.get_signless(bits))
    return create("tosa.cast" if dialect == "tosa" else "stablehlo.convert", kind, x)
