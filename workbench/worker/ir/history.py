"""IR for reading: after each pass, with the source of each line, and as a tree of regions."""

import itertools
import os
import re
import tempfile

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from workbench.errors import Origin
from workbench.support.common.records import ELIDED, Region
from workbench.worker.ir import mlir, printing

_DUMP = re.compile(r"^// -----// IR Dump After [^:]*: ([\w-]+).*\n", re.MULTILINE)
# While torch-mlir infers shapes and dtypes, the module is mostly its library of rules.
_SCAFFOLDING = re.compile(r"@__torch(_mlir_|__\.torch\.jit)|torch\.(shape|dtype)\.calculate")


def elided(module: ir.Module) -> str:
    return printing.portable(module, **ELIDED)


def by_pass(module: ir.Module, pipeline: str) -> list[tuple[str, str]]:
    """Each pass of `pipeline` that changes the module, with the elided text after it."""
    manager = PassManager.parse(f"builtin.module({pipeline})")
    manager.enable_ir_printing(print_module_scope=True, print_after_change=True, **ELIDED)
    with tempfile.TemporaryFile() as dumps, open(os.dup(2), "wb") as log:
        os.dup2(dumps.fileno(), 2)  # MLIR prints them to standard error
        try:
            manager.run(module.operation)
        finally:
            os.dup2(log.fileno(), 2)
        dumps.seek(0)
        _, *parts = _DUMP.split(dumps.read().decode())
    texts = (text.rstrip() + "\n" for text in parts[1::2])
    named = zip(parts[::2], texts, strict=True)
    steps = [("", ""), *(step for step in named if not _SCAFFOLDING.search(step[1]))]
    return [step for before, step in itertools.pairwise(steps) if step[1] != before[1]]


def origins(code: bytes) -> list[tuple[str, Origin]]:
    """Parsing the text again tells on which of its lines each op starts."""
    with mlir.opened(code) as module:
        text = elided(module)
        lines = text.split("\n")
        found = [Origin()] * len(lines)
        parsed = mlir.parse(text)
        for op, reread in zip(mlir.walk(module), mlir.walk(parsed), strict=True):
            place = mlir.origin(reread.location).lines
            if not place or op.name in ("builtin.module", "func.func"):
                continue
            first = last = place[0][1] - 1
            if len(op.regions) and lines[first].endswith("{"):  # it ends at its own indentation
                end = re.compile(re.sub(r"\S.*", "", lines[first]) + r"}(?!.*{$)")
                last = next((n for n in range(first, len(lines)) if end.match(lines[n])), first)
            found[first : last + 1] = [mlir.origin(op.location)] * (last + 1 - first)
        return list(zip(lines, found, strict=True))


def regions(code: bytes) -> list[Region]:
    """Of a module in the torch dialect."""

    def described(kind: str, about: str, region: ir.Region) -> Region:
        ops = [op.operation for op in region.blocks[0].operations]
        inside = []
        for op in ops:
            types = mlir.in_words(op.results) or "nothing"
            if op.name == "torch.prim.Loop":
                inside.append(described("loop", f"carries {types}", op.regions[0]))
            elif op.name == "torch.prim.If":
                inside += map(described, ["then", "else"], [f"gives {types}"] * 2, op.regions)
        return Region(kind, about, sum("constant" not in op.name for op in ops), inside)

    with mlir.opened(code) as module:
        return [
            described("function", f"@{name}", op.regions[0])
            for name, op in mlir.functions(module).items()
        ]
