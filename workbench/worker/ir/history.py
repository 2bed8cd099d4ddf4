"""IR for reading: after each pass, with the source of each line, and as a tree of regions."""

import re
from collections.abc import Iterator

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from workbench.common.records import ELIDED, Region
from workbench.errors import Origin
from workbench.worker.ir import mlir


def elided(module: ir.Module) -> str:
    return module.operation.get_asm(**ELIDED)


def by_pass(module: ir.Module, pipeline: str) -> list[tuple[str, str]]:
    """Each pass of `pipeline` that changes the module, with the elided text after it."""
    spelt_out = str(PassManager.parse(f"builtin.module({pipeline})"))
    steps = [("", elided(module))]
    for name, one_pass in _passes(spelt_out.removeprefix("builtin.module(")[:-1]):
        mlir.run_passes(module, one_pass)
        if (text := elided(module)) != steps[-1][1]:
            steps.append((name, text))
    return steps[1:]


def _passes(pipeline: str) -> Iterator[tuple[str, str]]:
    depth, start = 0, 0
    for position, character in enumerate(f"{pipeline},"):
        depth += (character in "({") - (character in ")}")
        if character == "," and depth == 0:
            part, start = pipeline[start:position].strip(), position + 1
            if nested := re.fullmatch(r"([\w.]+)\((.*)\)", part, re.DOTALL):
                yield from ((name, f"{nested[1]}({text})") for name, text in _passes(nested[2]))
            else:
                yield part.partition("{")[0], re.sub(r"[\w-]+=(\{\})?(?=[ }])", "", part)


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
