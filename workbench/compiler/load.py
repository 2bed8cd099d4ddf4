"""MLIR and ONNX sources, from memory or from a file, as torch-dialect modules."""

import hashlib
import linecache
import os
import re
from pathlib import Path
from typing import Any

from workbench import files
from workbench.compiler.rewrite.read import MAX_NESTING, Unit, read_bytecode, read_text
from workbench.errors import WorkbenchError, first_line
from workbench.runtime import worker

STAGE = "load"
ONNX_SUFFIXES = (".onnx", ".onnxtxt")
SUFFIXES = (*ONNX_SUFFIXES, ".mlir", ".mlirbc")
_BYTECODE_MAGIC = b"ML\xefR"


def as_path(source: object) -> Path | None:
    """A string is a path unless it looks like MLIR, which cannot do without these characters."""
    if isinstance(source, os.PathLike):
        return Path(source)
    if isinstance(source, str) and source.strip() and "\n" not in source:
        named_like_file = source.lower().endswith(SUFFIXES) or not re.search(r"[{}]|^\s*//", source)
        return Path(source) if named_like_file else None
    return None


def load(source: Any, stock: bool, timeout: float | None) -> list[Unit]:
    path = as_path(source)
    name = str(path) if path else "the source"
    if (model := onnx_model(source)) is not None:
        from workbench.compiler.onnx_import.read import read_onnx

        return worker.compute(
            read_onnx, model.SerializeToString(), name, stock, step=STAGE, timeout=timeout
        )
    data = files.read_bytes(path) if path else source
    if isinstance(data, bytes) and data.startswith(_BYTECODE_MAGIC):
        try:
            units = worker.call(read_bytecode, data, step=STAGE, timeout=timeout)
        except WorkbenchError as error:
            error.summary = f"{name} is damaged MLIR bytecode, or of another MLIR version"
            raise
    elif isinstance(data, str | bytes):
        text = files.decode(data, name) if isinstance(data, bytes) else data.removeprefix("\ufeff")
        units = _load_text(text, path, timeout)
    else:
        raise WorkbenchError(
            f"cannot emit a {type(source).__name__}: give a torch callable or module, an "
            f"ExportedProgram, an ONNX model, MLIR text, or a path to {', '.join(SUFFIXES)}"
        )
    if not units:
        raise WorkbenchError(
            f"{name} is empty of functions: put the ops in a func.func", stage=STAGE
        )
    return units


def onnx_model(source: Any) -> Any:
    """The ModelProto that `source` is or names, or None."""
    path = as_path(source)
    if path is None:
        return _self_contained(source) if type(source).__name__ == "ModelProto" else None
    if path.suffix.lower() not in ONNX_SUFFIXES:
        return None
    import onnx  # slow, and most sources do without

    data = files.read_bytes(path)
    try:
        if path.suffix.lower() == ".onnxtxt":
            model = worker.call(onnx.parser.parse_model, files.decode(data, path), step=STAGE)
        else:
            model = onnx.load_from_string(data)
    except Exception as error:
        cause = error.summary if isinstance(error, WorkbenchError) else first_line(error)
        raise WorkbenchError(
            f"{path} is truncated or is not an ONNX model, or nests more than {MAX_NESTING} "
            f"deep ({cause})",
            stage=STAGE,
        ) from None
    try:  # this refuses a location that leads out of the folder, by a link too
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        raise WorkbenchError(
            f"{path} has external data that cannot be read from its own folder: put the data "
            f"beside it ({first_line(error)})",
            stage=STAGE,
        ) from None
    return _self_contained(model)


def _self_contained(model: Any) -> Any:
    from workbench.compiler.onnx_import.read import nodes

    attributes = [
        a for part in [model.graph, *model.functions] for n in nodes(part) for a in n.attribute
    ]
    graphs = [model.graph, *(attribute.g for attribute in attributes)]
    for tensor in [*(t for g in graphs for t in g.initializer), *(a.t for a in attributes)]:
        if tensor.data_location == tensor.EXTERNAL:
            raise WorkbenchError(
                f"the data of {tensor.name!r} is in another file: pass the model's path instead",
                stage=STAGE,
            )
    return model


def _load_text(text: str, path: Path | None, timeout: float | None) -> list[Unit]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    name = str(path) if path else f"<mlir-{hashlib.sha256(text.encode()).hexdigest()[:6]}>"
    # Errors quote their lines from here, as tracebacks do.
    linecache.cache[name] = (len(text), None, text.split("\n"), name)
    return worker.compute(read_text, text, name, step=STAGE, timeout=timeout)
