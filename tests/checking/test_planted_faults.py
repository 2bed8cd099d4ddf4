"""Faults of different kinds, planted one at a time in the shipped modules' own source."""

import re

import pytest
from helpers import ROOT, aten, first_failure

from workbench.support import modules

OPS = {
    "nonzero": aten.nonzero.default,
    "nonzero_static": aten.nonzero_static.default,
    "index": aten.index.Tensor,
    "kthvalue": aten.kthvalue.default,
    "loop": "onnx.Loop",
}
FAULTS = {
    "negatives dropped": ("nonzero", "else x != 0", "else x > 0"),
    "NaN taken for zero": ("nonzero", "else x != 0", "else (x > 0) | (x < 0)"),
    "int64 cut to 32 bits": (
        "nonzero",
        "else x != 0",
        "else (x.int() if x.dtype == torch.int64 else x) != 0",
    ),
    "result of another dtype": ("nonzero", "]).long().transpose", "]).transpose"),
    "rank 0": ("nonzero", "(x).sum()), 0,", "(x).sum()), 1,"),
    "empty input": ("nonzero", "torch.zeros(0, x.dim(),", "torch.zeros(0, 1,"),
    "contiguous input assumed": ("nonzero", "!= 0).reshape(x.numel())", "!= 0).view(x.numel())"),
    "size read as a number": (
        "nonzero",
        "count = (mask.shape[0] + 31)",
        "count = (len(mask) + 31)",
    ),
    "scatter past the end": ("nonzero", "words.new_zeros(size + 1)", "words.new_zeros(size)"),
    "last lane of a block": (
        "nonzero",
        "ones_like(lanes), lanes)",
        "ones_like(lanes), lanes % 31)",
    ),
    "digits in reverse": ("nonzero", "digits.insert(0, ", "digits.append("),
    "division by a `?` of 0": (
        "nonzero",
        "// 32\n",
        "// 32\n    torch._check(mask.shape[0] > 0)\n",
    ),
    "optional argument ignored": ("nonzero_static", "x.shape), fill_value)", "x.shape), -1)"),
    "negative index": ("index", "index + size, index)", "0, index)"),
    "range check off by one": ("index", "index >= x.shape[dim]", "index > x.shape[dim]"),
    "None dropped": (
        "index",
        "by_dimension(x, indices)\n",
        "by_dimension(x, [i for i in indices if i is not None])\n",
    ),
    "separated indices": ("index", "if adjacent else []", "if dims else []"),
    "sign of zero lost": (
        "index",
        "select(data, 1, flat)",
        "select(data, 1, flat) + data.new_zeros(())",
    ),
    "broadcast only at run time": ("index", "isinstance(size, int) or stat", "True or stat"),
    "unsigned read as signed": ("kthvalue", "x.int() - 128", "x.to(torch.int8).int()"),
    "NaN sorts first": ("kthvalue", "infinity + 1,", "-infinity - 1,"),
    "negative dim": ("kthvalue", "if d != dim % x.dim()]", "if d != dim]"),
    "keepdim ignored": ("kthvalue", "    if keepdim:", "    if False:"),
    "invalid k accepted": ("kthvalue", "(k >= 1) & (k <= n)", "k >= 0"),
    "ties": ("kthvalue", "places.amax(1, keepdim=True)", "places.sum(1, keepdim=True)"),
    "integers through a float": ("kthvalue", "(keys < trial)", "(keys.double() < trial)"),
    "input overwritten": ("kthvalue", "    n = x.size(dim)\n", "    n = x.mul_(1).size(dim)\n"),
    "iteration count ignored": ("loop", "count=count, condition", "condition"),
    "condition ignored at entry": ("loop", "condition=going", "condition=True"),
}

SHAPE, VALUES, ACCEPTED = (
    r"^result . is .*, expected",
    "values of result . are not",
    "reference raises",
)
# The layer and the verdict of the first failure, and a pattern for its words.
INTENDED = {
    name: expected
    for expected, names in {
        (
            "prototype",
            "wrong",
            SHAPE,
        ): """negatives dropped; NaN taken for zero; int64 cut to 32 bits;
            rank 0; empty input; None dropped; separated indices; keepdim ignored;
            iteration count ignored; condition ignored at entry""",
        ("prototype", "wrong", "is int32"): "result of another dtype",
        ("prototype", "wrong", VALUES): """last lane of a block; digits in reverse; negative index;
            optional argument ignored; unsigned read as signed; integers through a float""",
        ("prototype", "wrong", "expected -0.0"): "sign of zero lost",
        ("prototype", "wrong", "nan"): "NaN sorts first",
        ("prototype", "wrong", ACCEPTED): "range check off by one; invalid k accepted",
        ("prototype", "crashed", "view size is not compatible"): "contiguous input assumed",
        ("prototype", "crashed", "out of bounds"): "scatter past the end; ties",
        ("prototype", "crashed", "is invalid for input"): "negative dim",
        ("prototype", "crashed", "writes to its argument"): "input overwritten",
        ("trace", "crashed", "used as a Python number"): "size read as a number",
        ("jit", "crashed", "run-time check"): "division by a `?` of 0; broadcast only at run time",
    }.items()
    for name in re.split(r";\s+", names)
}


def planted(name, old, new):
    source = (ROOT / f"workbench/ops/{name.removesuffix('_static')}.py").read_text()
    assert source.count(old) == 1
    return source.replace(old, new)


def test_every_fault_still_fits_the_shipped_source():
    assert len({planted(*fault) for fault in FAULTS.values()}) == len(FAULTS)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_default_check_catches_it(fault, tmp_path):
    (tmp_path / "planted.py").write_text(planted(*FAULTS[fault]))
    modules.load(tmp_path / "planted.py")
    failure = first_failure(OPS[FAULTS[fault][0]], targets=["linalg"], jobs=1)
    assert failure, "the check is ok"
    layer, verdict, words = INTENDED[fault]
    assert (failure.layer, failure.verdict) == (layer, verdict) and re.search(words, failure.detail)
