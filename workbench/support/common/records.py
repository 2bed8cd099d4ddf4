"""What the host and the worker tell each other. In all of them a module is bytecode."""

import functools
import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import Diagnostic, Origin
from workbench.support.common.containers import Containers
from workbench.support.common.signature import Signature, ValueType
from workbench.support.common.targets import Target

OURS, UPSTREAM, EXTERNAL = "ours", "upstream", "opt"  # the names of compilers
SUBGRAPH_CALL = "workbench.subgraph"  # in a trace, where a region of the replaced op is to go
LEFT_TO_UPSTREAM = "wb.upstream()"  # names the location of each op that was made under it
IN_A_BODY = "ONNX's function"  # names that of each op of one
CYCLE = "the decompositions form a cycle"
MAX_DEPTH = 32  # of decompositions inside decompositions
RUNTIME, EVALUATOR = "ONNX Runtime", "onnx.reference"  # the references of a model
ELIDED = {"large_elements_limit": 64, "large_resource_limit": 64}  # options of printing
# A server that dies of one of these is forked again, which is quicker than a new worker.
FAULTS = (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE, signal.SIGILL, signal.SIGBUS)

Timed = tuple[list[np.ndarray], list[float]]  # a function's results, and the seconds of each call


class Step(NamedTuple):
    """What the worker is doing, so that the host can tell what it died of."""

    stage: str
    command: Sequence[str] = ()  # repeats the step, given the file of its input
    probe: str = ""  # a pipeline on which each op of that input can be tried alone
    reads_stdin: bool = False  # and so takes no file name


class ExternalOpt(NamedTuple):
    """The user's own compiler: a command from IR on standard input to IR on standard output."""

    words: tuple[str, ...]
    folder: str  # the host's, with its environment, since the worker may be older than either
    environment: tuple[tuple[str, str], ...]

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0])

    @property
    def is_build(self) -> bool:
        """A bare path, which is given the target's pipelines."""
        return len(self.words) == 1

    def __repr__(self) -> str:  # the environment may hold secrets
        return f"<opt {self.words}>"


class Compiler(NamedTuple):
    """Whose lowering applies: the workbench's, stock torch-mlir's, or an external tool's."""

    name: str = OURS
    workarounds: bool = True  # of the lowerings. A runner always has its own.
    disabled: frozenset[str] = frozenset()  # single workarounds, by name
    keep: frozenset[str] = frozenset()  # the ops that stay whole, for the user's own backend
    opt: ExternalOpt | None = None
    must_replace: str | None = None  # the op that `opt` is tested on, or "" if any will do

    @property
    def is_ours(self) -> bool:
        return self.name == OURS


OWN, STOCK = Compiler(), Compiler(UPSTREAM, workarounds=False)


class Plan(NamedTuple):
    """What the worker must know to lower a module."""

    target: Target
    compiler: Compiler
    ops: tuple[str, ...]  # those that have a decomposition
    partial: tuple[str, ...]  # those of `ops` that have an `only`, so upstream may lower them
    old_opsets: tuple[tuple[str, range], ...]  # in which an ONNX op is wanted unconverted
    audited: frozenset[str]  # the ops whose upstream patterns the audit has passed


class Invocation(NamedTuple):
    """Of an external tool, on one module."""

    words: tuple[str, ...]
    given: str


@dataclass
class Constant:
    """A tensor that an ONNX op has as an attribute, or as an operand, as its axes may be."""

    type: ValueType
    values: list

    def array(self) -> np.ndarray:
        return np.array(self.values, self.type.dtype).reshape(self.type.shape)  # type: ignore[arg-type]


@dataclass
class Body:
    signature: Signature
    constant_results: list[Constant | None]


@dataclass
class Site:
    """One use of an op. An operand is a Python constant, a ValueType, a Constant, or a list."""

    name: str
    operands: list[Any]
    attributes: dict[str, Any]
    subgraphs: list[Body]
    results: list[ValueType | None]
    returns_list: bool
    obstacle: str  # why it cannot be traced as it stands, if it cannot
    origin: Origin = field(repr=False)
    opset: int = 0  # of an ONNX op's domain
    is_trusted: bool = False  # whether upstream takes it if no decomposition does

    @functools.cached_property
    def key(self) -> str:
        """Sites with one key share one trace."""
        return repr(self)


def cycle_in(chain: Sequence[Site]) -> Sequence[Site]:
    """Each site is in the trace of the one before. These are those that lead back, if any do."""
    keys = [site.key for site in chain]
    start = keys.index(keys[-1])
    return chain[start:] if start < len(chain) - 1 else chain[:4] if len(chain) > MAX_DEPTH else ()


class ModuleState(NamedTuple):
    """A module on its way through load, decompose and lower."""

    code: bytes
    functions: dict[str, tuple[list[str], list[str]]]  # the declared types of inputs and results
    entry: str  # `<entry>-to-torch-backend-pipeline` takes it to torch-mlir's backend contract
    has_onnx: bool  # still to be converted
    wanted: Sequence[tuple[Site, ...]] = ()  # to be traced first, each after those that it is in
    rounds: int = 0  # of that pipeline, so far
    dtypes: frozenset[str] = frozenset()  # that it computed on before the first round
    broadcasting: frozenset[str] = frozenset()  # the locations of ops at which a `?` may be 1
    containers: Containers = Containers()  # of an ONNX model
    workarounds: tuple[str, ...] = ()  # the reported ones, so far
    declined: frozenset[str] = frozenset()  # ops that are left to upstream at some node


class TosaRequirements(NamedTuple):
    version: str
    profiles: tuple[str, ...]
    extensions: tuple[str, ...]
    level: str

    def __or__(self, other: "TosaRequirements") -> "TosaRequirements":
        """What a consumer of both modules must support."""
        return TosaRequirements(
            max(self.version, other.version),
            tuple(dict.fromkeys(self.profiles + other.profiles)),
            tuple(dict.fromkeys(self.extensions + other.extensions)),
            self.level if self.level == other.level else "none",
        )

    def __str__(self) -> str:
        return (
            f"TOSA {self.version}, level {self.level}, profiles: {', '.join(self.profiles)}, "
            f"extensions: {', '.join(self.extensions) or 'none'}"
        )


class Lowered(NamedTuple):
    torch: bytes
    code: bytes  # for the target
    functions: dict[str, tuple[list[str], list[str]]]  # as in a ModuleState, from the torch stage
    workarounds: Sequence[str] = ()  # the reported ones that changed something
    dropped_checks: Sequence[str] = ()


class Portable(NamedTuple):
    """A module as it is printed, and what stock IREE needs for it."""

    code: bytes
    iree_flags: Sequence[str]
    has_risky_loops: bool


class Recipe(NamedTuple):
    """What a runner is to build."""

    runner: str
    code: bytes
    target: Target
    signature: Signature
    optimize: bool = False
    disabled: frozenset[str] = frozenset()  # as in a Compiler


class Build(NamedTuple):
    """What a runner made of a module."""

    artifact: Any
    checks: list[Diagnostic]  # by the number that a failed one prints
    flushes_subnormals: bool  # whether it takes a subnormal for zero
    weights: list[tuple[str, ValueType]]  # which it takes after its own inputs


class Reproducer(NamedTuple):
    number: int
    name: str
    types: str
    origin: Origin
    code: bytes
    contains: frozenset[int]  # the other reproducers that had to come along


class Region(NamedTuple):
    kind: str  # function, loop, then or else
    about: str
    ops: int
    inside: list["Region"]


class Known(NamedTuple):
    """What is known of an ONNX value before the model runs."""

    type: Any  # a TypeProto
    is_inferred: bool  # and not just seen in a run
    is_constant: bool
    holds_sizes: bool


class ListedOp(NamedTuple):
    """Values go by names that are unique in their module."""

    name: str
    number: int
    resource: str  # whose data it holds, if any
    operands: list[str]
    results: list[str]
    attributes: dict[str, Any]
    origin: Origin
    blocks: list["Listing"]


class Listing(NamedTuple):
    """Of a function, or of a block in it."""

    name: str
    opset: int  # of its ONNX ops
    arguments: list[str]
    ops: list[ListedOp]
    returned: list[str]
    types: dict[str, str]
    captured: list[str]
