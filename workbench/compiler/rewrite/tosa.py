"""Validating TOSA, and finding the least that a consumer of the module must support."""

from typing import NamedTuple

from torch_mlir import ir

from workbench.errors import WorkbenchError
from workbench.runtime import mlir

_EXTENSIONS_1_0 = (
    "int16",
    "int4",
    "bf16",
    "fp8e4m3",
    "fp8e5m2",
    "fft",
    "variable",
    "controlflow",
    "doubleround",
    "inexactround",
    "dynamic",
)


class TosaRequirements(NamedTuple):
    version: str
    profiles: tuple[str, ...]
    extensions: tuple[str, ...]
    level: str

    @property
    def validation(self) -> str:
        """The passes that hold a module to these requirements."""
        options = f"specification_version={self.version} level={self.level}"
        options += f" profiles={','.join(self.profiles)}" if self.profiles else ""
        options += f" extensions={','.join(self.extensions)}" if self.extensions else ""
        return f"tosa-attach-target{{{options}}},tosa-validate{{strict-op-spec-alignment}}"

    def __str__(self) -> str:
        return (
            f"TOSA {self.version}, level {self.level}, profiles: {', '.join(self.profiles)}, "
            f"extensions: {', '.join(self.extensions) or 'none'}"
        )


WIDEST = TosaRequirements(
    "1.1.draft", ("pro_int", "pro_fp"), (*_EXTENSIONS_1_0, "int64", "shape"), "none"
)


def validate(code: bytes) -> TosaRequirements:
    """Raises if nothing that TOSA offers will do."""
    with mlir.opened(code) as module:
        mlir.run_passes(module, WIDEST.validation)
        needs = _narrowed(module, WIDEST, extensions=("int64",))  # the usual case, in one step
        for extension in needs.extensions:
            fewer = tuple(e for e in needs.extensions if e != extension)
            needs = _narrowed(module, needs, extensions=fewer)
        needs = _narrowed(module, needs, version="1.0")
        needs = _narrowed(module, needs, level="8k")
        for profile in WIDEST.profiles:
            if len(needs.profiles) > 1:
                needs = _narrowed(module, needs, profiles=(profile,))
        return needs


def combined(parts: list[TosaRequirements]) -> TosaRequirements:
    return TosaRequirements(
        max(part.version for part in parts),
        tuple(p for p in WIDEST.profiles if any(p in part.profiles for part in parts)),
        tuple(e for e in WIDEST.extensions if any(e in part.extensions for part in parts)),
        "8k" if all(part.level == "8k" for part in parts) else "none",
    )


def _narrowed(module: ir.Module, needs: TosaRequirements, **change: object) -> TosaRequirements:
    narrower = needs._replace(**change)  # type: ignore[arg-type]
    try:
        mlir.run_passes(module, narrower.validation)
    except WorkbenchError:
        return needs
    return narrower
