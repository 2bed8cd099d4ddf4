"""Faults of different kinds, planted one at a time in the shipped modules' own source."""

import pytest
from helpers import ROOT, aten, first_failure

import workbench as wb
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


def planted(name, old, new):
    source = (ROOT / f"workbench/ops/{name.removesuffix('_static')}.py").read_text()
    assert source.count(old) == 1
    return source.replace(old, new)


def test_every_fault_still_fits_the_shipped_source():
    assert len({planted(*fault) for fault in FAULTS.values()}) == len(FAULTS)


@pytest.mark.parametrize(("name", "old", "new"), FAULTS.values(), ids=FAULTS)
def test_the_default_check_catches_it(name, old, new, tmp_path):
    (tmp_path / "planted.py").write_text(planted(name, old, new))
    modules.load(tmp_path / "planted.py")
    failure = first_failure(OPS[name], targets=["linalg"])
    assert failure, "the check is ok"
    print(failure)


@pytest.mark.slow
def test_squeeze_fails_only_where_a_dynamic_size_is_one():
    report = wb.check("onnx.Squeeze")
    assert report.failures and all(o.config.dynamic and "!= 1" in o.detail for o in report.failures)
    wb.check("onnx.Squeeze", dynamic=False).assert_ok()
