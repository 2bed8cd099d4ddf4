"""A torch callable, module or exported program as a graph of ATen ops."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from workbench.checking.cases import remembered
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.outcome import Outcome
from workbench.core import registry
from workbench.core.lowering import Lowering
from workbench.core.tracing import markers
from workbench.core.tracing.source import trace_of
from workbench.core.tracing.writes import mutates
from workbench.errors import NoReference, Origin, WorkbenchError, first_line
from workbench.support import as_code, frames, schemas, tensors
from workbench.support.common.records import ELIDED
from workbench.support.process import jobs
from workbench.support.torch_private.eager import OpOverload
from workbench.tools.triage.graph import Graph, GraphOp, Subgraph, is_setting
from workbench.tools.triage.recording import Recording


def of_source(source: Any, inputs: tuple, dynamic: Any, target: str) -> Graph:
    whole = under_test.find(source, None, [target], None, has_inputs=True)
    inputs = whole.checked(inputs)
    try:
        references.call(whole.reference, inputs)
    except Exception as error:
        raise NoReference(f"the reference rejects these inputs: {first_line(error)}") from error
    graph = None
    with contextlib.suppress(Exception):  # the whole then fails too, and says why
        graph = _traced(source, inputs, dynamic, target)
    if graph is None:
        run = Recording(whole.reference, inputs, bool(dynamic))
        graph = TorchGraph(run.graph, run.values, run.constants, target)
    graph.whole = Subgraph(None, lambda: whole, inputs, dynamic=dynamic)
    return graph


def _traced(source: Any, inputs: tuple, dynamic: Any, target: str) -> "TorchGraph | None":
    """Only a trace knows which sizes are `?`. Each op stays whole, as the user would name it."""
    kept = {*registry.functions_for(target), *get_decomposition_table()}
    trace = trace_of(source, inputs, dynamic, kept)
    if trace.graph.find_nodes(op="call_function", target=markers.MARK):
        return None
    parameters = trace.graph.find_nodes(op="placeholder")
    given = [*tensors.tensors_in(inputs), *trace.state]
    values = dict(zip(parameters, given, strict=True)) | trace.constants
    with torch.no_grad():
        for node in trace.graph.nodes:
            if node.op == "call_function" and node.target is not operator.getitem:
                _evaluate(node, values)
    return TorchGraph(trace.graph, values, trace.constants, target, is_traced=True)


class TorchGraph(Graph):
    def __init__(
        self, graph: fx.Graph, values: dict, constants: dict, target: str, is_traced: bool = False
    ) -> None:
        self.is_traced = is_traced
        self.settings = {
            node: x for node, x in constants.items() if is_setting(x.numel(), x.is_floating_point())
        }
        calls = (node for node in graph.nodes if node.op == "call_function")
        self.nodes = [node for node in calls if node.target is not operator.getitem]
        steps = []
        for number, node in enumerate(self.nodes):
            made = [v for v in [node, *_items(node)] if torch.is_tensor(values.get(v))]
            is_random = "empty" in str(node.target) or _draws(node, values)
            role: Any = "helper" if not made else "random" if is_random else "op"
            about = schemas.op_name(node.target), Origin(node.meta.get("lines", ()))
            reads, makes = _names(node.all_input_nodes), _names(made or [node, *_items(node)])
            steps.append(GraphOp(number, *about, reads, makes, role))
        self.named = {node.name: node for node in graph.nodes}
        returned = (v for node in graph.find_nodes(op="output") for v in node.all_input_nodes)
        by_name = {node.name: value for node, value in values.items()}
        super().__init__(steps, _names(returned), by_name, target)

    def _cut(
        self, steps: list[GraphOp], inputs: list, outputs: list, values: Mapping
    ) -> Subgraph | None:
        inputs, outputs = ([self.named[name] for name in side] for side in (inputs, outputs))
        settings = {node: self.settings[node] for node in inputs if node in self.settings}
        inputs = [node for node in inputs if node not in settings]
        ops = _Ops([self.nodes[step.number] for step in steps], inputs, settings, outputs)
        case = tuple(values[node.name].contiguous() for node in inputs)
        dynamic = list(map(_free_dimensions, inputs))
        key = repr((str(ops), [*map(tensors.type_of, case)], dynamic))
        tested = functools.partial(under_test.UnderTest, steps[-1].op, ops, ops, [self.target])
        read, results = (", ".join(map(self._in_words, side)) for side in (inputs, outputs))
        types = f"({read}) -> ({results})"
        return Subgraph(key, tested, case, types, _names(outputs), any(dynamic) and dynamic)

    def _in_words(self, node: fx.Node) -> str:
        value_type, free = tensors.type_of(self.values[node.name]), _free_dimensions(node)
        assert value_type
        shape = tuple(None if d in free else size for d, size in enumerate(value_type.shape))
        return str(value_type._replace(shape=shape))

    def reproducer(self, subgraph: Subgraph, failure: Outcome) -> str:
        """The imported IR, or Python if there is none."""
        source, inputs = (
            subgraph.tested().source((), False)[0],
            failure.inputs or subgraph.inputs or (),
        )
        lowering = Lowering(self.target, failure.config.compiler, None)
        try:
            (state,) = lowering.load(source, inputs, failure.config.dynamic)
        except WorkbenchError:
            return _Script.of(subgraph.tested().reference, inputs)
        text = jobs.call("ir.printing.to_text", state.code, ELIDED, stage="printing")
        return remembered.with_inputs(text, "//", (*tensors.tensors_in(failure.inputs),))

    def is_of_cutting(self, failure: Outcome) -> bool:
        return self.is_traced and failure.stage == "load" and failure.verdict == "crashed"


@dataclass(eq=False)
class _Ops:
    """Some nodes of a graph, as a function."""

    nodes: list[fx.Node]
    inputs: list[fx.Node]
    settings: dict[fx.Node, Tensor]
    outputs: list[fx.Node]

    def __call__(self, *given: Tensor) -> list:
        values = dict(zip(self.inputs, given, strict=True)) | self.settings
        for node in self.nodes:
            _evaluate(node, values)
        return [values[node] for node in self.outputs]

    def __str__(self) -> str:
        names = {node: f"x{n}" for n, node in enumerate(self.inputs)}
        lines = [f"def function({', '.join(names.values())}):"]
        names |= {node: as_code.as_python(x) for node, x in self.settings.items()}

        def spelt(value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(spelt, value))}]"
            return names[value] if isinstance(value, fx.Node) else as_code.as_python(value)

        for n, node in enumerate(self.nodes):
            words = [*map(spelt, node.args), *(f"{k}={spelt(v)}" for k, v in node.kwargs.items())]
            is_op = isinstance(node.target, OpOverload)
            op = as_code.as_python(node.target) if is_op else node.target.__name__  # type: ignore[union-attr]
            lines.append(f"    y{n} = {op}({', '.join(words)})")
            names |= {node: f"y{n}"} | {item: f"y{n}[{item.args[1]}]" for item in _items(node)}
        return "\n".join([*lines, f"    return {spelt(self.outputs)}"])


class _Script(str):
    """Python that repeats a failure. It can be called, and so is a source like any reproducer."""

    call: Callable

    @classmethod
    def of(cls, function: Callable, inputs: tuple) -> "_Script":
        is_own = isinstance(function, _Ops)
        code = as_code.script({} if is_own else {"function": function})
        call = f"workbench.emit(function, *{as_code.as_python(inputs, remembered.MOST_ELEMENTS)})"
        script = cls("\n\n".join([code, *([str(function)] if is_own else []), call]))
        script.call = functools.partial(function, *inputs)
        return script

    def __call__(self) -> Any:
        return self.call()


def _names(nodes: Iterable[fx.Node]) -> list[str]:
    return [node.name for node in nodes]


def _items(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _evaluate(node: fx.Node, values: dict) -> None:
    args: Any = fx.node.map_arg(node.args, values.__getitem__)
    kwargs: Any = fx.node.map_arg(node.kwargs, values.__getitem__)
    op: Any = node.target
    if isinstance(op, OpOverload) and mutates(node):
        args = (args[0].clone(), *args[1:])
    values[node] = frames.call_at(
        node.meta.get("lines", ()), functools.partial(op, **kwargs), *args
    )
    values.update({item: values[node][item.args[1]] for item in _items(node)})


def _draws(node: fx.Node, values: dict) -> bool:
    """Attention and dropout have the tag even where they draw nothing."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        before = torch.get_rng_state()
        _evaluate(node, {operand: values[operand] for operand in node.all_input_nodes})
        return "generator" in node.kwargs or not torch.get_rng_state().equal(before)


def _free_dimensions(node: fx.Node) -> list[int]:
    if value_type := tensors.type_of(node.meta.get("val")):
        return [dim for dim, size in enumerate(value_type.shape) if size is None]
    return node.meta.get("free", [])
