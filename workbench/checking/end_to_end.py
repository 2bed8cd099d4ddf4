"""Cases of a check, written as tests of torch-mlir's end-to-end suite."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from workbench.checking.cases import vary
from workbench.checking.oracle import conventions
from workbench.checking.oracle.outcome import PROTOTYPE, Outcome
from workbench.core import registry
from workbench.errors import WorkbenchError
from workbench.support import formatting, schemas, tensors
from workbench.support.as_code import MOST_ELEMENTS, as_python
from workbench.support.tensors import tensors_in
from workbench.support.torch_private import eager

_PASSES, _LARGEST_PASS = 4, 32  # elements
_WIDTH = 88  # black's
_IMPORTS = """\
import torch

from torch_mlir_e2e_test.framework import TestUtils
from torch_mlir_e2e_test.registry import register_test_case
from torch_mlir_e2e_test.annotations import annotate_args, export
"""
_TEST = """
# {rule}


class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()

    @export
    @annotate_args([None, {annotations}])
    def forward(self, {parameters}):
        return {call}


{remark}@register_test_case(module_factory=lambda: {name}())
def {name}_basic(module, tu: TestUtils):
    module.forward({values})
"""


def require_aten(op: Any) -> None:
    if not str(op).startswith("aten."):
        raise WorkbenchError(
            "that suite holds torch modules, so its tests come from the check of an ATen op: "
            "for MLIR or ONNX, use `workbench emit --lit`"
        )


def tests(name: str, failures: Sequence[Outcome], passed: Sequence[Outcome]) -> str:
    """That suite compares with eager torch, so a case that torch rejects cannot be in it."""
    require_aten(name)
    op, texts, seen = registry.op_named(name), [], Counter[str]()
    valid = [f for f in failures if not _raises(op, f.inputs) and _size(f) <= MOST_ELEMENTS]
    cases = {
        (as_python(o.inputs), bool(o.config.dynamic)): o for o in [*valid, *_varied(op, passed)]
    }
    for outcome in cases.values():
        seen[title := _title(name, outcome)] += 1
        texts.append(_test(op, f"{title}{seen[title] if seen[title] > 1 else ''}Module", outcome))
    if not texts:
        raise WorkbenchError("no case of this check both ran and is fit for that suite")
    return formatting.formatted("".join([_IMPORTS, *texts]), _WIDTH)


def _raises(op: Any, inputs: tuple) -> bool:
    args, kwargs = schemas.bind(op, inputs)
    try:
        op(*args, **kwargs)
    except Exception:
        return True
    return False


def _size(outcome: Outcome) -> int:
    return sum(x.numel() for x in tensors_in(outcome.inputs))


def _varied(op: Any, passed: Sequence[Outcome]) -> list[Outcome]:
    """That suite has no bfloat16, and no rule for the ties that an op may break its own way."""
    may_tie = conventions.tie_rule(op)

    def is_fit(outcome: Outcome) -> bool:
        given = tensors_in(outcome.inputs)
        ties = may_tie and given[0].double().nan_to_num().unique().numel() < given[0].numel()
        is_plain = not ties and all(x.dtype != torch.bfloat16 for x in given)
        is_run = outcome.target != PROTOTYPE and outcome.has_values
        return is_plain and is_run and _size(outcome) <= _LARGEST_PASS

    fit = list(filter(is_fit, passed))
    features = [
        vary.features(o.inputs, [torch.ones(1)]) | {(_is_dynamic(o), n) for n in range(3)}
        for o in fit
    ]
    return [fit[position] for position in vary.most_varied(features, _PASSES)]


def _shapes(outcome: Outcome) -> list[list[int]]:
    """With -1 for each `?`."""
    traced = tensors_in(outcome.traced_on or outcome.inputs)
    return [[-1 if outcome.config.dynamic and n > 1 else n for n in x.shape] for x in traced]


def _is_dynamic(outcome: Outcome) -> bool:
    return any(-1 in shape for shape in _shapes(outcome))


def _title(name: str, outcome: Outcome) -> str:
    words = re.split(r"[._]", name)
    for x in tensors_in(outcome.inputs)[:1]:
        words += [f"Rank{x.dim()}", "" if x.numel() else "Empty", tensors.dtype_name(x.dtype)]
    words.append("Dynamic" if _is_dynamic(outcome) else "Static")
    return "".join(word[:1].upper() + word[1:] for word in words)


def _test(op: Any, name: str, outcome: Outcome) -> str:
    given, parameters = tensors_in(outcome.inputs), []

    def spelt(value: Any, label: str, numbers: Any = None) -> str:
        if isinstance(value, list | tuple):
            numbers = itertools.count()
            return f"[{', '.join(spelt(item, label, numbers) for item in value)}]"
        if not torch.is_tensor(value):
            return _without_names(as_python(value), 'float("{}")')
        parameters.append(f"{label}{next(numbers) if numbers else ''}")
        return parameters[-1]

    labels = ["x" if a.name == "self" else a.name for a in eager.schema(op).arguments]
    args, kwargs = schemas.bind(op, list(map(spelt, outcome.inputs, labels)))
    arguments = ", ".join([*args, *(f"{key}={value}" for key, value in kwargs.items())])
    pairs = zip(_shapes(outcome), given, strict=True)
    symptom = f"On {outcome.target}: {outcome.detail}".splitlines()[0]
    remark = textwrap.fill(symptom, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    return _TEST.format(
        rule="=" * 78,
        name=name,
        annotations="".join(f"({shape}, {x.dtype}, True), " for shape, x in pairs),
        parameters=", ".join(parameters),
        call=f"torch.ops.{op.overloadpacket}({arguments})",
        remark=f"{remark}\n" if outcome.status == "failed" else "",
        values=", ".join(_without_names(as_python(x.contiguous()), "torch.{}") for x in given),
    )


def _without_names(code: str, form: str) -> str:
    return code if "'" in code else re.sub(r"\b(nan|inf)\b", lambda m: form.format(m[0]), code)
