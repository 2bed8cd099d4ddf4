"""Cases of a check, written as tests of torch-mlir's end-to-end suite."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from workbench.checking.cases import vary
from workbench.checking.oracle import conventions
from workbench.checking.oracle.outcome import PROTOTYPE, Outcome
from workbench.errors import WorkbenchError
from workbench.support import formatting, schemas, tensors
from workbench.support.as_code import MOST_ELEMENTS, as_python
from workbench.support.tensors import tensors_in
from workbench.support.torch_private import eager

_PASSES, _LARGEST_PASS = 4, 32  # elements
_WIDTH = 88  # black's
_DTYPES = {torch.bool, torch.int8, torch.int32, torch.int64, torch.half, torch.float, torch.double}
_STATIC_UNDER_EXPORT = (
    "The fx_importer configs export with static shapes. Those that read the annotations, such as "
    "torchdynamo and onnx, make these sizes dynamic."
)
_SIZE_FROM_DATA = (
    "If a size depends on data, list this test in FX_IMPORTER_XFAIL_SET: that config imports a "
    "torch.symbolic_int, which has no lowering."
)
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
{body}
"""


def require_aten(op: Any) -> None:
    if not str(op).startswith("aten."):
        raise WorkbenchError(
            "that suite holds torch modules, so its tests come from the check of an ATen op: "
            "for MLIR or ONNX, use `workbench emit --lit`"
        )


def tests(outcomes: Mapping[Any, tuple[Sequence[Outcome], Sequence[Outcome]]]) -> str:
    """From each op's failures and passes."""
    texts, seen = [], Counter[str]()
    for op, (failures, passed) in outcomes.items():
        valid = [f for f in failures if _is_runnable(op, f) and _size(f) <= MOST_ELEMENTS]
        chosen = [*valid, *_varied(op, passed)]
        for outcome in {(as_python(o.inputs), bool(o.config.dynamic)): o for o in chosen}.values():
            seen[title := _title(schemas.op_name(op), outcome)] += 1
            texts.append(
                _test(op, f"{title}{seen[title] if seen[title] > 1 else ''}Module", outcome)
            )
    if not texts:
        raise WorkbenchError("no case of this check both ran and is fit for that suite")
    return formatting.formatted("".join([_IMPORTS, *texts]), _WIDTH)


def _is_runnable(op: Any, outcome: Outcome) -> bool:
    """That suite compares with eager torch, has few dtypes, and reads a uint8 result as int8."""
    args, kwargs = schemas.bind(op, outcome.inputs)
    try:
        results = tensors_in([op(*args, **kwargs)])
    except Exception:
        return False
    given = {x.dtype for x in tensors_in(outcome.inputs)}
    return given <= {*_DTYPES, torch.uint8} and {x.dtype for x in results} <= _DTYPES


def is_small(outcome: Outcome) -> bool:
    return _size(outcome) <= _LARGEST_PASS


def _size(outcome: Outcome) -> int:
    return sum(x.numel() for x in tensors_in(outcome.inputs))


def _varied(op: Any, passed: Sequence[Outcome]) -> list[Outcome]:
    """That suite has no rule for the ties that an op may break its own way."""
    may_tie = conventions.tie_rule(op)

    def is_fit(outcome: Outcome) -> bool:
        given = tensors_in(outcome.inputs)
        ties = may_tie and given[0].double().nan_to_num().unique().numel() < given[0].numel()
        is_run = outcome.target != PROTOTYPE and outcome.has_values
        return is_run and not ties and is_small(outcome) and _is_runnable(op, outcome)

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
    words = [name]
    for x in tensors_in(outcome.inputs)[:1]:
        words += [f"Rank{x.dim()}", "" if x.numel() else "Empty", tensors.dtype_name(x.dtype)]
    return in_camel_case(".".join([*words, "Dynamic" if _is_dynamic(outcome) else "Static"]))


def in_camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.split(r"[._]", name))


def _test(op: Any, name: str, outcome: Outcome) -> str:
    pairs = zip(_shapes(outcome), tensors_in(outcome.inputs), strict=True)
    remarks = [_STATIC_UNDER_EXPORT] if _is_dynamic(outcome) else []
    remarks += [_SIZE_FROM_DATA] if torch.Tag.dynamic_output_shape in op.tags else []
    if outcome.status == "failed":
        remarks.append(f"On {outcome.target}: {outcome.detail}".splitlines()[0])
    parts = parts_of(op, outcome.inputs)
    body = f"    module.forward({parts.pop('values')})"
    if len(body) > _WIDTH:  # black would give each number a line
        rows = textwrap.fill(body, _WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
        body = f"    # fmt: off\n{rows}\n    # fmt: on"
    return _TEST.format(
        rule="=" * 78,
        name=name,
        annotations="".join(f"({shape}, {x.dtype}, True), " for shape, x in pairs),
        remark="".join(
            f"# {line}\n" for text in remarks for line in textwrap.wrap(text, _WIDTH - 2)
        ),
        body=body,
        **parts,
    )


def parts_of(op: Any, case: tuple) -> dict[str, str]:
    """As code: a function's `parameters`, its `call` of the op, and the `values` to give it."""
    parameters = []

    def spelt(value: Any, label: str, numbers: Any = None) -> str:
        if isinstance(value, list | tuple):
            numbers = itertools.count()
            return f"[{', '.join(spelt(item, label, numbers) for item in value)}]"
        if not torch.is_tensor(value):
            return _without_names(as_python(value), 'float("{}")')
        parameters.append(f"{label}{next(numbers) if numbers else ''}")
        return parameters[-1]

    labels = ["x" if a.name == "self" else a.name for a in eager.schema(op).arguments]
    args, kwargs = schemas.bind(op, list(map(spelt, case, labels)))
    arguments = ", ".join([*args, *(f"{key}={value}" for key, value in kwargs.items())])
    values = (_without_names(as_python(x.contiguous()), "torch.{}") for x in tensors_in(case))
    return {
        "parameters": ", ".join(parameters),
        "call": f"torch.ops.{op.overloadpacket}({arguments})",
        "values": ", ".join(values),
    }


def _without_names(code: str, form: str) -> str:
    return code if "'" in code else re.sub(r"\b(nan|inf)\b", lambda m: form.format(m[0]), code)
