"""`opt=`: a lowering in which an external tool takes the place of our decompositions."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from workbench.core import registry
from workbench.core.lowering import Functions, Lowering, Module
from workbench.errors import Refusal, TimedOut, WorkbenchError
from workbench.support import schemas
from workbench.support.common.records import (
    EXTERNAL,
    STOCK,
    Compiler,
    ExternalOpt,
    Invocation,
    ModuleState,
)
from workbench.support.common.signature import ValueType
from workbench.support.common.targets import LINALG, TARGETS, TORCH
from workbench.support.process import jobs
from workbench.support.torch_private.eager import op_names

Opt = str | os.PathLike | Sequence[str | os.PathLike] | None

STAGE = "opt"
_OF_A_SHELL = {"|", "<", ">", "&&", ";", "2>&1"}


def compiler_for(
    decompose: bool = True, repairs: bool = True, opt: Opt = None, keep: Iterable = ()
) -> Compiler:
    """What the public arguments of those names ask for."""
    if names := frozenset(_names_of(keep)):
        if opt is not None or not decompose:
            raise WorkbenchError(
                "keep= is for our own lowering: leave out opt= and decompose=False"
            )
        return Compiler(workarounds=repairs, keep=names)
    if opt is not None:
        return Compiler(EXTERNAL, workarounds=False, opt=_found(opt))
    return Compiler(workarounds=repairs) if decompose else STOCK


def lowering_for(
    target: str | None, compiler: Compiler, timeout: float | None, table: Functions | None = None
) -> Lowering:
    """Without a `target` it goes where an external tool does, or else as far as it can."""
    if compiler.keep and (target := target or TORCH.name) != TORCH.name:
        raise WorkbenchError(f'{target} has no torch ops to keep whole: use target="torch"')
    if compiler.opt:
        return ExternalLowering(target, compiler, timeout)
    return Lowering(target or LINALG.name, compiler, timeout, table)


class ExternalLowering(Lowering):
    def __init__(self, target: str | None, compiler: Compiler, timeout: float | None) -> None:
        super().__init__(target or LINALG.name, compiler, timeout)
        assert compiler.opt
        self.external, self._follows = compiler.opt, target is None
        tested = compiler.must_replace
        self.kept = [registry.op_named(tested)] if tested and tested in op_names() else []
        self.invocation: Invocation | None = None
        self.written: str | None = None  # the target that the command itself lowers to

    def module(self, imported: ModuleState) -> Module:
        stages, replaced, lowered = super().module(imported)
        if self.written:
            del stages[TORCH.name]
        typed = {
            name: types
            for name, types in imported.functions.items()
            if all(ValueType.parse(text) for texts in types for text in texts)
        }
        return Module(stages, replaced, lowered._replace(functions=lowered.functions | typed))

    def prepare_report(self, state: ModuleState) -> None:
        self.stages = {"imported": state.code}
        self.invocation = self._afresh("invocation", state)

    def decompose(self, state: ModuleState) -> ModuleState:
        self.prepare_report(state)
        state, self.written = self._afresh("replaced", state, self.invocation)
        self.stages[STAGE] = state.code
        if self.written and self.written != self.plan.target.name:
            if not self._follows:
                summary = f"{self.external.name} writes {self.written}: make that the target"
                raise Refusal(summary, stage=STAGE)
            self.plan = self.plan._replace(target=TARGETS[self.written])
        return self._tracing_for("decompose.decompose", state) if state.has_onnx else state

    def _afresh(self, name: str, state: ModuleState, *args: Any) -> Any:
        """Never remembered, since nothing can tell that a build is as it was."""
        job: tuple = f"external.exchange.{name}", state, self.plan, self.external, *args
        try:
            return jobs.call(*job, stage=STAGE, timeout=self.timeout)
        except TimedOut as error:
            error.summary = f"{self.external.name} was stopped, since it {error.summary}"
            raise


def _names_of(ops: Iterable) -> Iterator[str]:
    """The name of an ATen op takes in its overloads."""
    for op in [ops] if isinstance(ops, str) else ops:
        name = schemas.op_name(op).removeprefix("torch.ops.").removeprefix("torch.")
        overloads = [n for n in op_names() if name in (n, n.rpartition(".")[0]) and "." in name]
        is_foreign = registry.ONNX_NAME.fullmatch(name) and not name.startswith("onnx.")
        yield from overloads or [name if is_foreign else schemas.op_name(registry.find_op(name))]


def _found(opt: Opt) -> ExternalOpt:
    first, *rest = _words(opt)
    first, beside_python = os.path.expanduser(first), os.path.dirname(sys.executable)
    path = shutil.which(first) or shutil.which(first, path=beside_python)
    if path is None:
        fault = "is not an executable file" if os.path.exists(first) else "was not found"
        remedy = "give the path of the program, such as build/bin/torch-mlir-opt"
        raise WorkbenchError(f"the command {first} {fault}: {remedy}", stage=STAGE)
    return ExternalOpt((os.path.abspath(path), *rest), os.getcwd(), tuple(os.environ.items()))


def _words(opt: Any) -> list[str]:
    if isinstance(opt, str) and not os.path.exists(os.path.expanduser(opt)):
        try:
            opt = shlex.split(opt)
        except ValueError as error:
            raise WorkbenchError(f"opt cannot be split into words ({error}): pass a list") from None
        if found := _OF_A_SHELL & set(opt):
            raise WorkbenchError(f"no shell runs opt, so it cannot hold {min(found)}: use a script")
    words = opt if isinstance(opt, list | tuple) else [opt]
    if not words or not all(isinstance(word, str | os.PathLike) for word in words):
        raise WorkbenchError(f"opt must be a command, as a string or a list of them, not {opt!r}")
    return list(map(os.fspath, words))
