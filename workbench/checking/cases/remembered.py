"""Inputs in a comment of a source's text, so that a reproducer fails with nothing beside it."""

import json
import re
from typing import Any

import torch

from workbench.errors import WorkbenchError, first_line
from workbench.support import files, tensors
from workbench.support.as_code import as_data
from workbench.support.sources.load import as_path

MOST_ELEMENTS = 256
_COMMENT = re.compile(r"^(?:#|//) workbench inputs: (.*)$", re.MULTILINE)


def with_inputs(text: str, sign: str, inputs: tuple) -> str:
    """`sign` starts a comment. Large inputs are left out."""
    if not inputs or sum(x.numel() for x in tensors.tensors_in(inputs)) > MOST_ELEMENTS:
        return text
    return f"{text.rstrip()}\n{sign} workbench inputs: {json.dumps(as_data(inputs))}\n"


def inputs_in(source: Any) -> tuple:
    if (path := as_path(source)) and path.suffix.lower() in (".mlir", ".onnxtxt"):
        source = files.read_bytes(path).decode(errors="replace")
    found = _COMMENT.search(source) if isinstance(source, str) else None
    try:
        return tuple(map(_value, json.loads(found[1]))) if found else ()
    except Exception as error:
        summary = f"the comment `workbench inputs:` is damaged ({first_line(error)}): remove it"
        raise WorkbenchError(summary) from None


def _value(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    values = tensors.map_leaves(lambda x: float(x) if isinstance(x, str) else x, data["values"])
    return torch.tensor(values, dtype=getattr(torch, data["dtype"])).reshape(data["shape"])
