"""MLIR and ONNX sources, from memory or from a file, and the job that reads each."""

import hashlib
import linecache
import os
import re
from pathlib import Path
from typing import Any

from workbench import files
from workbench.common.regions import MAX_NESTING, onnx_constants
from workbench.errors import WorkbenchError, first_line
from workbench.process import jobs

STAGE = "load"
ONNX_SUFFIXES = (".onnx", ".onnxtxt")
SUFFIXES = (*ONNX_SUFFIXES, ".mlir", ".mlirbc")


def as_path(source: object) -> Path | None:
    """A string is a path unless it looks like MLIR, which cannot do without these characters."""
    if isinstance(source, os.PathLike):
        return Path(source)
    if isinstance(source, str) and source.strip() and "\n" not in source:
        named_like_file = source.lower().endswith(SUFFIXES) or not re.search(r"[{}]|^\s*//", source)
        return Path(source) if named_like_file else None
    return None


def reading(source: Any) -> tuple[str, str | bytes, str]:
    """The worker's job for a source, with its contents and its name."""
    path = as_path(source)
    name = str(path) if path else "the source"
    if (model := onnx_model(source)) is not None:
        return "onnx.read.read_onnx", model.SerializeToString(), name
    data = files.read_bytes(path) if path else source
    if not isinstance(data, str | bytes):
        raise WorkbenchError(
            f"cannot emit a {type(source).__name__}: give a torch callable or module, an "
            f"ExportedProgram, an ONNX model, MLIR text, or a path to {', '.join(SUFFIXES)}"
        )
    if isinstance(data, bytes) and data.startswith(files.BYTECODE_MAGIC):
        return "load.read_bytecode", data, name
    text = files.decode(data, name) if isinstance(data, bytes) else data.removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    name = name if path else f"<mlir-{hashlib.sha256(text.encode()).hexdigest()[:6]}>"
    # Errors quote their lines from here, as tracebacks do.
    linecache.cache[name] = (len(text), None, text.split("\n"), name)
    return "load.read_text", text, name


def is_model(value: object) -> bool:
    return type(value).__name__ == "ModelProto"  # without importing onnx


def parse_onnx(text: str) -> Any:
    return jobs.call("onnx.parser:parse_model", text, stage=STAGE)


def onnx_model(source: Any) -> Any:
    """The ModelProto that `source` is or names, or None."""
    path = as_path(source)
    if path is None:
        return _self_contained(source) if is_model(source) else None
    if path.suffix.lower() not in ONNX_SUFFIXES:
        return None
    import onnx  # slow, and most sources do without

    data = files.read_bytes(path)
    try:
        if path.suffix.lower() == ".onnxtxt":
            model = parse_onnx(files.decode(data, path))
        else:
            model = onnx.load_from_string(data)
    except Exception as error:
        cause = error.summary if isinstance(error, WorkbenchError) else first_line(error)
        kinds = f"truncated or is not an ONNX model, or nests more than {MAX_NESTING} deep"
        raise WorkbenchError(f"{path} is {kinds} ({cause})", stage=STAGE) from None
    try:  # this refuses a location that leads out of the folder, by a link too
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        summary = f"{path} has external data that cannot be read from its own folder"
        remedy = f"put the data beside it ({first_line(error)})"
        raise WorkbenchError(f"{summary}: {remedy}", stage=STAGE) from None
    return _self_contained(model)


def _self_contained(model: Any) -> Any:
    for tensor in onnx_constants(model):
        if tensor.data_location == tensor.EXTERNAL:
            summary = f"the data of {tensor.name!r} is in another file: pass the model's path"
            raise WorkbenchError(summary, stage=STAGE)
    return model
