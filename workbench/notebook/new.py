"""`workbench new`: the notebook for an op, with all but the body in place."""

import json
import re
from pathlib import Path
from typing import Any

import torch

from workbench.checking.cases import onnx_models, vary
from workbench.checking.oracle import under_test
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.search import samples_of
from workbench.core import registry
from workbench.notebook import KERNELSPEC, signatures
from workbench.notebook.uses import Model, case_code, cases_code, triage_code, uses_in
from workbench.support import files, schemas
from workbench.support.tensors import map_tensors, tensors_in
from workbench.support.torch_private import eager

_NOTEBOOK = """\
# {name}

```
{about}
```

Write the body below, and run the rest. Cells that start with `#| export` are the ones that ship.

*If `import workbench` fails, run `make lab` or `pip install .` in its repository.*
%% code
seed = 0
cases = 12
budget = 24
targets = ["linalg"]
runner = "jit"
%% code
#| export
{imports}import torch
from torch import Tensor

import workbench as wb

{cases}
%% markdown
## The decomposition

A size may be dynamic (`?`). You can compute with it, but `if` needs `statically_known_true(...)`.
State what must hold with `torch._check(condition, lambda: "why")`.
%% code
#| export
@wb.decomposition({op}, cases={listed})
def {function}({parameters}) -> {result}:
    raise NotImplementedError("write the body of {function}, the decomposition of {name}")
%% code
wb.explore({function})
%% markdown
## The check

It varies the example and the op's own test samples, and shows the smallest input that fails.
%% code
report = wb.check({function}, targets=targets, runner=runner, cases=cases, budget=budget, seed=seed)
report.assert_ok()
%% markdown
## The MLIR
%% code
{emitting}
wb.show(program, "torch", by="line")
program
%% markdown
## Shipping
%% code
wb.ship_button({shipping})"""
_TRIAGE = """
%% markdown
## The model again

With this decomposition, {name} is no longer among its findings.
%% code
{triage}
found"""
_IMPORTS = {
    r"\bIterator\b": "from collections.abc import Iterator\n",
    r"\bCallable\b": "from collections.abc import Callable\n",
    r"\b(inf|nan)\b": "from math import inf, nan\n",
    r"\bAny\b": "from typing import Any\n",
}


def new(name: str, output: Path | None, model: Model | None = None) -> Path:
    has_a_domain = re.fullmatch(r"(?!onnx\.)[\w.-]+\.[A-Z]\w*", name)
    is_foreign = has_a_domain and registry.ONNX_NAME.fullmatch(name)
    op = name if is_foreign and name not in eager.op_names() else registry.find_op(name)
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", schemas.op_name(op).removeprefix("aten."))
    function = signatures.identifier(re.sub(r"\W+", "_", words).lower().strip("_"))
    folder = Path("notebooks" if Path("notebooks").is_dir() else ".")
    path = output or folder / f"{function}.ipynb"
    files.require_new(path)
    fields = _fields(op, function, path, model)
    parts = re.split(r"\n%% (\w+)\n", _NOTEBOOK + (_TRIAGE if model else ""))
    pairs = enumerate(zip(["markdown", *parts[1::2]], parts[::2], strict=True), 1)
    cells = [_cell(number, kind, text.format(**fields)) for number, (kind, text) in pairs]
    cells[1]["metadata"] = {"tags": ["parameters"]}
    about = {"metadata": {"kernelspec": KERNELSPEC}, "nbformat": 4, "nbformat_minor": 5}
    text = json.dumps({"cells": cells, **about}, indent=1, sort_keys=True, ensure_ascii=False)
    files.require_new(path)  # finding the example took a while
    files.write_atomically(path, f"{text}\n".encode())
    return path


def _cell(number: int, kind: str, text: str) -> dict:
    """As nbformat writes it, whose import would take a quarter of this command's time."""
    cell = {"cell_type": kind, "id": f"cell-{number}", "source": text.splitlines(keepends=True)}
    not_run: dict = {"execution_count": None, "outputs": []} if kind == "code" else {}
    return {**cell, **not_run, "metadata": {}}


def _fields(op: Any, function: str, path: Path, model: Model | None) -> dict[str, str]:
    uses = uses_in(schemas.op_name(op), model) if model else []
    if isinstance(op, str):
        spelt, (about, parameters, result) = repr(op), signatures.of_onnx(op, [c[0] for c in uses])
        emitting = "program = wb.emit(EXAMPLE[0])"
    else:
        spelt, (about, parameters, result) = f"torch.ops.{op}", signatures.of_aten(op)
        emitting = f"{signatures.by_position(op)}\n\n\nprogram = wb.emit(call, *EXAMPLE)"
    cases = cases_code(uses) if model else f"EXAMPLE = {_example(op)}"
    code = f"{parameters} {result} {cases}"
    imports = "".join(line for use, line in _IMPORTS.items() if re.search(use, code))
    return {
        "name": schemas.op_name(op),
        "op": spelt,
        "about": about,
        "function": function,
        "parameters": parameters,
        "result": result,
        "cases": cases,
        "listed": "uses" if model else "[EXAMPLE]",
        "triage": triage_code(model, path) if model else "",
        "imports": imports and f"{imports}\n",
        "emitting": emitting,
        "shipping": repr(path.name),
    }


def _example(op: Any) -> str:
    """Code for the smallest of the op's samples that is not trivial, or else for a guess."""
    subject = under_test.of_op(op)
    oracle = Oracle(subject, [], None)
    guesses = [] if isinstance(op, str) else [_guess(op)]

    def awkwardness(case: tuple) -> tuple:
        sizes = [x.numel() for x in tensors_in(case)] or [0]
        return min(sizes) < 2, abs(max(sizes) - 8)

    if not (valid := list(filter(oracle.has_values, samples_of(subject) + guesses))):
        hint = '("<a model, as ONNX text>", ...)' if isinstance(op, str) else "(...,)"
        return f"{hint}  # no sample was found: put the op's arguments here"
    case = min(valid, key=awkwardness)
    smaller = vary.resized(case, lambda _, __, size: min(size, 2))
    has_no_index = all(x.is_floating_point() for x in tensors_in(case))
    if has_no_index and awkwardness(smaller) < awkwardness(case) and oracle.has_values(smaller):
        case = (
            (onnx_models.fitted(case[0], smaller[1:]), *smaller[1:])
            if isinstance(op, str)
            else smaller
        )
    rounded = map_tensors(case, lambda _, x: (x * 8).round() / 8 if x.is_floating_point() else x)
    return case_code(rounded if oracle.has_values(rounded) else case)


def _guess(op: Any) -> tuple:
    x = torch.arange(6.0).reshape(2, 3)
    by_kind = {"Tensor": x, "bool": False, "float": 0.5, "number": 2, "List[int]": [1]}
    needed = [a for a in eager.schema(op).arguments if not a.has_default_value()]
    kinds = (str(argument.real_type).replace("SymInt", "int") for argument in needed)
    return tuple(None if kind.startswith("Optional") else by_kind.get(kind, 1) for kind in kinds)
