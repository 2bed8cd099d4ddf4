"""An op's schema as the Python signature of its decomposition."""

import keyword
import re
import textwrap
from typing import Any

import onnx
import torch

from workbench.checking.cases.onnx_models import attribute_value
from workbench.errors import WorkbenchError
from workbench.support import schemas
from workbench.support.schemas import op_name
from workbench.support.torch_private.eager import schema

_ATEN = {name: name for name in ("Tensor", "int", "float", "bool", "str")} | {
    "SymInt": "int",
    "number": "float",
    "ScalarType": "torch.dtype",
    "Layout": "torch.layout",
    "Device": "torch.device",
    "MemoryFormat": "torch.memory_format",
}
_ONNX = {"INT": "int", "FLOAT": "float", "STRING": "str", "GRAPH": "Callable"}
_ONNX |= {f"{name}S": f"list[{kind}]" for name, kind in _ONNX.items()}
_OPERANDS = {
    "Single": "{}: Tensor",
    "Optional": "{}: Tensor | None = None",
    "Variadic": "*{}: Tensor",
}


def identifier(name: str) -> str:
    name = "x" if name == "self" else re.sub(r"\W", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def of_aten(op: Any) -> tuple[str, str, str]:
    """What to say of the op, the parameters, and the type of the result."""
    if schema(op).is_mutable:
        raise WorkbenchError(
            f"{op_name(op)} writes in place, and tracing turns it into its plain form: "
            "decompose the overload without `out` or a last underscore"
        )
    parameters: list[str] = []
    for argument in schema(op).arguments:
        parameters += ["*"] if argument.kwarg_only and "*" not in parameters else []
        default = f" = {_default(argument)}" if argument.has_default_value() else ""
        kind = _annotation(argument.real_type)
        parameters.append(f"{identifier(argument.name)}: {kind}{default}")
    results = [_annotation(result.real_type) for result in schema(op).returns] or ["None"]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    return str(schema(op)), ", ".join(parameters), result


def by_position(op: Any) -> str:
    """A function `call` that takes a case, in which even keyword arguments go by position."""
    declared: list[str] = []
    passed = []
    for argument in schema(op).arguments:
        name = identifier(argument.name)
        is_optional = argument.has_default_value() or any("=" in other for other in declared)
        declared.append(f"{name}={_default(argument)}" if is_optional else name)
        passed.append(f"{argument.name}={name}" if argument.kwarg_only else name)
    return f"def call({', '.join(declared)}):\n    return torch.ops.{op}({', '.join(passed)})"


def _default(argument: torch.Argument) -> str:
    return repr(schemas.default(argument))


def _annotation(kind: object) -> str:
    if match := re.fullmatch(r"(Optional|List)\[(.*)\]", str(kind)):
        inner = _annotation(match[2])
        return f"{inner} | None" if match[1] == "Optional" else f"list[{inner}]"
    return _ATEN.get(str(kind), "Any")


def of_onnx(name: str, uses: list) -> tuple[str, str, str]:
    """`uses` are models of one such node, which tell the signature where no schema does."""
    found: Any = next((s for s in onnx.defs.get_all_schemas() if f"onnx.{s.name}" == name), None)
    if found is None and not uses:
        raise WorkbenchError(
            f"{name} has no schema in ONNX: give a model that uses it, with --from"
        )
    if found is None:
        return _as_used([model.graph.node[-1] for model in uses])
    parameters = [_OPERANDS[i.option.name].format(identifier(i.name.lower())) for i in found.inputs]
    parameters += ["*"] if found.attributes and "*" not in "".join(parameters) else []
    for label, attribute in sorted(found.attributes.items()):
        parameters.append(f"{label}: {_ONNX.get(attribute.type.name, 'Any')}")
        if attribute.default_value.type:
            parameters[-1] += f" = {attribute_value(attribute.default_value)!r}"
        elif not attribute.required:
            parameters[-1] += " | None = None"
    single = len(found.outputs) == 1 and found.outputs[0].option.name != "Variadic"
    paragraphs = [(found.doc or name).strip().split("\n\n")[0]]
    paragraphs += [f"{label}: {a.description}" for label, a in sorted(found.attributes.items())]
    about = "\n\n".join(textwrap.fill(" ".join(p.split()), 100) for p in paragraphs)
    return about.replace("```", ""), ", ".join(parameters), "Tensor" if single else "list[Tensor]"


def _as_used(nodes: list) -> tuple[str, str, str]:
    count = max(len(node.input) for node in nodes)
    needed = min([*node.input, ""].index("") for node in nodes)
    kinds = ["Single"] * needed + ["Optional"] * (count - needed)
    parameters = [_OPERANDS[kind].format(f"x{n}") for n, kind in enumerate(kinds)]
    types = {
        a.name: onnx.AttributeProto.AttributeType.Name(a.type) for n in nodes for a in n.attribute
    }
    parameters += ["*"] if types else []
    for label, kind in sorted(types.items()):
        parameters.append(f"{identifier(label)}: {_ONNX.get(kind, 'Any')} | None = None")
    about = "ONNX has no schema for this op, so its signature is that of the model's nodes."
    is_single = all(len(node.output) == 1 for node in nodes)
    return about, ", ".join(parameters), "Tensor" if is_single else "list[Tensor]"
