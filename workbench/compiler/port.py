"""`opt=`: a lowering in which the user's own command takes the place of our decompositions."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from workbench import schemas
from workbench.common.records import Draft, Invocation, Port
from workbench.common.signature import ValueType
from workbench.compiler.lower import Lowering, Module
from workbench.errors import Refusal, TimedOut, WorkbenchError
from workbench.process import jobs
from workbench.targets import LINALG, TARGETS, TORCH

Opt = str | os.PathLike | Sequence[str | os.PathLike] | None

STAGE = "opt"
_OF_A_SHELL = {"|", "<", ">", "&&", ";", "2>&1"}


class PortLowering(Lowering):
    """Without a `target` it goes where the command does, or else to linalg.

    `tested` is the op that the command must replace, or "" if any will do.
    """

    def __init__(
        self, target: str | None, port: Port, timeout: float | None, tested: Any = None
    ) -> None:
        super().__init__(target or LINALG.name, None, timeout)
        self.port, self._follows = port, target is None
        self.kept, self._tested = [tested] if tested else [], tested and schemas.op_name(tested)
        self.invocation: Invocation | None = None
        self.written: str | None = None  # the target that the command itself lowers to

    def module(self, imported: Draft) -> Module:
        stages, ported, lowered = super().module(imported)
        if self.written:
            del stages[TORCH.name]
        typed = {
            name: types
            for name, types in imported.functions.items()
            if all(ValueType.parse(text) for texts in types for text in texts)
        }
        return Module(stages, ported, lowered._replace(functions=lowered.functions | typed))

    def options(self) -> list[str]:
        return ["--opt", shlex.join(self.port.words)]

    def prepare_report(self, draft: Draft) -> None:
        self.stages = {"imported": draft.code}
        self.invocation = self._afresh("invocation", draft)

    def decompose(self, draft: Draft) -> Draft:
        self.prepare_report(draft)
        draft, self.written = self._afresh("ported", draft, self.invocation, self._tested)
        self.stages[STAGE] = draft.code
        if self.written and self.written != self.plan.target.name:
            if not self._follows:
                summary = f"{self.port.name} writes {self.written}: make that the target"
                raise Refusal(summary, stage=STAGE)
            self.plan = self.plan._replace(target=TARGETS[self.written])
        return self._tracing_for("decompose.decompose", draft) if draft.has_onnx else draft

    def _afresh(self, name: str, draft: Draft, *args: Any) -> Any:
        """Never remembered, since nothing can tell that a build is as it was."""
        job: tuple = f"port.exchange.{name}", draft, self.plan, self.port, *args
        try:
            return jobs.call(*job, stage=STAGE, timeout=self.timeout)
        except TimedOut as error:
            error.summary = f"{self.port.name} was stopped, since it {error.summary}"
            raise


def port_of(opt: Opt) -> Port | None:
    if opt is None:
        return None
    first, *rest = _words(opt)
    first, beside_python = os.path.expanduser(first), os.path.dirname(sys.executable)
    path = shutil.which(first) or shutil.which(first, path=beside_python)
    if path is None:
        fault = "is not an executable file" if os.path.exists(first) else "was not found"
        remedy = "give the path of the program, such as build/bin/torch-mlir-opt"
        raise WorkbenchError(f"the command {first} {fault}: {remedy}", stage=STAGE)
    return Port((os.path.abspath(path), *rest), os.getcwd(), dict(os.environ))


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
