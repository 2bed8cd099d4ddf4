"""What `emit` returns: the IR at each stage, and the way to a running function."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from workbench.compiler.lower import Lowered, Lowering
from workbench.compiler.rewrite import edits
from workbench.compiler.rewrite.tosa import TosaRequirements, combined
from workbench.errors import WorkbenchError
from workbench.runtime import mlir, worker
from workbench.runtime.executable import CompiledFunction, Executable, checked_runner
from workbench.runtime.signature import Signature


class Stages(Mapping[str, str]):
    """Stage name to text, in order. Printed on demand, since weights make the text large."""

    def __init__(self, names: list[str], text: Callable[[str], str]) -> None:
        self._names, self._text = names, text

    def __getitem__(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(f"{name!r} is not one of the stages {self._names}")
        return self._text(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<stages {', '.join(self._names)}>"


class Program:
    """One or more functions, lowered to `target`."""

    def __init__(self, lowering: Lowering, modules: list[Lowered]) -> None:
        self._lowering, self._modules = lowering, modules
        self.target = lowering.target
        self.stages = Stages(list(modules[0].stages), self._text)

    @cached_property
    def mlir(self) -> str:
        """The whole text of the last stage, weights included."""
        return self._text(self.target)

    @property
    def tosa(self) -> TosaRequirements | None:
        """The specification version, profiles, extensions and level that TOSA output needs."""
        needs = [module.tosa for module in self._modules if module.tosa]
        return combined(needs) if needs else None

    @property
    def dropped_checks(self) -> list[str]:
        """Run-time checks that the target cannot state. `compile` still enforces them."""
        return [message for module in self._modules for message in module.dropped_checks]

    def elided(self, stage: str | None = None) -> str:
        """A stage's text for reading, without the contents of large constants."""
        limits = {
            "large_elements_limit": mlir.ELIDE_ABOVE,
            "large_resource_limit": mlir.ELIDE_ABOVE,
        }
        return self._text(stage or self.target, **limits)

    def compile(
        self, runner: str = "jit", *, function: str | None = None, timeout: float | None = None
    ) -> CompiledFunction:
        """Build a callable with "jit" or "iree". `function` picks one of several by name.

        `timeout` limits the build and each call, in seconds.
        """
        checked_runner(runner)
        timeout = self._lowering.timeout if timeout is None else timeout
        module, name = self._choose(function)
        torch_code = module.stages["torch"]
        signature = worker.call(mlir.signature, torch_code, name, step=runner, timeout=timeout)
        if self.target == "torch":
            dialect, code = "linalg", self._lowering.to_target(torch_code, "linalg")
        else:
            dialect, code = self.target, module.stages[self.target]
        steps = [Executable(runner, code, dialect, signature, timeout)]
        if module.dropped_checks:
            steps.insert(0, self._checks(torch_code, signature, timeout))
        return CompiledFunction(signature, steps)

    def _checks(self, torch_code: bytes, signature: Signature, timeout: float | None) -> Executable:
        """The checks that the target dropped, compiled through linalg to run before it."""
        code = worker.call(edits.only_checks, torch_code, step="checks", timeout=timeout)
        code = self._lowering.to_target(code, "linalg")
        return Executable("jit", code, "linalg", signature._replace(results=()), timeout)

    def _choose(self, wanted: str | None) -> tuple[Lowered, str]:
        found = [(module, name) for module in self._modules for name in module.functions]
        names = [name for _, name in found]
        if wanted is None and len(found) == 1:
            return found[0]
        name = (wanted or "main").removeprefix("@")
        if names.count(name) == 1:
            return found[names.index(name)]
        if name in names:
            raise WorkbenchError(f"several `// -----` parts define @{name}: rename all but one")
        problem = f"there is no function @{name}" if wanted else "there is no one function to run"
        choices = ", ".join(names) or "(none is public)"
        raise WorkbenchError(f"{problem}: pass function= (--function) with one of: {choices}")

    def _text(self, stage: str, **options: Any) -> str:
        if stage not in self.stages:
            raise WorkbenchError(f"unknown stage {stage!r}: choose from {', '.join(self.stages)}")
        several = len(self._modules) > 1
        return "\n// -----\n\n".join(
            worker.call(mlir.to_text, module.stages[stage], options, several, step="printing")
            for module in self._modules
        )

    def __repr__(self) -> str:
        return self.elided()

    def _repr_html_(self) -> str:
        from workbench.display.ir import highlighted  # loaded only where there is a notebook

        return highlighted(self.elided())
