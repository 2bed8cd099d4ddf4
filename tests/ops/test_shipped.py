"""Every shipped op passes the check that a user would give it."""

import re

import pytest

import workbench as wb
from workbench.core import registry
from workbench.support import schemas

NAMES = sorted(schemas.op_name(entry.op) for entry in registry.entries())
# These have no reference. The ops that they spell are tested: `index_put`, and ONNX's sequences.
INTERNAL = re.compile(r"workbench\..*|.*hacked_twin")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if not INTERNAL.fullmatch(name)])
def test_the_default_check(name):
    wb.check(name).assert_ok()
