"""What docs/design.md says of the layout, beyond the imports, which import-linter holds."""

import ast
import re

import pytest
from helpers import ROOT, T, assert_matches_eager

from workbench.support.common import targets

PACKAGE = ROOT / "workbench"
# What users are told to write, what belongs to the standard library, and IREE's and torch-mlir's.
ALLOWED = {
    "_check",
    "_assert_async",
    "_replace",
    "_fields",
    "_asdict",
    "_exit",
    "_getframe",
    "_fields_",
    "_binding",
    "_cc",
}


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [f"{getattr(node, 'module', '')}.{a.name}".strip(".") for a in node.names]
            yield from (name for name in names if re.match(r"torch\b.*\.(_|experimental)", name))
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"_[^_].*|hint", node.attr):
            is_own = ast.unparse(node.value) in ("self", "super()")
            yield from [] if is_own or node.attr in ALLOWED else [ast.unparse(node)]


def test_private_torch_is_in_one_folder():
    found = {path: list(private_uses(path.read_text())) for path in PACKAGE.rglob("*.py")}
    folders = {path.parent.name: uses for path, uses in found.items() if uses}
    assert folders.keys() == {"torch_private", "ops", "aten", "onnx"}, folders


def test_the_top_level_is_short():
    assert len([path for path in PACKAGE.iterdir() if path.name != "__pycache__"]) <= 12


def test_no_code_compares_the_name_of_a_target_or_runner():
    name = "|".join([*targets.lowered_targets(), *targets.RUNNERS])
    comparison = re.compile(rf'([=!]= | in [(\[{{])"({name})"')
    assert not [path for path in PACKAGE.rglob("*.py") if comparison.search(path.read_text())]


@pytest.mark.parametrize("runner", targets.RUNNERS)
def test_a_new_target_is_one_record(runner, monkeypatch):
    pipeline = f"{targets.LINALG.pipeline},func.func(linalg-generalize-named-ops)"
    record = targets.LINALG._replace(name="mine", pipeline=pipeline)
    monkeypatch.setitem(targets.TARGETS, "mine", record)
    assert_matches_eager(
        lambda x: (x @ x)[x > 1], T([[1.0, 2], [3, 4]]), target="mine", runner=runner
    )
