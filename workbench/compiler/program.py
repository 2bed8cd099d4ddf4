"""What `emit` returns: the IR at each stage, and the way to a running function."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from workbench.compiler.lower import Lowered, Lowering
from workbench.compiler.rewrite import edits, history
from workbench.compiler.rewrite.tosa import TosaRequirements, combined
from workbench.errors import Origin, WorkbenchError
from workbench.runtime import mlir, worker
from workbench.runtime.executable import CompiledFunction, Executable, checked_runner, executable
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

    @property
    def repairs(self) -> tuple[str, ...]:
        """Our repairs that were applied of arithmetic that upstream may get wrong."""
        return tuple(self._lowering.repaired)

    def elided(self, stage: str | None = None) -> str:
        """A stage's text for reading, without the contents of large constants."""
        return self._text(stage or self.target, **mlir.ELIDED)

    @cached_property
    def passes(self) -> list[tuple[str, str]]:
        """Each stage, and before it each pass that changed something, with the elided text."""
        steps = [(f"stage {stage}", self.elided(stage)) for stage in self.stages]
        if len(self._modules) > 1:
            return steps
        between = self._lowering.passes(self._modules[0])
        found: list[tuple[str, str]] = []
        for stage, step in zip(self.stages, steps, strict=True):
            found += [*(s for s in between.get(stage, ()) if s[1] != found[-1][1]), step]
        return found

    def origins(self, stage: str | None = None) -> list[tuple[str, Origin]]:
        """Each line of a stage's elided text, with the source lines and ops that it came from."""
        stage = self._checked_stage(stage or self.target)
        return [
            line
            for module in self._modules
            for line in worker.compute(history.origins, module.stages[stage], step="printing")
        ]

    def regions(self) -> list[history.Region]:
        """Each function of the `torch` stage, as a tree of its loops and branches."""
        codes = [module.stages["torch"] for module in self._modules]
        return [r for code in codes for r in worker.compute(history.regions, code, step="printing")]

    def compile(
        self,
        runner: str = "jit",
        *,
        function: str | None = None,
        timeout: float | None = None,
        optimize: bool = False,
        threads: int | None = None,
    ) -> CompiledFunction:
        """Build a callable with "jit" or "iree". `function` picks one of several by name.

        `timeout` limits the build and each call, in seconds. `optimize` leaves out the jit's own
        checks of shapes and bounds, so that loops are vectorised; the program's checks stay.
        `threads` is the number that IREE uses.
        """
        checked_runner(runner)
        if threads is not None and threads not in range(1, 65):
            raise WorkbenchError(f"threads must be a whole number from 1 to 64, not {threads!r}")
        timeout = self._lowering.timeout if timeout is None else timeout
        module, name = self._choose(function)
        torch_code = module.stages["torch"]
        signature = worker.compute(mlir.signature, torch_code, name, step=runner, timeout=timeout)
        if self.target == "torch":
            dialect, code = "linalg", self._lowering.to_target(torch_code, "linalg")
        else:
            dialect, code = self.target, module.stages[self.target]
        steps = [executable(runner, code, dialect, signature, timeout, optimize, threads or 0)]
        if module.dropped_checks:
            steps.insert(0, self._checks(torch_code, signature, timeout))
        return CompiledFunction(signature, steps)

    def _checks(self, torch_code: bytes, signature: Signature, timeout: float | None) -> Executable:
        """The checks that the target dropped, compiled through linalg to run before it."""
        code = worker.compute(edits.only_checks, torch_code, step="checks", timeout=timeout)
        code = self._lowering.to_target(code, "linalg")
        return executable("jit", code, "linalg", signature._replace(results=()), timeout)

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

    def _checked_stage(self, stage: str) -> str:
        if stage not in self.stages:
            raise WorkbenchError(f"unknown stage {stage!r}: choose from {', '.join(self.stages)}")
        return stage

    def _text(self, stage: str, **options: Any) -> str:
        self._checked_stage(stage)
        several = len(self._modules) > 1
        return "\n// -----\n\n".join(
            worker.compute(mlir.to_text, module.stages[stage], options, several, step="printing")
            for module in self._modules
        )

    def __repr__(self) -> str:
        return self.elided()

    def _repr_html_(self) -> str:
        from workbench.display.ir import stage_html  # loaded only where there is a notebook

        return stage_html(self, self.target)
