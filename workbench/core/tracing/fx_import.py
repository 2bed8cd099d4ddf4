"""torch-mlir's FX importer, with what it lacks: checks, arithmetic on sizes, fast constants."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch_mlir import ir
from torch_mlir.extras import fx_importer

from workbench.core.tracing import broadcasting, markers, scalars
from workbench.core.tracing.region_import import RegionBuilder
from workbench.core.tracing.trace import Trace
from workbench.errors import Diagnostic, NoLowering, Origin, Refusal, WorkbenchError, first_line
from workbench.support.common import build
from workbench.support.common.build import BOOL, cast, create, require
from workbench.support.common.records import LEFT_TO_UPSTREAM
from workbench.support.common.signature import ValueType
from workbench.support.schemas import op_name
from workbench.support.torch_private.eager import (
    ASSERT_NUMBER,
    ASSERT_TENSOR,
    ITEM,
    schema,
    static_size,
)
from workbench.support.torch_private.sizes import as_first_seen, formula, symbols_of

aten = torch.ops.aten
_INLINE_ELEMENTS = 1024  # larger constants become resources, which passes do not copy
_NUMBER = int | float | torch.SymInt | torch.SymFloat
_SCALAR_FORMS = {"Tensor": "Scalar", "Tensor_mode": "Scalar_mode"}

for _dtype, _number in [(torch.uint16, 27), (torch.uint64, 29)]:  # the importer has only uint32
    fx_importer.TORCH_DTYPE_TO_MLIR_TYPE_ASM.setdefault(_dtype, f"ui{8 * _dtype.itemsize}")
    fx_importer.TORCH_DTYPE_TO_INT.setdefault(_dtype, _number)


def import_trace(trace: Trace, name: str, prefix: str = "", weights: dict | None = None) -> bytes:
    """A module of one function, with exactly the trace's parameter types.

    `prefix` starts the message of each run-time check. If `weights` is given, it gets the data of
    the large float constants, and the module only their names.
    """
    of_nodes = functools.partial(_Importer, trace, prefix, weights)
    with build.new_context() as context:
        importer = fx_importer.FxImporter(context=context, graph_node_importer_cls=of_nodes)
        importer._cc = _Types(context)
        for node in trace.graph.nodes:
            node.meta.pop("tensor_meta", None)  # preferred to `val`, and it can be stale
        try:
            function = importer.import_stateless_graph(trace.graph, func_name=name).operation
        except (ValueError, NotImplementedError) as error:  # from rewriting the graph as a whole
            finding = Diagnostic(first_line(error))
            raise NoLowering("torch-mlir cannot import this trace", [finding]) from error
        block = function.regions[0].blocks[0]
        returned = build.terminator_of(block).operands
        function.attributes["function_type"] = ir.TypeAttr.get(
            ir.FunctionType.get([a.type for a in block.arguments], [r.type for r in returned])
        )
        return build.bytecode(importer.module)


def _location(lines: Iterable[tuple[str, int]]) -> ir.Location:
    first, *callers = [ir.Location.file(*line, 0) for line in lines] or [ir.Location.unknown()]
    return ir.Location.callsite(first, callers) if callers else first


class _Types(fx_importer.ContextCache):
    is_checked: Callable[[sympy.Basic], bool] = staticmethod(lambda size: not size.free_symbols)

    def get_node_location(self, node: Node) -> ir.Location:
        return ir.Location.current

    def format_asm_shape(self, shape: torch.Size) -> str:
        """A `?` that tracing has pinned is a number in every type, from its check on."""
        known = (static_size(n) if self.is_checked(as_first_seen(n)) else None for n in shape)
        return ",".join("?" if n is None else str(n) for n in known)


class _Importer(fx_importer.GraphNodeImporter):
    def __init__(self, trace: Trace, prefix: str, weights: dict | None, *args: Any) -> None:
        super().__init__(*args)
        self.trace, self.prefix, self.weights = trace, prefix, weights
        self.pending, self._cc.is_checked = list(trace.assumptions), self._can_evaluate
        self.symbols: dict[sympy.Basic, Callable[[], ir.Value]] = {}
        self.literals: dict[int, tuple[torch.Tensor, ir.Value]] = {}
        self.regions = RegionBuilder(self._b)
        self.outer_scopes: list[tuple] = []
        self.in_scope: list[Node] = []
        self.out_of_scope: set[Node] = set()
        self.marked: dict[Node, Sequence[ir.Value]] = {}
        self.operand_dtypes: set[torch.dtype] = set()  # of the op that is being imported

    def import_nodes(self, nodes: Iterable[Node], **options: Any) -> None:
        nodes = list(nodes)
        with ir.InsertionPoint(self._b):
            self._bind_parameters([node for node in nodes if node.op == "placeholder"])
        for node in nodes:
            if node.op != "placeholder" and not _is_shape(node):
                self._import_node(node)
        for assumption in self.pending:
            raise Refusal(
                "a size from inside a loop or branch is relied on outside it: carry or return it",
                [Diagnostic(assumption.message, Origin(assumption.lines))],
            )

    def resolve_node_value(self, node: Node, result_index: int = 0) -> ir.Value:
        if node not in self.out_of_scope:
            return super().resolve_node_value(node, result_index)
        # torch reads a size where it is first needed, which may have been in a region.
        value = _example(node)
        if isinstance(value, _NUMBER | torch.SymBool) and self._can_evaluate(formula(value)):
            return scalars.evaluate(formula(value), self.symbols)
        raise WorkbenchError(
            "a value made inside a loop or branch is used outside it: carry or return it",
            [Diagnostic(str(node.target), Origin(node.meta.get("lines", ())))],
        )

    def _import_mark(self, node: Node) -> None:
        kind, condition, number, values = node.args  # type: Any, Any, Any, Any
        self.marked[node] = self.regions.mark(
            kind,
            condition and self._value(condition),
            self._value(number),
            list(map(self._value, values)),
            [ir.Type.parse(t.mlir) for t in node.meta["declared"]],
        )
        if kind in markers.CLOSING:
            self.out_of_scope.update(self.in_scope)
            self.in_scope, self.symbols, self.literals = self.outer_scopes.pop()
        if kind in markers.OPENING:
            self.outer_scopes.append((self.in_scope, dict(self.symbols), dict(self.literals)))
            self.in_scope = []

    def _import_marked_result(self, node: Node) -> None:
        """As with a parameter, tracing may have pinned a `?`, which is checked before the cast."""
        mark, position = node.args  # type: Any, Any
        value = self.marked[mark][position]
        for symbol, dim in symbols_of(node):
            self._bind_symbol(symbol, value, dim)
        self._check_assumptions()
        self.bind_node_value(node, cast(value, self._cc.node_val_to_type(node)))

    def _bind_parameters(self, placeholders: list[Node]) -> None:
        arguments = list(self._b.arguments)
        for argument, parameter in zip(arguments, self.trace.parameters, strict=True):
            argument.set_type(ir.Type.parse(parameter.type.mlir))
        for symbol, (position, dim) in self.trace.symbols.items():
            self._bind_symbol(symbol, arguments[position], dim)
        self._check_assumptions()
        for node, value in zip(placeholders, arguments, strict=True):
            self.bind_node_value(node, cast(value, self._cc.node_val_to_type(node)))

    def _import_node(self, node: Node) -> None:
        lines = node.meta.get("lines", ())
        location = _location(lines)
        if node.meta.get("is_upstreams"):  # unlike an attribute, this outlasts upstream's rewrites
            location = ir.Location.name(LEFT_TO_UPSTREAM, location)
        try:
            with ir.InsertionPoint(self._b), location:
                self._require_an_element(node)
                if not self._import_own(node):
                    super().import_nodes([node])
                self._check_result_sizes(node)
                for symbol, dim in symbols_of(node):
                    self._bind_symbol(symbol, self.resolve_node_value(node), dim)
                self._check_assumptions()
                self._cut_to_pinned_sizes(node)
            self.in_scope.append(node)
        except WorkbenchError:
            raise
        except Exception as error:
            finding = Diagnostic(f"{node.target}: {first_line(error)}", Origin(lines))
            raise NoLowering("torch-mlir cannot import this op", [finding]) from error

    def _cut_to_pinned_sizes(self, node: Node) -> None:
        """A cast would be folded into the op that finds the size, and so come before its check."""
        for _, dim in symbols_of(node):
            if dim is not None and (size := static_size(_example(node).shape[dim])) is not None:
                x, bounds = self.resolve_node_value(node), map(build.integer, [dim, 0, size, 1])
                given: Any = ValueType.parse(x.type)
                cut = given._replace(shape=(*given.shape[:dim], size, *given.shape[dim + 1 :]))
                if cut != given:
                    self._v[node, 0] = create("torch.aten.slice.Tensor", cut.mlir, x, *bounds)

    def _require_an_element(self, node: Node) -> None:
        """torch takes `x[0]`, `x[:1]` and a diagonal of 1 to exist, though a `?` may be 0."""
        if node.target not in (aten.select.int, aten.slice.Tensor, aten.diagonal.default):
            return
        x, *given = node.args  # type: Any, Any
        dims, shape = (*given, 0)[:1], node.meta["val"].shape
        if node.target is aten.diagonal.default:
            dims = (*given, *(0, 0, 1)[len(given) :])[1:]
        along = -1 if node.target is aten.diagonal.default else dims[0]
        is_taken = node.target is aten.select.int or static_size(shape[along])
        for dim in (
            dim for dim in dims if is_taken and static_size(_example(x).shape[dim]) is None
        ):
            has_one = scalars.OPERATIONS["gt"](build.size_of(self._value(x), dim), build.integer(0))
            message = self._message(f"{op_name(str(node.target))}: the dimension is empty")
            require(has_one, message)

    def _check_result_sizes(self, node: Node) -> None:
        """torch takes the count of a mask to equal the size of an index, though either may be 1."""
        if node.target is not aten.index.Tensor:
            return
        for dim, size in enumerate(node.meta["val"].shape):
            if isinstance(size, torch.SymInt) and self._can_evaluate(formula(size)):
                actual = build.size_of(self.resolve_node_value(node), dim)
                assumed = scalars.evaluate(formula(size), self.symbols)
                message = self._message("aten.index.Tensor: a `?` of 1 cannot broadcast")
                require(scalars.OPERATIONS["eq"](actual, assumed), message)

    def _can_evaluate(self, expression: sympy.Basic) -> bool:
        return expression.free_symbols <= self.symbols.keys()

    def _import_own(self, node: Node) -> bool:
        """Import `node` if upstream would drop it, refuse it or get it wrong."""
        target, name = node.target, getattr(node.target, "__name__", "")
        if target is markers.MARK:
            self._import_mark(node)
        elif target is operator.getitem and node.args[0] in self.marked:
            self._import_marked_result(node)
        elif target is broadcasting.STRETCH:
            self._import_stretch(node)
        elif target in ASSERT_TENSOR:
            condition = create("torch.aten.Bool.Tensor", BOOL, self._value(node.args[0]))
            require(condition, self._message(*node.args[1:]))
        elif target is ASSERT_NUMBER:
            require(self._value(node.args[0]), self._message(*node.args[1:]))
        elif target is ITEM:
            result = self._cc.node_val_to_type(node)
            kind = str(result).removeprefix("!torch.").title()
            operand = self._value(node.args[0])
            self.bind_node_value(node, create(f"torch.aten.{kind}.Tensor", result, operand))
        elif target is operator.getitem and _is_shape(node.args[0]):
            shape, dim = node.args  # type: Any, Any
            self.bind_node_value(node, build.size_of(self._value(shape.args[0]), dim))
        elif operation := scalars.operation(name, all(map(_is_integral, _operands(node)))):
            self.bind_node_value(node, operation(*map(self._value, _operands(node))))
        else:
            self._choose_scalar_form(node)
            if target is aten.empty_strided.default:  # upstream's check of strides fails at size 0
                node.target, node.args = aten.empty.memory_format, node.args[:1]
            return False
        return True

    def _import_stretch(self, node: Node) -> None:
        """Later ops may have shown that the sizes are equal after all."""
        x, sizes = node.args  # type: Any, Any
        pairs = zip(_example(x).shape, sizes, strict=True)
        wanted = [-1 if formula(old) == formula(_example(new)) else new for old, new in pairs]
        value, result = self._value(x), self._cc.node_val_to_type(node)
        if any(size != -1 for size in wanted):
            listed = create(
                "torch.prim.ListConstruct", "!torch.list<int>", *map(self._value, wanted)
            )
            value = create("torch.aten.broadcast_to", result, value, listed)
        self.bind_node_value(node, cast(value, result))

    def _import_torch_op_overload(self, loc: ir.Location, node: Node, *rest: Any) -> None:
        """Our ops come in opaque, since the dialect rejects some valid uses, such as rank 0."""
        examples = map(_example, node.args)
        self.operand_dtypes = {x.dtype for x in examples if isinstance(x, torch.Tensor)}
        super()._import_torch_op_overload(loc, node, *rest)
        is_ours = node.target in self.trace.kept and not node.meta.get("is_upstreams")
        if not is_ours or (node, 0) not in self._v:
            return
        op: Any = build.producer_of(self._v[node, 0])
        name = op_name(node.target)  # type: ignore[arg-type]
        if op.name == f"torch.{name}":
            opaque = build.recreate(op, "torch.operator", name=ir.StringAttr.get(op.name))
            self._v.update({(node, position): v for position, v in enumerate(opaque.results)})
            op.erase()

    def _choose_scalar_form(self, node: Node) -> None:
        """`x // size` is traced as the overload for two tensors, which upstream imports as is."""
        target: Any = node.target
        form = _SCALAR_FORMS.get(getattr(target, "__name__", "").partition(".")[2])
        if form and len(node.args) > 1 and isinstance(_example(node.args[1]), _NUMBER):
            name = f"{target.overloadpacket}.{form}"
            takes_tensor = isinstance(schema(target).arguments[1].type, torch.TensorType)
            if takes_tensor and self._c.is_registered_operation(f"torch.{name}"):
                node.target = getattr(target.overloadpacket, form)

    def _import_argument(
        self, loc: ir.Location, arg: Any, expected_jit_type: Any = None
    ) -> ir.Value:
        """In `size - x` the size stands where the schema has a tensor.

        So does the number in `0.1 - x`, which upstream makes a float32 even beside a float64.
        """
        is_symbolic = isinstance(_example(arg), torch.SymInt | torch.SymFloat)
        is_double = isinstance(arg, float) and torch.float64 in self.operand_dtypes
        if isinstance(expected_jit_type, torch.TensorType) and (is_symbolic or is_double):
            return scalars.as_tensor(self._value(arg))
        is_bound = isinstance(arg, bool) and str(expected_jit_type) == "Optional[number]"
        return super()._import_argument(loc, int(arg) if is_bound else arg, expected_jit_type)

    def _value(self, argument: Any) -> ir.Value:
        return self._import_argument(ir.Location.current, argument)

    def _message(self, text: Any = "an assertion failed") -> str:
        return text if text.startswith(self.prefix.rstrip(": ")) else self.prefix + text

    def _bind_symbol(self, symbol: sympy.Basic, value: ir.Value, dim: int | None) -> None:
        read = scalars.as_number if dim is None else functools.partial(build.size_of, dim=dim)
        self.symbols.setdefault(symbol, lambda: read(value))

    def _check_assumptions(self) -> None:
        """Each is checked as soon as its symbols have values, before any op that relies on it."""
        ready = [a for a in self.pending if self._can_evaluate(a.condition)]
        for assumption in ready:
            self.pending.remove(assumption)
            with _location(assumption.lines):
                condition = scalars.evaluate(assumption.condition, self.symbols)
                require(condition, self._message(assumption.message))

    def _import_literal(self, py_value: Any, info: Any = None) -> ir.Value:
        """Upstream goes through a Python list, which is slow and alters NaNs."""
        if not isinstance(py_value, torch.Tensor):
            return super()._import_literal(py_value, info)
        if id(py_value) not in self.literals:
            self.literals[id(py_value)] = (py_value, self._literal(py_value))
        return self.literals[id(py_value)][1]

    def _literal(self, tensor: torch.Tensor) -> ir.Value:
        value_type = self._cc.tensor_to_vtensor_type(tensor)
        if tensor.is_complex():  # as pairs, which every target can hold
            pairs = torch.view_as_real(tensor.resolve_conj())
            return create("torch.aten.view_as_complex", value_type, self._literal(pairs))
        is_weight = tensor.is_floating_point() and tensor.numel() > _INLINE_ELEMENTS
        if self.weights is None or not is_weight:
            return create("torch.vtensor.literal", value_type, value=_elements(tensor))
        name = f"parameter_{len(self.weights)}"
        copy = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)  # it may change
        self.weights[name] = copy.view(torch.uint8).numpy()
        return build.named_weight(name, value_type)


def _elements(tensor: torch.Tensor) -> ir.Attribute:
    tensor_type = fx_importer.create_mlir_tensor_type(tensor)
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    if tensor.dtype == torch.bool:
        return ir.DenseElementsAttr.get(dense.numpy(), type=tensor_type)
    raw = dense.reshape(-1).view(torch.uint8).numpy() if dense.numel() else b""
    # On TOSA and StableHLO, a resource of uint8 comes out with a mismatched type.
    if tensor.numel() <= _INLINE_ELEMENTS or tensor.dtype == torch.uint8:
        return ir.DenseElementsAttr.get(raw, type=tensor_type)
    return ir.DenseResourceElementsAttr.get_from_buffer(raw, "weight", tensor_type, alignment=16)


def _example(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def _operands(node: Node) -> Iterator[Any]:
    for argument in node.args:
        yield from argument if isinstance(argument, list | tuple) else [argument]


def _is_shape(node: Any) -> bool:
    """A list of sizes, of which each is imported where it is read."""
    return node.target is aten.size.default


def _is_integral(argument: Any) -> bool:
    return isinstance(_example(argument), int | torch.SymInt | torch.SymBool)
