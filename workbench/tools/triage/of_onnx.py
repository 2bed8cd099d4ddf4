"""An ONNX model as a graph. ONNX Runtime runs it node by node, so that any node may be unknown."""

import contextlib
import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from workbench.checking.cases import onnx_models, remembered, size_hints
from workbench.checking.cases.model_inputs import ModelInputs, Shapes
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import Outcome
from workbench.errors import NoReference, Origin, WorkbenchError
from workbench.support import progress, tensors
from workbench.support.as_code import as_text
from workbench.support.common.onnx_graph import captured, onnx_inputs, onnx_name, onnx_nodes, reads
from workbench.support.common.records import Known
from workbench.support.process import jobs
from workbench.support.sources import weights
from workbench.support.sources.load import is_model
from workbench.tools.triage.graph import (
    MOST_FLOATS,
    OTHER_SHAPE,
    RANDOM_IN_ONNX,
    Graph,
    GraphOp,
    Subgraph,
    has_nan,
    is_setting,
)


def of_model(
    model: Any, inputs: tuple, shapes: Shapes | None, seed: int, target: str, timeout: float | None
) -> Graph:
    whole = under_test.OnnxModel(model, None, [target], timeout)
    bare, held = _without_weights(model)
    names = [value.name for value in onnx_inputs(model.graph)]
    run = _Run(bare, timeout)

    def rejection(case: tuple) -> str:
        return run.rejection(
            dict(zip(names, tensors.map_given(tensors.to_numpy, case), strict=True)) | held
        )

    if not (given := whole.checked(whole.by_position(inputs, shapes))) and names:
        made_up = ModelInputs(model, *whole.known)
        run.declared = size_hints.declared_shapes(model.graph) if made_up.hints else {}
        try:
            given = made_up.telling_case(seed, rejection, lambda: has_nan(run.values.values()))
        except NoReference as error:  # what does not lower needs no values
            run.rejection(held, goes_on=True)
            (graph := OnnxGraph(run, target)).notes.append(error.summary)
            graph.whole = Subgraph(None, lambda: whole, None)
            return graph
    elif len(given) != len(names):
        raise WorkbenchError(f"the model takes {len(names)} input(s), not {len(given)}: {names}")
    elif words := rejection(
        ModelInputs(model, dict(zip(names, given, strict=True))).complete or ()
    ):
        raise NoReference(f"the reference rejects these inputs: {words}")
    graph = OnnxGraph(run, target)
    graph.whole = Subgraph(None, lambda: whole, given)
    return graph


class _Run:
    def __init__(self, model: Any, timeout: float | None) -> None:
        self.model, self.timeout = model, timeout
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        self.values: dict[str, Any] = {}
        self.declared: dict[str, list[int]] = {}  # the shapes that made-up inputs must lead to
        self.unknown: dict[str, str] = {}  # the ops that ONNX Runtime lacks, with its words

    def rejection(self, given: Mapping[str, Any], goes_on: bool = False) -> str:
        self.values = values = {**given, **self.constants}
        with progress.counted("running the reference", len(self.model.graph.node)) as advance:
            for node in self.model.graph.node:
                try:
                    if all(values.get(name) is not None for name in reads(node)):
                        results = references.onnx_node(self.model, node, values, self.timeout)
                        pairs = zip(node.output, results, strict=True)
                        values.update(pair for pair in pairs if _holds_arrays(pair[1]))
                except NoReference as error:
                    self.unknown.setdefault(onnx_name(node), error.summary)
                except WorkbenchError as error:
                    if not goes_on:
                        return f"at {onnx_name(node)} {_label(node)}: {error.summary}"
                for name in (n for n in node.output if n in values and n in self.declared):
                    if not goes_on and [*np.shape(values[name])] != self.declared[name]:
                        return f"at {onnx_name(node)} {_label(node)}: {OTHER_SHAPE}"
                advance()
        return ""


class OnnxGraph(Graph):
    def __init__(self, run: _Run, target: str) -> None:
        self.model, self.timeout, values = run.model, run.timeout, run.values
        seen = {name: onnx_models.type_for(x) for name, x in values.items() if x is not None}
        job = "onnx.survey.survey", self.model.SerializeToString(), seen
        self.known: dict[str, Known] = jobs.call(*job, stage="load")
        constants = set(run.constants)
        self.nodes, steps = [], list[GraphOp]()
        for node in self.model.graph.node:
            made = [name for name in node.output if name]
            is_folded = all(name in self.known and self.known[name].is_constant for name in made)
            if (is_folded or node.op_type == "Constant") and all(name in values for name in made):
                constants.update(made)  # it never reaches the compiler as an op
            else:
                about = onnx_name(node), Origin(names=(f"ONNX node {_label(node)}",))
                steps.append(GraphOp(len(steps), *about, reads(node), made, self._role(node)))
                self.nodes.append(node)
        arrays = ((name, values[name]) for name in constants)
        self.settings = {name: x for name, x in arrays if is_setting(x.size, x.dtype.kind in "fV")}
        super().__init__(steps, (v.name for v in self.model.graph.output), values, target)
        self.notes = [f"there is no reference for {op}: {why}" for op, why in run.unknown.items()]

    def _role(self, node: Any) -> Any:
        inner = (n for attribute in node.attribute for n in onnx_nodes(attribute.g))
        if any(onnx_name(part).startswith(RANDOM_IN_ONNX) for part in [node, *inner]):
            return "random"
        known = self.known.get(node.output[0]) if node.output else None
        return "size" if known and known.holds_sizes else "op"

    def _type(self, name: str) -> Any:
        value, known = self.values.get(name), self.known.get(name)
        if known and (value is None or len(known.type.tensor_type.shape.dim) == np.ndim(value)):
            return known.type
        return None if value is None else onnx_models.type_for(value)

    def _cut(
        self, steps: list[GraphOp], inputs: list, outputs: list, values: Mapping
    ) -> Subgraph | None:
        settings = {name: self.settings[name] for name in inputs if name in self.settings}
        given = {name: self._type(name) for name in inputs if name not in settings}
        if any(value_type is None for value_type in given.values()):
            return None
        known = {name: self.known.get(name) for name in outputs}
        made = {name: k.type if k and k.is_inferred else None for name, k in known.items()}
        nodes = [self.nodes[step.number] for step in steps]
        foreign = (name for node in nodes if node.domain for name in node.output)
        made |= {name: self._type(name) for name in foreign if name in made and not made[name]}
        model = onnx_models.of_nodes(self.model, nodes, given, made, settings)
        case = None
        with contextlib.suppress(WorkbenchError):  # one is missing, or is no tensor of numbers
            case = tuple(tensors.to_torch(values.get(name)) for name in given)
        tested = functools.partial(under_test.OnnxModel, model, None, [self.target], self.timeout)
        read, results = (", ".join(_in_words(self._type(v)) for v in s) for s in (inputs, outputs))
        return Subgraph(
            model.SerializeToString(), tested, case, f"({read}) -> ({results})", outputs
        )

    def smallest(self, oracle: Oracle, failure: Outcome) -> Outcome:
        """As a case of the op, whose model is fitted to inputs of any shape."""
        model = oracle.tested.source((), False)[0]
        tested = under_test.of_op(onnx_name(model.graph.node[-1]), [], self.timeout)
        tested.tables = oracle.tested.tables
        sizes = (d for value in model.graph.input for d in value.type.tensor_type.shape.dim)
        config = failure.config._replace(dynamic=not all(d.HasField("dim_value") for d in sizes))
        other = Oracle(tested, oracle.required, oracle.timeout, oracle.tolerance)
        again = other.attempt(config, (model, *failure.inputs))
        return super().smallest(*((other, again) if again.is_like(failure) else (oracle, failure)))

    def reproducer(self, subgraph: Subgraph, failure: Outcome) -> str:
        model, inputs = subgraph.tested().source((), False)[0], failure.inputs
        if inputs and is_model(inputs[0]):
            inputs = inputs[1:]
            model = onnx_models.fitted(model, inputs, failure.config.dynamic)
        bare, held = _without_weights(model)
        bare, quantised = weights.of_model(bare, total=0, only_floats=False)
        return remembered.with_inputs(as_text(bare), "#", () if held or quantised else inputs)

    def inside(self, step: GraphOp) -> list[Graph]:
        node = self.nodes[step.number]
        bodies = {a.name: a.g for a in node.attribute if a.HasField("g")}
        if node.op_type == "If" and node.input[0] in self.settings:
            bodies.pop("else_branch" if self.settings[node.input[0]].all() else "then_branch", None)
        return [graph for body in bodies.values() if (graph := self._of_body(node, body))]

    def _of_body(self, node: Any, body: Any) -> Graph | None:
        """On the values of its first iteration, or on those that it would have if it were taken."""
        body, outer = copy.deepcopy(body), captured(body)
        first = list(zip(body.input, self._first_iteration(node), strict=False))
        given = {value.name: array for value, (array, _) in first}
        for value, (_, value_type) in first:
            value.type.CopyFrom(value_type or value.type)
        for name in outer:
            if name in self.settings:
                body.initializer.append(onnx.numpy_helper.from_array(self.settings[name], name))
            elif value_type := self._type(name):
                body.input.add(name=name, type=value_type)
                given[name] = self.values.get(name)
            else:
                return None
        kept = {name: getattr(self.model, name) for name in ("opset_import", "functions")}
        run = _Run(
            onnx.ModelProto(graph=body, ir_version=self.model.ir_version, **kept), self.timeout
        )
        run.rejection(given, goes_on=True)
        return OnnxGraph(run, self.target)

    def _first_iteration(self, node: Any) -> list[tuple[Any, Any]]:
        """The value and the type of each input of a body."""
        scans = {a.name: a.i for a in node.attribute}.get("num_scan_inputs", 0)
        given = node.input[2:] if node.op_type == "Loop" else node.input[: len(node.input) - scans]
        pairs = zip(given, node.output, strict=False)
        carried = [(self.values.get(old), self._type(new) or self._type(old)) for old, new in pairs]
        if node.op_type == "Loop":
            own = [np.array(0, np.int64), np.array(True)]
            return [*((x, onnx_models.type_for(x)) for x in own), *carried]
        axes = {a.name: a.ints for a in node.attribute}.get("scan_input_axes", [0] * scans)
        scanned: Any = zip(map(self.values.get, node.input[len(given) :]), axes, strict=False)
        rows = [np.take(x, 0, axis) if np.size(x) > 1 else None for x, axis in scanned]
        return [*carried, *((x, x is not None and onnx_models.type_for(x)) for x in rows)]

    def case(self, step: GraphOp) -> tuple | None:
        subgraph = self.subgraph([step])
        if not subgraph or subgraph.inputs is None:
            return None
        return subgraph.tested().source((), False)[0], *subgraph.inputs


def _without_weights(model: Any) -> tuple[Any, dict]:
    return weights.of_model(model, MOST_FLOATS + 1, total=0)


def _holds_arrays(value: Any) -> bool:
    """The maps that a classifier ends with do not."""
    return all(map(tensors.is_array, value if isinstance(value, list) else [value]))


def _label(node: Any) -> str:
    return node.name or ", ".join(node.output)


def _in_words(value_type: Any) -> str:
    if value_type is None or not value_type.HasField("tensor_type"):
        return "sequence" if value_type else "unknown"
    declared = value_type.tensor_type
    sizes = (str(d.dim_value) if d.HasField("dim_value") else "?" for d in declared.shape.dim)
    return f"{onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name}[{','.join(sizes)}]"
