"""One record for each target and each runner: all in which one differs from the others."""

import importlib.util
from collections.abc import Iterable
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.support.common import primitives


class Target(NamedTuple):
    name: str
    pipeline: str = ""  # from torch-mlir's backend contract; without one, the target is that
    is_static: bool = False  # it cannot assert, or take a size from data
    primitives: frozenset[str] = primitives.ALL
    backend: str = "linalg"  # whose workarounds it gets
    finish: str = ""  # a function of the worker's that validates the pipeline's output
    regions: str = ""  # a module of the worker's that makes its loops and branches
    to_linalg: tuple[str, ...] = ()  # the jit's first passes
    dialects: tuple[str, ...] = ()  # by which IR is known to be lowered to it already
    iree_input: str = ""
    iree_reads_generic_form: bool = True


TORCH = Target("torch")
LINALG = Target(
    "linalg",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
    dialects=("linalg", "tm_tensor"),
    iree_input="tm_tensor",
)
TOSA = Target(
    "tosa",
    "torch-backend-to-tosa-backend-pipeline",
    is_static=True,
    backend="tosa",
    finish="tosa.finish",
    regions="regions.tosa",
    to_linalg=(
        "func.func(tosa-optional-decompositions,tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg)",
        "func.func(tosa-to-arith{include-apply-rescale},tosa-to-tensor)",
    ),
    dialects=("tosa",),
    iree_input="tosa",
)
STABLEHLO = Target(
    "stablehlo",
    "torch-backend-to-stablehlo-backend-pipeline",
    is_static=True,
    backend="stablehlo",
    regions="regions.stablehlo",
    to_linalg=("stablehlo-legalize-to-linalg,stablehlo-convert-to-signless,convert-shape-to-std",),
    dialects=("stablehlo", "chlo"),
    iree_input="stablehlo",
    iree_reads_generic_form=False,
)
TARGETS = {target.name: target for target in (TORCH, LINALG, TOSA, STABLEHLO)}


class Runner(NamedTuple):
    name: str  # also that of its module in worker/runners/
    needs: tuple[str, ...] = ()  # modules that the package's extra of that name brings
    install: str = ""

    def is_installed(self) -> bool:
        return all(map(importlib.util.find_spec, self.needs))


JIT = Runner("jit")
IREE = Runner(
    "iree",
    needs=("iree", "iree.compiler", "iree.runtime"),
    install="pip install iree-base-compiler==3.14.0 iree-base-runtime==3.14.0",
)
RUNNERS = {runner.name: runner for runner in (JIT, IREE)}


def lowered_targets() -> list[str]:
    """Those that a check tries unless it is told which."""
    return [target.name for target in TARGETS.values() if target.pipeline]


def checked_targets(targets: Iterable[str]) -> list[str]:
    return _chosen(targets, TARGETS, "target")


def checked_runners(runners: Iterable[str]) -> list[str]:
    names = _chosen(runners, RUNNERS, "runner")
    for name in names:
        if not RUNNERS[name].is_installed():
            raise WorkbenchError(
                f"the {name} runner needs the package's `{name}` extra: {RUNNERS[name].install}"
            )
    return names


def _chosen(given: Iterable[str], known: dict, kind: str) -> list[str]:
    names = given.split(",") if isinstance(given, str) else list(given)
    if not names or any(name not in list(known) for name in names):
        raise WorkbenchError(f"unknown {kind} in {names}: choose from {', '.join(known)}")
    return names
