"""The table of decompositions, in stock torch and torch-mlir."""

import pytest
import torch
from helpers import T, assert_same, compiled
from torch_mlir import fx

import workbench as wb
from workbench.core import in_stock, registry, table
from workbench.support.schemas import op_name
from workbench.tools.export import stock

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = T([[0.0, 3, -1], [4, 0, 5]])
USES = {
    "nonzero": torch.nonzero,
    "nonzero_static": lambda x: torch.nonzero_static(x, size=5),
    "index": lambda x: x[:, T([-1, 0])],
    "index by a mask": lambda x: x[x > 0],
    "masked_select": lambda x: x.masked_select(x > 0),
    "kthvalue": lambda x: tuple(x.kthvalue(2)),
}
STATIC_USES = {
    "cummax": lambda x: tuple(x.cummax(1)),
    "searchsorted": lambda x: torch.searchsorted(T([0.0, 3, 4]), x),
    "median": torch.median,
    "histc": lambda x: x.histc(3, -1, 5),
    "unique": torch.unique,
    "an op of the default table": lambda x: torch.layer_norm(x * x * 0, [3]),
}
ENTRIES = sorted({*map(op_name, table.candidates())} - in_stock.LEFT_OUT.keys())


def as_module(function):
    return type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()


def in_stock_torch_mlir(function, shapes=None):
    options = {"decomposition_table": wb.decomposition_table(), "dynamic_shapes": shapes}
    module = fx.export_and_import(
        as_module(function), X, output_type="linalg-on-tensors", **options
    )
    return compiled(str(module), decompose=False)(X)


@pytest.mark.parametrize("shapes", [None, ([torch.export.Dim.DYNAMIC] * 2,)], ids=["static", "?"])
@pytest.mark.parametrize("name", USES)
def test_the_table_works_with_stock_tools(name, shapes):
    function = USES[name]
    exported = torch.export.export(as_module(function), (X,), dynamic_shapes=shapes)
    exported = exported.run_decompositions(wb.decomposition_table())
    ours = {op for op, found in table.candidates().items() if not found.is_library}
    assert not any(node.target in ours for node in exported.graph.nodes)
    assert_same(exported.module()(X), function(X))
    assert_same(in_stock_torch_mlir(function, shapes), function(X))


@pytest.mark.parametrize("name", STATIC_USES)
def test_the_library_works_in_stock_torch_mlir(name):
    assert_same(in_stock_torch_mlir(STATIC_USES[name]), STATIC_USES[name](X))


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRIES)
def test_every_entry(name):
    op = registry.op_named(name)
    verdicts = {outcome.verdict for outcome in stock.outcomes(op, wb.decomposition_table())}
    assert "right" in verdicts and "wrong" not in verdicts
    if name in in_stock.FIXED:
        assert verdicts == {"right"}
        assert any(outcome.verdict != "right" for outcome in stock.outcomes(op, None))


def test_a_function_with_a_loop_is_left_out_by_name():
    def halved(x):
        return wb.loop(lambda _, v: (v.max() > 1, [v / 2], []), [x])[0][0]

    wb.decomposition(torch.ops.aten.cosh.default)(halved)
    with pytest.warns(UserWarning, match=r"aten\.cosh is left out.*wb\.loop"):
        found = wb.decomposition_table()
    assert torch.ops.aten.cosh.default not in found and "wb.loop" in found.left_out["aten.cosh"]
