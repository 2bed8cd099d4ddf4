"""A function of the torch dialect as a graph. The worker cuts the subgraphs."""

import contextlib
import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch

from workbench.checking.cases import onnx_models, remembered
from workbench.checking.cases.model_inputs import ModelInputs, Shapes
from workbench.checking.oracle import under_test
from workbench.checking.oracle.outcome import Outcome
from workbench.core.lowering import Lowering
from workbench.errors import NoReference, WorkbenchError, first_line
from workbench.support import tensors
from workbench.support.common.records import ELIDED, OWN, ListedOp, Listing
from workbench.support.common.signature import Signature, ValueType
from workbench.support.process import jobs
from workbench.support.sources import weights
from workbench.tools.triage import eager_ir
from workbench.tools.triage.graph import (
    OTHER_SHAPE,
    RANDOM_IN_ONNX,
    Graph,
    GraphOp,
    Subgraph,
    has_nan,
    is_setting,
)

_RANDOM = (*RANDOM_IN_ONNX, "aten.rand", "aten.bernoulli", "aten.uniform", "aten.normal")
_UNSPECIFIED = ("aten.empty", "aten.new_empty")


def of_source(
    source: Any, inputs: tuple, shapes: Shapes | None, seed: int, target: str, timeout: float | None
) -> list[Graph]:
    lowering, graphs = Lowering(target, OWN, timeout, {}), list[Graph]()
    listings = []
    for state in lowering.load(source):
        text = jobs.call("ir.printing.to_text", state.code, {}, stage="load")
        held = lowering.weights | weights.data_in(text)
        listed = jobs.call("ir.listing.functions", state.code, stage="load")
        listings += [(state.code, listing, held) for listing in listed]
    if (inputs or shapes) and len(listings) > 1:
        raise WorkbenchError(
            "inputs are for one function, and here are several: keep only that one"
        )
    for code, listing, held in listings:
        graph = MlirGraph(code, listing, held, target)
        case = graph.run(inputs, shapes, seed)
        graph.whole = graph.as_a_whole(source if len(listings) == 1 else None, case)
        graphs.append(graph)
        if elided := sum(data is None for data in held.values()):
            graph.notes.append(f"seeded values stand for {elided} constant(s) without data")
    return graphs


class MlirGraph(Graph):
    def __init__(self, code: bytes, listing: Listing, held: weights.Weights, target: str) -> None:
        self.code, self.listing, self.held = code, listing, held
        self.constants: dict[str, Any] = {}
        for op in filter(eager_ir.is_constant, listing.ops):
            with contextlib.suppress(NoReference):
                self.constants[op.results[0]] = eager_ir.constant(
                    op, self._type(op.results[0]), held
                )
        self.listed = [op for op in listing.ops if not self._is_weight(op)]
        steps = []
        for number, op in enumerate(self.listed):
            reads = [*op.operands, *(value for block in op.blocks for value in block.captured)]
            steps.append(GraphOp(number, op.name, op.origin, reads, op.results, self._role(op)))
        super().__init__(steps, listing.returned, dict(self.constants), target)

    def _type(self, value: str) -> Any:
        text = self.listing.types[value]
        return ValueType.parse(text) or ValueType.parse_builtin(text)

    def _is_weight(self, op: ListedOp) -> bool:
        if not eager_ir.is_constant(op) or not (found := self._type(op.results[0])):
            return False
        return not is_setting(math.prod(size or 1 for size in found.shape), "float" in found.dtype)

    def _role(self, op: ListedOp) -> Any:
        types = [self.listing.types[value] for value in op.results]
        if eager_ir.is_constant(op) or not any(re.match(r"!torch.v?tensor", t) for t in types):
            return "helper"
        if op.name.startswith((*_RANDOM, *_UNSPECIFIED)):
            return "random"
        return "size" if re.fullmatch(r"!torch.vtensor<\[\d?\],si64>", types[0]) else "op"

    def run(self, inputs: tuple, shapes: Shapes | None, seed: int) -> tuple | None:
        """Gives every op its values. Returns the inputs, if there are any that will do."""
        types = list(map(self._type, self.listing.arguments))
        if None in types:
            self.notes.append(f"@{self.listing.name} has an argument that cannot be given a value")
            return None
        if inputs:
            Signature(self.listing.name, (*types,), ()).check([*map(tensors.to_numpy, inputs)])
            if words := self._rejection(inputs := tuple(map(tensors.to_torch, inputs))):
                raise NoReference(f"the reference rejects these inputs: {words}")
            return inputs
        try:
            return ModelInputs(self._outline(), {}, shapes).telling_case(
                seed, self._rejection, lambda: has_nan(self.values.values())
            )
        except NoReference as error:
            self.notes.append(error.summary)
            self.values = dict(self.constants)
            return None

    def _outline(self) -> Any:
        """An ONNX model with its types and its edges, for which inputs can be made up."""
        model = onnx.ModelProto()
        names = {v: f"arg{n}" for n, v in enumerate(self.listing.arguments)}
        for value in (value for value in self.listing.types if self._type(value)):
            shape, dtype, _ = self._type(value)
            element = onnx_models.element_type(getattr(torch, dtype))
            info = onnx.helper.make_tensor_value_info(names.get(value, value), element, shape)
            (model.graph.input if value in names else model.graph.value_info).append(info)
        for op in self.listing.ops:
            model.graph.node.add(input=[names.get(v, v) for v in op.operands], output=op.results)
        return model

    def _rejection(self, case: tuple) -> str:
        self.values = self.constants | self._bound(self.listing.arguments, case)
        self.notes, unknown = [], dict[str, str]()
        for op in self.listing.ops:
            try:
                with torch.no_grad():
                    self._evaluate(op, self.values)
            except NoReference as error:
                unknown |= {op.name: error.summary} if op.results else {}
            except Exception as error:
                return f"at {op.name}: {first_line(error)}"
            for name in op.results:
                found, declared = tensors.type_of(self.values.get(name)), self._type(name)
                if found and declared and not found.scalar and not found.agrees_with(declared):
                    return f"at {op.name}: {OTHER_SHAPE}"
        self.notes = [f"there is no reference for {op}: {why}" for op, why in unknown.items()]
        return ""

    def _bound(self, names: Sequence[str], case: Sequence) -> dict[str, Any]:
        pairs = zip(names, case, strict=True)
        return {name: x.item() if self._type(name).scalar else x for name, x in pairs}

    def _evaluate(self, op: ListedOp, values: dict) -> None:
        if not eager_ir.is_constant(op) and all(name in values for name in op.operands):
            found = eager_ir.results(op, [values[name] for name in op.operands], self.listing)
            made = [name for name in op.results if self.listing.types[name] != "!torch.none"]
            for name, x in zip(made, found, strict=True):
                given, declared = tensors.type_of(x), self._type(name)
                if given and declared and given.dtype != declared.dtype:
                    raise NoReference(f"it is declared as {declared.dtype}, not {given.dtype}")
                values[name] = x

    def _tested(self, source: Any, ops: list, inputs: list, outputs: list) -> under_test.UnderTest:
        def reference(*case: torch.Tensor) -> list:
            values = self.constants | self._bound(inputs, case)
            for op in (op for op in ops if op.results):
                self._evaluate(op, values)
            return [values[name] for name in outputs]

        is_known = all(name in self.values for name in outputs)
        name = f"@{self.listing.name}"
        return under_test.UnderTest(
            name, source, reference if is_known else under_test.unknown, [self.target]
        )

    def as_a_whole(self, source: Any, case: tuple | None) -> Subgraph | None:
        """One of several functions cannot be run by its source, and so is all its ops."""
        if source is None:
            read = [*(value for step in self.steps for value in step.reads), *self.listing.returned]
            inputs = [value for value in dict.fromkeys(read) if value not in self.makers]
            return self._cut(self.steps, inputs, list(self.listing.returned), self.values)
        parts = self.listed, self.listing.arguments, self.listing.returned
        return Subgraph(None, functools.partial(self._tested, source, *parts), case)

    def _cut(
        self, steps: list[GraphOp], inputs: list, outputs: list, values: Mapping
    ) -> Subgraph | None:
        ops, types = [self.listed[step.number] for step in steps], self.listing.types
        outputs = [name for name in outputs if types[name] != "!torch.none"]
        job = "ir.listing.extracted", self.code, [op.number for op in ops], inputs, outputs
        text = jobs.call(*job, stage="load")
        text = weights.with_data(text, {} if weights.data_in(text) else self.held)
        case = None
        with contextlib.suppress(WorkbenchError):  # one is missing
            case = tuple(tensors.to_torch(values.get(name)) for name in inputs)
        read, made = (
            ", ".join(str(self._type(v) or types[v]) for v in s) for s in (inputs, outputs)
        )
        tested = functools.partial(self._tested, text, ops, inputs, outputs)
        return Subgraph(text, tested, case, f"({read}) -> ({made})", outputs)

    def reproducer(self, subgraph: Subgraph, failure: Outcome) -> str:
        text = subgraph.tested().source((), False)[0]
        if subgraph.key is None:
            (state,) = Lowering(self.target, OWN, None, {}).load(text)
            text = jobs.call("ir.printing.to_text", state.code, ELIDED, stage="printing")
        return remembered.with_inputs(text, "//", failure.inputs)

    def inside(self, step: GraphOp) -> list[Graph]:
        """Each has the constants that it uses, but no values."""
        constants = {op.results[0]: op for op in self.listing.ops if eager_ir.is_constant(op)}
        graphs: list[Graph] = []
        for block in self.listed[step.number].blocks:
            used = [constants[name] for name in block.captured if name in constants]
            graphs.append(
                MlirGraph(
                    self.code, block._replace(ops=[*used, *block.ops]), self.held, self.target
                )
            )
        return graphs

    def case(self, step: GraphOp) -> tuple | None:
        op = self.listed[step.number]
        if op.blocks or not all(name in self.values for name in op.operands):
            return None
        operands = [self.values[name] for name in op.operands]
        if not op.name.startswith("onnx."):
            return eager_ir.aten_case(op, operands)
        settings = {name: None for name in self.constants if name in self.makers}
        return eager_ir.onnx_case(op, operands, self.listing, settings)
