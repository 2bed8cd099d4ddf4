"""Finishing TOSA: validating it, and finding the least that its consumer must support."""

import re

from torch_mlir import ir

from workbench.errors import NoLowering, Refusal, WorkbenchError
from workbench.support.common.build import bytecode, create
from workbench.support.common.records import Plan, Step, TosaRequirements
from workbench.worker import steps, workarounds
from workbench.worker.ir import mlir
from workbench.worker.regions import outline

_TYPES = ("int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "int64")
_FEATURES = ("fft", "variable", "controlflow", "doubleround", "inexactround", "dynamic", "shape")
_WIDEST = TosaRequirements("1.1.draft", ("pro_int", "pro_fp"), _TYPES + _FEATURES, "none")


def finish(module: ir.Module, plan: Plan, dtypes: frozenset[str]) -> None:
    """`dtypes` are the source's own. Raises if nothing that TOSA offers will do."""
    if plan.compiler.workarounds:
        mlir.run_passes(module, "func.func(tosa-arith-const-to-tosa-const)")
        workarounds.apply(module, plan.target, plan.compiler.disabled, workarounds.Phase.LOWERED)
        mlir.erase_unused(module)
        mlir.run_passes(module, "cse")
    outline.restore(module, plan.target)  # only now, or the regions would share their constants
    _require_tosas_types(module)
    command = *steps.OWN_OPT, f"--pass-pipeline=builtin.module({_validation(_WIDEST)})"
    with steps.announced(Step("tosa-validate", command), bytecode(module)):
        try:
            mlir.run_passes(module.operation.clone(ip=False), _validation(_WIDEST))
        except WorkbenchError as error:
            if "float64" in dtypes and any("'f64'" in f.message for f in error.findings):
                summary = "TOSA has no float64: use float32, or another target"
                raise Refusal(summary, error.findings[:1]) from None
            if any("?" in str(x.type) for op in mlir.walk(module) for x in op.results):
                summary = "TOSA needs static shapes here: fix the dynamic sizes, or use linalg"
                raise Refusal(summary, error.findings[:1]) from None
            summary = "the result is not valid under any TOSA version or extension"
            raise NoLowering(summary, error.findings) from None


def requirements(code: bytes) -> TosaRequirements:
    """A job of its own, since it takes longer than the lowering."""
    with mlir.opened(code) as module:
        _use_arguments(module)
        return _least(module)


def _require_tosas_types(module: ir.Module) -> None:
    kinds = " ".join(str(mlir.function_type(f)) for f in mlir.functions(module).values())
    for kind, missing in [("complex", "complex numbers"), ("f64", "float64")]:
        if kind in kinds:
            summary = f"TOSA has no {missing}: use float32, or another target"
            raise Refusal(summary, stage="tosa-validate")


def _use_arguments(module: ir.Module) -> None:
    """The validator sees only ops, and so not the type of an argument that none of them reads."""
    for function in mlir.functions(module).values():
        block = function.regions[0].blocks[0]
        for argument in block.arguments:
            if re.fullmatch(
                r"tensor<([1-9]\d*x)*(i64|bf16|f16|f32)>|tensor<([1-9]\d*x){7,}\w+>",
                str(argument.type),
            ):
                with ir.InsertionPoint.at_block_begin(block):
                    create("tosa.identity", argument.type, argument)


def _least(module: ir.Module) -> TosaRequirements:
    needs = _narrowed(module, _WIDEST, extensions=("int64",))  # the usual case, in one step
    for extension in needs.extensions:
        fewer = tuple(e for e in needs.extensions if e != extension)
        needs = _narrowed(module, needs, extensions=fewer)
    needs = _narrowed(module, needs, version="1.0")
    needs = _narrowed(module, needs, level="8k")
    for profile in _WIDEST.profiles:
        if len(needs.profiles) > 1:
            needs = _narrowed(module, needs, profiles=(profile,))
    return needs


def _narrowed(module: ir.Module, needs: TosaRequirements, **change: object) -> TosaRequirements:
    narrower = needs._replace(**change)  # type: ignore[arg-type]
    try:
        mlir.run_passes(module, _validation(narrower))
    except WorkbenchError:
        return needs
    return narrower


def _validation(needs: TosaRequirements) -> str:
    options = f"specification_version={needs.version} level={needs.level}"
    options += f" profiles={','.join(needs.profiles)}"
    options += f" extensions={','.join(needs.extensions)}" if needs.extensions else ""
    return f"tosa-attach-target{{{options}}},tosa-validate{{strict-op-spec-alignment}}"
