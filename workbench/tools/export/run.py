"""`workbench export`: the files of a pull request for torch-mlir."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from workbench.checking import end_to_end
from workbench.checking.check import check
from workbench.checking.oracle.outcome import Outcome
from workbench.core import table
from workbench.errors import WorkbenchError
from workbench.support import files, formatting, schemas
from workbench.support.common.build import new_context
from workbench.support.common.targets import LINALG
from workbench.support.torch_private import eager
from workbench.tools import lit
from workbench.tools.export import stock, texts
from workbench.tools.export.standalone import WIDTH, module_text


def export(ops: Sequence[Any], folder: Path) -> list[Path]:
    """Writes nothing unless each op passes the default check, and its cases in stock torch-mlir."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise WorkbenchError(f"{folder} exists, and will not be overwritten: name a new folder")
    ops, known = [*dict.fromkeys(ops)], table.candidates()
    for op in (op for op in ops if op not in known):
        raise WorkbenchError(
            f"{schemas.op_name(op)} has no ATen decomposition for every target: --load yours. "
            "For an ONNX op, use `workbench emit FILE --load MODULE --lit`"
        )
    source = module_text({op: known[op] for op in _needed_by(ops)})
    for op in ops:
        check(op, targets=[LINALG.name]).assert_ok()
    names: dict[str, Any] = {}
    exec(compile(source, "decompositions.py", "exec"), names)
    entries = get_decomposition_table() | names["DECOMPOSITIONS"]
    passed = {op: _passes(op, entries) for op in ops}
    contents, tests = {"README.md": _readme(ops), "decompositions.py": source}, texts.IMPORT_TESTS
    contents["e2e_tests.py"] = end_to_end.tests({op: ([], passed[op]) for op in ops})
    for op, example in ((op, _example(passed[op])) for op in ops):
        whole = stock.imported(op, example.inputs, {})
        decomposed = stock.imported(op, example.inputs, entries)
        name, parts = schemas.op_name(op), end_to_end.parts_of(op, example.inputs)
        contents[f"{name}.mlir"] = lit.from_prototype([whole], [decomposed])
        contents[f"{name}.decomposed.mlir"] = decomposed
        checks = "\n".join(f"# {line}" for line in lit.op_checks(whole, decomposed))
        tests += texts.IMPORT_TEST.format(
            name=end_to_end.in_camel_case(name), checks=checks, **parts
        )
    contents["decompositions_test.py"] = formatting.formatted(tests, WIDTH)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        files.written_new(folder / name, text)
    return [folder / name for name in contents]


def _needed_by(ops: Sequence[Any]) -> list:
    """Those ops, and the others of the table that their cases reach."""
    used, known, entries = dict.fromkeys(ops), table.candidates(), table.decomposition_table()
    entries.update({op: table.entry(known[op], get_decomposition_table().get(op)) for op in ops})

    def noting(op: Any, *args: Any, **kwargs: Any) -> Any:
        if (result := entries[op](*args, **kwargs)) is not NotImplemented:
            used[op] = None
        return result

    ours = (op for op in known if op in entries and schemas.op_name(op) not in entries.left_out)
    noted = entries | {op: functools.partial(noting, op) for op in ours}
    for op in ops:
        _passes(op, noted)
    return [*used]


def _passes(op: Any, entries: dict) -> list[Outcome]:
    """With dynamic shapes a case may end in an error, as long as it is not wrong."""
    static, dynamic = ([*stock.outcomes(op, entries, shapes)] for shapes in (False, True))
    failures = [o for o in static if o.status != "passed"]
    for failure in failures + [o for o in dynamic if o.verdict == "wrong"]:
        raise WorkbenchError(
            f"{schemas.op_name(op)} is not exported, since it fails in stock torch-mlir at "
            f"{failure.case} ({failure.how}): {failure.detail}"
        )
    if not static:
        raise WorkbenchError(f"{schemas.op_name(op)} has no case with a result: register `cases=`")
    return static + [outcome for outcome in dynamic if outcome.status == "passed"]


def _example(passed: list[Outcome]) -> Outcome:
    return next(filter(end_to_end.is_small, passed), passed[0])


def _readme(ops: Sequence[Any]) -> str:
    names = [*map(schemas.op_name, ops)]
    with new_context() as context:
        new = [
            op
            for op, n in zip(ops, names, strict=True)
            if not context.is_registered_operation(f"torch.{n}")
        ]
    lines = ", ".join(f'`emit("{_registry_key(op)}")`' for op in new)
    registration = texts.REGISTRATION.format(lines=lines) if new else ""
    return texts.README.format(names=", ".join(names), registration=registration)


def _registry_key(op: Any) -> str:
    schema: Any = eager.schema(op)
    name = ".".join(filter(None, [schema.name, schema.overload_name]))
    inputs, results = (
        ", ".join(x.type.str() for x in xs) for xs in (schema.arguments, schema.returns)
    )
    return f"{name} : ({inputs}) -> ({results})"
