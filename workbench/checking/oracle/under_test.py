"""What is being checked: an ATen op, an ONNX op, an ONNX model, or any other source."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from workbench.checking.cases import onnx_models, samples
from workbench.checking.cases.model_inputs import ModelInputs, Shapes
from workbench.checking.oracle import conventions, eager_onnx, references
from workbench.core import registry
from workbench.core.calling import Convention
from workbench.core.table import candidates
from workbench.core.tracing import state
from workbench.errors import NoReference, WorkbenchError, first_line
from workbench.support import schemas, tensors
from workbench.support.common.onnx_graph import onnx_name, onnx_nodes
from workbench.support.common.records import OWN, Compiler
from workbench.support.sources.load import SUFFIXES, onnx_model
from workbench.support.torch_private import eager

_ONLY_A_GAP = "only the cases for which `only` holds were tried: pass inputs to check others"


def unknown(*inputs: Any) -> list:
    """The reference of MLIR that has none. It can still fail to load, to lower or to run."""
    return []


class UnderTest:
    """A source with its inputs. The subclasses can also find inputs of their own."""

    is_op = False
    entry: registry.Entry  # of an op
    tests_rejection = False  # whether a case that the reference rejects must raise here too
    arguments: Sequence[torch.Argument] = ()
    compare: Callable | None = None
    assume: Callable | None = None
    only: Callable | None = None  # of a decomposition that leaves other cases to upstream
    takes_any_candidate = False  # whether a case counts that the op's decomposition declines
    has_general = False  # whether the op's function for any target is among those tested
    screened_per_case = 20  # for each case compiled, how many are tried in eager mode

    def __init__(self, name: str, source: Any, reference: Callable, targets: Sequence[str]) -> None:
        self.name, self._source, self.reference = name, source, reference
        self.tables: dict[str, Any] = {target: registry.functions_for(target) for target in targets}
        self.in_float64 = references.in_float64(reference)
        self.prototypes: dict[str, Callable] = {}
        self.others: dict[str, str] = {}  # by target, a variant that takes the function's place
        self.compiler = OWN
        self.notes: list[str] = []

    def lower_with(self, compiler: Compiler, targets: Sequence[str]) -> None:
        """Stock torch-mlir is checked alone, and an external tool beside the prototypes."""
        tested = self.name if self.is_op else ""
        self.compiler = compiler._replace(must_replace=tested) if compiler.opt else compiler
        if compiler.is_ours:
            return
        if self.only or self.takes_any_candidate:
            self.assume = None  # it would hide upstream's faults
        prototypes = self.prototypes if compiler.opt and self.is_op and not self.only else {}
        self.widen(targets)
        self.prototypes = prototypes

    def widen(self, targets: Sequence[str]) -> None:
        """To every case on every target, whichever candidate takes it."""
        self.tables = {target: registry.functions_for(target) for target in targets}
        self.takes_any_candidate, self.only = True, None
        self.prototypes, self.others, self.notes = {}, {}, []

    def source(self, inputs: tuple, dynamic: Any) -> tuple[Any, Any]:
        """What to emit for a case, and emit's `dynamic`."""
        return self._source, dynamic

    def chooses_shapes(self, case: tuple) -> bool:
        """Whether the case is tried with static shapes and with `?` by default."""
        return False

    def function_for(self, target: str) -> Callable | None:
        """The Python that is traced, as a function of a case."""
        return self._source if callable(self._source) else None

    def require_reached(self, case: tuple) -> None:
        """Refuses a case on which the op under test does not run."""

    def target_of(self, prototype: str) -> str:
        """The first on which that function is compiled."""
        tables = self.tables.items()
        named = (target for target, table in tables if prototype in map(_name, table.values()))
        return next(named, next(iter(self.tables)))

    def is_traced_whole(self, case: tuple) -> bool:
        """Whether that function's intermediate values are all those of the compiled code."""
        return callable(self._source)

    def checked(self, case: Any) -> tuple:
        arrays = np.ndarray, np.generic
        return eager.pytree.tree_map_only(arrays, tensors.to_torch, tuple(case))

    def by_position(self, inputs: tuple, shapes: Shapes | None) -> tuple:
        """What the user gave, as one case; or none, if cases are to be made up."""
        if shapes:
            raise WorkbenchError("shapes are those of an ONNX model's inputs: pass the inputs here")
        return inputs

    def own_cases(self, count: int, seed: int) -> list[tuple]:
        return [()]

    def samples(self) -> list[tuple]:
        return []


class _Op(UnderTest):
    is_op = True

    def __init__(self, subject: Any, targets: Sequence[str], reference: Callable) -> None:
        self.entry, keys = registry.registration(subject) or (registry.Entry(subject), [None])
        op = self.entry.op
        super().__init__(schemas.op_name(op), reference, reference, targets)
        functions = [self.entry.functions.get(None)]
        self.has_general = schemas.is_op(subject) or subject is functions[0]
        if not schemas.is_op(subject):
            functions = [subject]
            self.tables = {t: table for t, table in self.tables.items() if {None, t} & set(keys)}
            if all(table.get(op) is not subject for table in self.tables.values()):
                # It has been replaced since, or a variant would hide it on every target.
                self.tables = {t: {**table, op: subject} for t, table in self.tables.items()}
            others = {t: table[op] for t, table in self.tables.items() if table[op] is not subject}
            self.others = {target: _name(f) for target, f in others.items()}
        self.tables = {target: table for target, table in self.tables.items() if op in table}
        functions += [table[op] for table in self.tables.values()]
        named = {_name(f): f for f in functions if f}
        self.prototypes = {name: self.on_case(f) for name, f in named.items()}

    def on_case(self, function: Callable) -> Callable:
        raise NotImplementedError

    def chooses_shapes(self, case: tuple) -> bool:
        return True

    def function_for(self, target: str) -> Callable | None:
        function = self.tables[target].get(self.entry.op) if self.compiler.is_ours else None
        return self.on_case(function) if function else next(iter(self.prototypes.values()), None)

    def own_cases(self, count: int, seed: int) -> list[tuple]:
        return list(map(self.checked, samples.declared(self.entry.cases, count, seed)))


class AtenOp(_Op):
    tests_rejection = True

    def __init__(self, subject: Any, op: Any, targets: Sequence[str]) -> None:
        if not eager.is_traceable(op):
            raise NoReference(f"eager torch cannot run {op}: check a model that holds the op")
        self.op = op
        self.arguments = eager.schema(op).arguments
        has_state = any(a.name == "running_mean" for a in self.arguments)
        super().__init__(subject, targets, self.on_case(_on_clones(op) if has_state else op))
        rule, holds = self.entry.compare or conventions.tie_rule(op), self.entry.assume
        self.compare = rule and self.on_case(rule, leading=2)
        if holds := holds or conventions.precondition(op):
            # A case that lacks an argument is for the reference to reject.
            least = sum(not a.has_default_value() for a in self.arguments)
            is_specified = self.on_case(holds)
            self.assume = lambda *case: len(case) < least or is_specified(*case)
        conditions = (registry.condition_of(op, table[op]) for table in self.tables.values())
        if only := next(filter(None, conditions), None):
            self.only = self.on_case(only)
            self.notes.append(_ONLY_A_GAP)

    def on_case(self, function: Callable, leading: int = 0) -> Callable:
        def call(*values: Any) -> Any:
            args, kwargs = schemas.bind(self.op, values[leading:])
            if leading and not _takes(function, *values[:leading], *args, **kwargs):
                return function(*values)  # a rule may take keyword-only arguments by position
            return function(*values[:leading], *args, **kwargs)

        call.__name__ = self.op.overloadpacket.__name__  # which names the emitted function
        call.__wrapped__ = function  # type: ignore[attr-defined]
        return call

    def checked(self, case: Any) -> tuple:
        if not isinstance(case, tuple | list) or len(case) > len(self.arguments):
            schema = eager.schema(self.op)
            raise WorkbenchError(f"each case must be a tuple of the arguments of {schema}")
        return super().checked(case)

    def samples(self) -> list[tuple]:
        return samples.opinfo(self.op)


class OnnxOp(_Op):
    """A case is a model that holds the op, and then the model's inputs."""

    screened_per_case = 5

    def __init__(self, subject: Any, targets: Sequence[str], timeout: float | None) -> None:
        def reference(model: Any, *inputs: torch.Tensor) -> list:
            return references.onnx_runtime(onnx_models.fitted(model, inputs), timeout)(*inputs)

        def in_float64(model: Any, *inputs: torch.Tensor) -> list:
            return references.onnx_in_float64(onnx_models.fitted(model, inputs), timeout)(*inputs)

        self.timeout = timeout
        super().__init__(subject, targets, reference)
        self.in_float64 = in_float64
        self.compare, self.assume = self.entry.compare, self.entry.assume
        self.takes_any_candidate = isinstance(subject, str) and self.entry.is_partial

    def on_case(self, function: Callable) -> Callable:
        call = functools.partial(eager_onnx.call, function, self.name, self.timeout)
        call.__wrapped__ = function  # type: ignore[attr-defined]
        return call

    def source(self, inputs: tuple, dynamic: Any) -> tuple[Any, Any]:
        return onnx_models.fitted(inputs[0], inputs[1:], bool(dynamic)), False

    def chooses_shapes(self, case: tuple) -> bool:
        return not onnx_models.has_subgraphs(case[0])

    def require_reached(self, case: tuple) -> None:
        if all(onnx_name(node) != self.name for node in case[0].graph.node):
            eager_onnx.require_reached(self.name, self.timeout, *case)

    def is_traced_whole(self, case: tuple) -> bool:
        return len(list(onnx_nodes(case[0].graph))) == 1

    def checked(self, case: Any) -> tuple:
        is_whole = isinstance(case, tuple | list) and case
        model = onnx_models.model_holding(case[0], self.name) if is_whole else None
        if model is None:
            raise WorkbenchError(
                f"each case must be a tuple of a model that holds {self.name}, and its inputs"
            )
        return super().checked([model, *case[1:]])

    def samples(self) -> list[tuple]:
        return samples.onnx_cases(self.name.removeprefix("onnx."))


class OnnxModel(UnderTest):
    screened_per_case = 2

    def __init__(
        self, model: Any, reference: Callable | None, targets: Sequence[str], timeout: float | None
    ) -> None:
        run = reference or references.onnx_runtime(model, timeout)
        super().__init__(model.graph.name, model, run, targets)
        if not reference:
            self.in_float64 = references.onnx_in_float64(model, timeout)
        self.known: tuple = ()  # of its inputs, by name: values and shapes

    def by_position(self, inputs: tuple, shapes: Shapes | None) -> tuple:
        is_by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        if inputs and not is_by_name:
            return super().by_position(inputs, shapes)
        self.known = inputs[0] if inputs else {}, shapes
        return ModelInputs(self._source, *self.known).complete or ()

    def own_cases(self, count: int, seed: int) -> list[tuple]:
        return ModelInputs(self._source, *self.known).cases(count, seed, self._rejection)

    def _rejection(self, case: tuple) -> str:
        try:
            references.call(self.reference, case)
        except NoReference:
            raise
        except Exception as error:
            return getattr(error, "summary", first_line(error))
        return ""


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def of_op(subject: Any, targets: Sequence[str] = (), timeout: float | None = None) -> UnderTest:
    """A decomposition, or an op, whether or not it has one."""
    found = registry.registration(subject)
    op = found[0].op if found else subject
    is_onnx = isinstance(op, str)
    return OnnxOp(subject, targets, timeout) if is_onnx else AtenOp(subject, op, targets)


def find(
    subject: Any,
    reference: Callable | None,
    targets: Sequence[str],
    timeout: float | None,
    compiler: Compiler = OWN,
    has_inputs: bool = False,
) -> UnderTest:
    op = op_of(subject)
    is_packet = isinstance(subject, eager.OpOverloadPacket)
    if op is None or (is_packet and has_inputs):  # which choose the overload
        tested = _of_source(subject, reference, targets, timeout)
    elif reference:
        raise WorkbenchError("an op's reference is the op itself: leave out reference=")
    else:
        tested = of_op(op, targets, timeout)
    is_bare = tested.is_op and not tested.entry.decompositions
    is_outside = has_inputs and tested.only and schemas.is_op(op)  # the inputs may be any
    tested.lower_with(compiler, targets)
    if compiler.is_ours and (is_bare or is_outside):
        tested.widen(targets)
    return tested


def op_of(subject: Any) -> Any:
    """The op that `subject` is or names, or `subject` if it is a decomposition; or else None."""
    if registry.registration(subject) or isinstance(subject, eager.OpOverload):
        return subject
    if isinstance(subject, eager.OpOverloadPacket):
        return getattr(subject, "default", None)
    is_name = isinstance(subject, str) and re.fullmatch(r"(aten|onnx)\.[\w.]+", subject)
    return registry.find_op(subject) if is_name and not subject.endswith(SUFFIXES) else None


def _takes(function: Callable, *args: Any, **kwargs: Any) -> bool:
    try:
        return bool(inspect.signature(function).bind(*args, **kwargs))
    except TypeError:
        return False


def _as_function(subject: Any) -> Any:
    if not isinstance(subject, torch.export.ExportedProgram):
        return subject
    module, convention = subject.module(), Convention.of_exported(subject)

    def function(*flat: Any) -> Any:
        args, kwargs = convention.nested(flat)
        return module(*args, **kwargs)

    return function


def _of_source(
    subject: Any, reference: Callable | None, targets: Sequence[str], timeout: float | None
) -> UnderTest:
    function = _as_function(subject)
    if callable(function):
        function = state.InEagerMode(function)
        found = UnderTest(_name(subject), subject, reference or function, targets)
        table = {op: d.function for op, d in candidates().items() if not (d.only or d.is_library)}
        found.prototypes["eager"] = references.with_prototypes(function, table)
        return found
    if (model := onnx_model(subject)) is not None:
        return OnnxModel(model, reference, targets, timeout)
    if reference is None:
        raise WorkbenchError(
            "MLIR has no reference of its own: pass reference=, a torch function of the same inputs"
        )
    return UnderTest("MLIR", subject, reference, targets)


def _on_clones(op: Any) -> Callable:
    """A normalization updates its statistics, which would make them further results."""
    return lambda *args, **kwargs: op(*tensors.map_tensors(args, lambda _, x: x.clone()), **kwargs)
