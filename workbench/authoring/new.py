"""`workbench new`: the notebook for an op, with all but the body in place."""

import keyword
import re
import textwrap
from pathlib import Path
from typing import Any

import nbformat
import torch

from workbench import files, registry
from workbench.checking import export, subjects, vary
from workbench.checking.judge import Judge
from workbench.checking.search import samples_of
from workbench.errors import WorkbenchError

FIRST_CELL = """\
import importlib.util

assert getattr(importlib.util.find_spec("workbench"), "origin", None), (
    "The workbench is not installed. In its repository run `make lab`, or `pip install .`; "
    "for Colab, `workbench share NOTEBOOK` makes a copy of this notebook that installs it."
)"""
_ANNOTATIONS = {
    "Tensor": "Tensor",
    "int": "int",
    "SymInt": "int",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "number": "float",
    "ScalarType": "torch.dtype",
    "Layout": "torch.layout",
    "Device": "torch.device",
    "MemoryFormat": "torch.memory_format",
}
_ONNX_ANNOTATIONS = {
    "INT": "int",
    "FLOAT": "float",
    "STRING": "str",
    "INTS": "list[int]",
    "FLOATS": "list[float]",
    "STRINGS": "list[str]",
    "GRAPH": "Callable",
}


def new(name: str, output: Path | None) -> Path:
    op = registry.find_op(name)
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", registry.op_name(op).removeprefix("aten."))
    function = re.sub(r"\W+", "_", words).lower().strip("_")
    function += "_" * keyword.iskeyword(function)
    folder = Path("notebooks" if Path("notebooks").is_dir() else ".")
    path = output or folder / f"{function}.ipynb"
    files.require_new(path)
    cells = [
        nbformat.v4.new_markdown_cell(text) if kind == "text" else nbformat.v4.new_code_cell(text)
        for kind, text in _cells(op, function, path)
    ]
    for number, cell in enumerate(cells, 1):
        cell.id = f"cell-{number}"
    cells[2].metadata.tags = ["parameters"]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    files.write_new(path, (nbformat.writes(notebook) + "\n").encode())
    return path


def _cells(op: Any, function: str, path: Path) -> list[tuple[str, str]]:
    name, is_onnx = registry.op_name(op), isinstance(op, str)
    spelt = repr(op) if is_onnx else f"torch.ops.{op}"
    schema, parameters, result = _onnx_signature(op) if is_onnx else _aten_signature(op)
    example = _example(op)
    imports = "from collections.abc import Callable\n" * (
        "Callable" in parameters
    ) + "from typing import Any\n" * ("Any" in parameters + result)
    imports += "from math import inf, nan\n" * bool(re.search(r"\b(inf|nan)\b", example))
    in_checkout = (path.absolute().parent.parent / "workbench" / "ops").is_dir()
    module = "" if in_checkout else f", output={path.with_suffix('.py').name!r}"
    source = (
        "wb.emit(onnx.parser.parse_model(EXAMPLE[0]))" if is_onnx else "wb.emit(call, *EXAMPLE)"
    )
    call = "import onnx\n\n" if is_onnx else _call(op, spelt)
    return [
        (
            "text",
            f"# {name}\n\n```\n{schema}\n```\n\nWrite the body below, and run the rest. Cells "
            "that start with `#| export` are the ones that ship.",
        ),
        ("code", FIRST_CELL),
        ("code", 'seed = 0\ncases = 12\nbudget = 24\ntargets = ["linalg"]\nrunner = "jit"'),
        (
            "code",
            (
                f"#| export\n{imports}\nimport torch\nfrom torch import Tensor\n\nimport "
                f"workbench as wb\n\nEXAMPLE = {example}"
            ).replace("export\n\n", "export\n"),
        ),
        (
            "text",
            "## The decomposition\n\nA size may be a `?`: compute with it, but do not branch "
            'on it. State what must hold with `torch._check(condition, lambda: "why")`.',
        ),
        (
            "code",
            f"#| export\n@wb.decomposition({spelt}, cases=[EXAMPLE])\ndef "
            f'{function}({parameters}) -> {result}:\n    raise NotImplementedError("write the '
            f'body of {function}, the decomposition of {name}")',
        ),
        ("code", f"wb.explore({function})"),
        (
            "text",
            "## The check\n\nIt varies the example and the op's own test samples, and shows "
            "the smallest input that fails.",
        ),
        (
            "code",
            f"report = wb.check({function}, targets=targets, runner=runner, cases=cases, "
            "budget=budget, seed=seed)\nreport.assert_ok()",
        ),
        ("text", "## The MLIR"),
        ("code", f'{call}program = {source}\nwb.show(program, "torch", by="line")\nprogram'),
        ("text", "## Shipping"),
        ("code", f"wb.ship_button({path.name!r}{module})"),
    ]


def _call(op: Any, spelt: str) -> str:
    names = [_identifier(argument.name) for argument in registry.schema(op).arguments]
    arguments = list(zip(names, registry.schema(op).arguments, strict=True))
    declared = [f"{n}={a.default_value!r}" if a.has_default_value() else n for n, a in arguments]
    if any("=" in a and "=" not in b for a, b in zip(declared, declared[1:], strict=False)):  # noqa: RUF007
        declared = [d if "=" in d or not n else f"{d}=None" for n, d in enumerate(declared)]
    passed = [f"{a.name}={n}" if a.kwarg_only else n for n, a in arguments]
    return f"def call({', '.join(declared)}):\n    return {spelt}({', '.join(passed)})\n\n\n"


def _identifier(name: str) -> str:
    name = "x" if name == "self" else re.sub(r"\W", "_", name)
    return name + "_" * keyword.iskeyword(name)


def _annotation(kind: str) -> str:
    if match := re.fullmatch(r"(Optional|List)\[(.*)\]", kind):
        return (
            f"{_annotation(match[2])} | None"
            if match[1] == "Optional"
            else f"list[{_annotation(match[2])}]"
        )
    return _ANNOTATIONS.get(kind, "Any")


def _aten_signature(op: Any) -> tuple[str, str, str]:
    schema = registry.schema(op)
    if schema.is_mutable:
        raise WorkbenchError(
            f"{registry.op_name(op)} writes in place, and tracing turns it into its plain form: "
            "decompose the overload without `out` or a last underscore"
        )
    parameters: list[str] = []
    for argument in schema.arguments:
        parameters += ["*"] if argument.kwarg_only and "*" not in parameters else []
        default = f" = {argument.default_value!r}" if argument.has_default_value() else ""
        parameters.append(
            f"{_identifier(argument.name)}: {_annotation(str(argument.real_type))}{default}"
        )
    results = [_annotation(str(result.real_type)) for result in schema.returns] or ["None"]
    return (
        str(schema),
        ", ".join(parameters),
        results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]",
    )


def _onnx_signature(name: str) -> tuple[str, str, str]:
    import onnx

    schemas = [s for s in onnx.defs.get_all_schemas() if f"onnx.{s.name}" == name]
    if not schemas:
        raise WorkbenchError(f"ONNX does not define {name}, so its signature is unknown")
    schema: Any = schemas[0]
    forms = {
        "Single": "{}: Tensor",
        "Optional": "{}: Tensor | None = None",
        "Variadic": "*{}: Tensor",
    }
    parameters = [forms[i.option.name].format(_identifier(i.name.lower())) for i in schema.inputs]
    parameters += ["*"] if schema.attributes and "*" not in "".join(parameters) else []
    for label, attribute in sorted(schema.attributes.items()):
        kind = _ONNX_ANNOTATIONS.get(attribute.type.name, "Any")
        value = (
            onnx.helper.get_attribute_value(attribute.default_value)
            if attribute.default_value.type
            else None
        )
        default = repr(value.decode() if isinstance(value, bytes) else value)
        parameters.append(
            f"{label}: {kind}"
            + ("" if attribute.required else f"{' | None' * (value is None)} = {default}")
        )
    single = len(schema.outputs) == 1 and schema.outputs[0].option.name != "Variadic"
    about = textwrap.fill(
        " ".join((schema.doc or name).strip().split("\n\n")[0].split()).replace("```", ""), 100
    )
    return about, ", ".join(parameters), "Tensor" if single else "list[Tensor]"


def _example(op: Any) -> str:
    """Code for the smallest of the op's samples that is not trivial, or else for a guess."""
    subject = subjects.of_op(op)
    judge = Judge(subject, [], None)
    guesses = [] if isinstance(op, str) else [_guess(op)]
    valid = [
        case
        for case in samples_of(subject) + guesses
        if judge.is_fair(case) and judge.expect(case).has_values
    ]

    def awkwardness(case: tuple) -> tuple:
        sizes = [x.numel() for x in vary.tensors_of(case)] or [0]
        return min(sizes) < 2, abs(max(sizes) - 8)

    if not valid:
        hint = '("<a model, as ONNX text>", ...)' if isinstance(op, str) else "(...,)"
        return f"{hint}  # no sample was found: put the op's arguments here"
    case = min(valid, key=awkwardness)
    rounded = vary.map_tensors(
        case, lambda _, x: (x * 8).round() / 8 if x.is_floating_point() else x
    )
    case = rounded if judge.is_fair(rounded) and judge.expect(rounded).has_values else case
    lines = [_quoted(value) for value in case]
    return "(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _quoted(value: Any) -> str:
    if type(value).__name__ != "ModelProto":
        return export.as_python(value)
    import onnx

    lines = onnx.printer.to_text(value).split("\n")
    return "\n    ".join(repr(f"{line}\n") for line in lines)


def _guess(op: Any) -> tuple:
    by_kind = {
        "Tensor": torch.arange(6.0).reshape(2, 3),
        "bool": False,
        "float": 0.5,
        "number": 2,
        "List[int]": [1],
    }
    needed = [a for a in registry.schema(op).arguments if not a.has_default_value()]
    kinds = (str(argument.real_type).replace("SymInt", "int") for argument in needed)
    return tuple(None if kind.startswith("Optional") else by_kind.get(kind, 1) for kind in kinds)
