"""The table of decompositions, in stock torch and torch-mlir."""

import pytest
import torch
from helpers import T, assert_same, compiled
from torch_mlir import fx

import workbench as wb

X = T([[0.0, 3, -1], [4, 0, 5]])
USES = {
    "nonzero": (torch.nonzero, X),
    "nonzero_static": (lambda x: torch.nonzero_static(x, size=5), X),
    "index": (lambda x: x[:, T([-1, 0])], X),
    "index by a mask": (lambda x: x[x > 0], X),
    "masked_select": (lambda x: x.masked_select(x > 0), X),
    "kthvalue": (lambda x: tuple(x.kthvalue(2)), X),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("shapes", [None, ([torch.export.Dim.DYNAMIC] * 2,)], ids=["static", "?"])
@pytest.mark.parametrize("name", USES)
def test_the_table_works_with_stock_tools(name, shapes):
    function, x = USES[name]
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    exported = torch.export.export(module, (x,), dynamic_shapes=shapes).run_decompositions(
        wb.decomposition_table()
    )
    assert not any(node.target in wb.decomposition_table() for node in exported.graph.nodes)
    assert_same(exported.module()(x), function(x))
    table = wb.decomposition_table()
    lowered = fx.export_and_import(
        module, x, decomposition_table=table, dynamic_shapes=shapes, output_type="linalg-on-tensors"
    )
    assert_same(compiled(str(lowered), decompose=False)(x), function(x))


def test_every_entry_of_the_table_is_tried():
    assert {op.overloadpacket.__name__ for op in wb.decomposition_table()} <= set(USES)
