"""`wb.emit`, and what it returns: the IR at each stage, and the way to a running function."""

import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from workbench.core.calling import Convention, Keywords, by_position
from workbench.core.executable import CompiledFunction, executable
from workbench.core.external import Opt, compiler_for, lowering_for
from workbench.core.lowering import Lowering
from workbench.core.repeating import Emission
from workbench.errors import Origin, RegionWarning, WorkbenchError
from workbench.support.common.records import (
    ELIDED,
    Lowered,
    Portable,
    Recipe,
    Region,
    TosaRequirements,
)
from workbench.support.common.signature import Signature
from workbench.support.common.targets import (
    IREE,
    JIT,
    LINALG,
    TOSA,
    checked_runners,
    checked_targets,
)
from workbench.support.drawing.ir import stage_html
from workbench.support.process import jobs
from workbench.support.sources import weights

_RISKY_LOOP = (
    "iree-compile may reject this text, or with repairs=False miscompile it, since it has a loop "
    'inside a loop, or a loop or branch of dynamic size: for IREE use target="linalg", or '
    "`workbench compile`"
)


def emit(
    source: Any,
    *examples: Any,
    target: str | None = None,
    dynamic: Any = False,
    decompose: bool = True,
    timeout: float | None = None,
    repairs: bool = True,
    opt: Opt = None,
    keep: Iterable[Any] = (),
    kwargs: Keywords = None,
) -> "Program":
    """Lower `source` to `target`: "torch", "linalg" (the default), "tosa" or "stablehlo".

    `source` is a callable or `nn.Module` with example arguments, an `ExportedProgram`, an
    `onnx.ModelProto`, ONNX or MLIR text, or a path to `.onnx`, `.onnxtxt`, `.mlir` or `.mlirbc`.

    `dynamic=True` turns each dimension of size 2 or more into `?`; a list such as `[[0], None]`
    picks the dimensions of each argument, and so does a dict by name. `kwargs` are the keyword
    arguments of a callable. `decompose=False` gives upstream's own behaviour;
    `repairs=False` keeps our decompositions, but not our workarounds for upstream's lowerings.
    `timeout` limits each compiler step, in seconds.

    `opt` is your own build of `torch-mlir-opt`, or any command from IR to IR. It takes the place
    of our decompositions and workarounds. The default target is then the one that it writes.

    `keep` names ops, such as "aten.gelu" or "onnx.Gelu", that stay whole for a backend of your
    own. The target is then "torch".
    """
    if target is not None:
        checked_targets([target])
    lowering = lowering_for(target, compiler_for(decompose, repairs, opt, keep), timeout)
    return Program(lowering, *by_position(source, examples, kwargs, dynamic))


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
    """One or more functions, lowered to the target whose name is `target`.

    `stages` maps a name to its text: `imported`, `decomposed`, `torch`, and then the target.
    """

    def __init__(self, lowering: Lowering, source: Any, examples: Sequence, dynamic: Any) -> None:
        self._lowering = lowering
        with Emission(lowering, source, (*examples,), dynamic).reporting():
            self._modules = lowering.modules(source, examples, dynamic)
        self._emission = Emission(lowering, source if callable(source) else None)  # the IR will do
        self._calling = Convention.of(source, examples), lowering.state, lowering.layout
        self._lowered = [module.lowered for module in self._modules]
        self.target = lowering.plan.target.name
        shared = [name for name in lowering.stages if all(name in m.stages for m in self._modules)]
        self.stages = Stages(shared, self._text)

    @functools.cached_property
    def mlir(self) -> str:
        """The whole text of the last stage, weights included."""
        if any(part.has_risky_loops for part in self._portable):
            warnings.warn(RegionWarning(_RISKY_LOOP), stacklevel=3)
        needs = f"// iree-compile needs: {' '.join(self.iree_flags)}\n" if self.iree_flags else ""
        return needs + self._text(self.target)

    @functools.cached_property
    def _portable(self) -> list[Portable]:
        job, plan = self._lowering.job, self._lowering.plan
        return [
            job("portable.finish", part.code, plan, stage=self.target) for part in self._lowered
        ]

    @property
    def iree_flags(self) -> tuple[str, ...]:
        """What `iree-compile` needs for this text, besides the flags that name the device."""
        return tuple(dict.fromkeys(flag for part in self._portable for flag in part.iree_flags))

    @property
    def tosa(self) -> TosaRequirements | None:
        """On TOSA, the least `version`, `profiles`, `extensions` and `level` that it needs."""
        if self._lowering.plan.target != TOSA:
            return None
        job = functools.partial(self._lowering.job, "tosa.requirements", stage="tosa-validate")
        return functools.reduce(operator.or_, (job(part.code) for part in self._lowered))

    @property
    def dropped_checks(self) -> list[str]:
        """The run-time checks that the target cannot state. `compile` still enforces them."""
        return [message for lowered in self._lowered for message in lowered.dropped_checks]

    @property
    def repairs(self) -> tuple[str, ...]:
        """The names of the workarounds that were applied, of those that fix wrong arithmetic."""
        return tuple(
            dict.fromkeys(name for lowered in self._lowered for name in lowered.workarounds)
        )

    @property
    def borrowed(self) -> tuple[str, ...]:
        """The ops for which PyTorch's own decomposition was used, or ONNX's own function."""
        return self._lowering.choices.borrowed

    def elided(self, stage: str | None = None) -> str:
        """A stage's text for reading, without the contents of large constants."""
        return self._text(stage or self.target, **ELIDED)

    @functools.cached_property
    def passes(self) -> list[tuple[str, str]]:
        """Each stage, and before it each pass that changed something, with the elided text."""
        steps = [(f"stage {stage}", self.elided(stage)) for stage in self.stages]
        if len(self._modules) > 1:
            return steps
        (_, decomposed, lowered), plan = self._modules[0], self._lowering.plan
        between = self._lowering.job("lower.passes", decomposed, lowered.torch, plan, stage="torch")
        found: list[tuple[str, str]] = []
        for stage, step in zip(self.stages, steps, strict=True):
            found += [*(s for s in between.get(stage, ()) if s[1] != found[-1][1]), step]
        return found

    def origins(self, stage: str | None = None) -> list[tuple[str, Origin]]:
        """Each line of a stage's elided text, with the source lines and ops that it came from."""
        found = self._printed("ir.history.origins", stage or self.target)
        return [line for lines in found for line in lines]

    def regions(self) -> list[Region]:
        """Each function of the `torch` stage, as a tree of its loops and branches."""
        stage = "torch" if "torch" in self.stages else "imported"
        return [tree for trees in self._printed("ir.history.regions", stage) for tree in trees]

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
        On IREE it makes a loop over small tensors one dispatch, unlike the emitted text.
        `threads` is the number that IREE uses.
        """
        checked_runners([runner])
        if threads is not None and threads not in range(1, 65):
            raise WorkbenchError(f"threads must be a whole number from 1 to 64, not {threads!r}")
        timeout = self._lowering.timeout if timeout is None else timeout
        (lowered, _), held = self._choose(function), self._lowering.weights
        reporting = functools.partial(self._emission.reporting, runner, function=function)
        with reporting():
            signature, recipes = self.signature(function), []
            if lowered.dropped_checks:  # they run first, on their own
                checks = self._in_linalg(lowered, only_checks=True).code
                recipes.append(Recipe(JIT.name, checks, LINALG, signature._replace(results=())))
            if not (target := self._lowering.plan.target).pipeline:
                target, lowered = LINALG, self._in_linalg(lowered, only_checks=False)
            disabled = self._lowering.plan.compiler.disabled
            recipes.append(Recipe(runner, lowered.code, target, signature, optimize, disabled))
            steps = [executable(recipe, held, timeout, threads or 0) for recipe in recipes]
        containers = self._modules[0].decomposed.containers
        return CompiledFunction(steps, lowered.workarounds, reporting, containers, *self._calling)

    def signature(self, function: str | None = None) -> Signature:
        """The name of a function, and the types of its arguments and results."""
        lowered, name = self._choose(function)
        return Signature.parse(name, *lowered.functions[name])

    def vmfb(self, *flags: str, function: str | None = None, optimize: bool = False) -> bytes:
        """What the iree runner runs, for `iree-run-module`. `flags` go to `iree-compile`."""
        checked_runners([IREE.name])
        (lowered, _), plan = self._choose(function), self._lowering.plan
        with self._emission.reporting(IREE.name, function=function):
            target = plan.target if plan.target.pipeline else LINALG
            code = (lowered if plan.target.pipeline else self._in_linalg(lowered, False)).code
            text = self._lowering.job("ir.printing.to_text", code, {}, stage="printing")
            whole = weights.with_data(text, self._lowering.weights)
            job = "runners.iree.vmfb", whole, target, optimize, flags
            return jobs.call(*job, stage=IREE.name, timeout=self._lowering.timeout)

    def _in_linalg(self, lowered: Lowered, only_checks: bool) -> Lowered:
        plan = self._lowering.plan._replace(target=LINALG)
        job = "lower.lower_from_torch", lowered.torch, plan, only_checks
        return self._lowering.job(*job, stage=LINALG.name)

    def _choose(self, wanted: str | None) -> tuple[Lowered, str]:
        found = [(lowered, name) for lowered in self._lowered for name in lowered.functions]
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

    def _printed(self, job: str, stage: str, *args: Any) -> list:
        """What a job makes of each module at a stage."""
        if stage not in self.stages:
            raise WorkbenchError(f"unknown stage {stage!r}: choose from {', '.join(self.stages)}")
        codes = [module.stages[stage] for module in self._modules]
        codes = [part.code for part in self._portable] if stage == self.target else codes
        return [jobs.call_cached(job, code, *args, stage="printing") for code in codes]

    def _text(self, stage: str, **options: Any) -> str:
        parts = self._printed("ir.printing.to_text", stage, options, len(self._modules) > 1)
        held = {} if options else self._lowering.weights
        return "\n// -----\n\n".join(weights.with_data(part, held) for part in parts)

    def __repr__(self) -> str:
        return self.elided()

    def _repr_html_(self) -> str:
        return stage_html(self.target, self.elided())
