"""MLIR and ONNX sources, from memory or from a file, and the job that reads each."""

import hashlib
import linecache
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, first_line
from workbench.support import files
from workbench.support.common.onnx_graph import onnx_constants
from workbench.support.common.regions import MAX_NESTING
from workbench.support.process import jobs
from workbench.support.sources import pasted, weights
from workbench.support.sources.weights import Weights

STAGE = "load"
ONNX_SUFFIXES = (".onnx", ".onnxtxt")
SUFFIXES = (*ONNX_SUFFIXES, ".mlir", ".mlirbc")
_ONNX_TEXT = re.compile(r"\ufeff?(\s*#.*\n)*\s*<\s*\w+\s*:")  # its header, after any comments


def as_path(source: object) -> Path | None:
    """A string is a path unless it looks like MLIR, which cannot do without these characters."""
    if isinstance(source, os.PathLike):
        return Path(source)
    if isinstance(source, str) and source.strip() and "\n" not in source:
        named_like_file = source.lower().endswith(SUFFIXES) or not re.search(
            r"[{}]|^\s*//|!torch\.", source
        )
        return Path(source) if named_like_file else None
    return None


class Reading(NamedTuple):
    """The worker's job for a source, and what the host keeps of it."""

    job: str
    contents: str | bytes
    name: str
    weights: Weights


def reading(source: Any) -> Reading:
    path = as_path(source)
    name = str(path) if path else "the source"
    if (model := onnx_model(source)) is not None:
        bare, arrays = weights.of_model(model)
        held: Weights = {f"parameter_{n}": array for n, array in enumerate(arrays.values())}
        return Reading("onnx.read.read_onnx", bare.SerializeToString(), name, held)
    if path and path.suffix.lower() in (".pt", ".pt2", ".pth"):
        remedy = "load it yourself, and pass the module or the program in Python"
        raise WorkbenchError(f"{path} holds a pickle, which can run any code: {remedy}")
    data = files.read_bytes(path) if path else source
    if not isinstance(data, str | bytes):
        raise WorkbenchError(
            f"cannot emit a {type(source).__name__}: give a torch callable or module, an "
            f"ExportedProgram, an ONNX model, MLIR text, or a path to {', '.join(SUFFIXES)}"
        )
    if isinstance(data, bytes) and data.startswith(files.BYTECODE_MAGIC):
        return Reading("load.read_bytecode", data, name, {})
    text = files.decode(data, name) if isinstance(data, bytes) else data
    text, held = weights.of_text(pasted.tidied(_with_plain_lines(text), name))
    return Reading("load.read_text", text, _quotable(text, path, "mlir"), held)


def _with_plain_lines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _quotable(text: str, path: Path | None, kind: str) -> str:
    """The name by which errors quote its lines, as tracebacks do."""
    name = str(path) if path else f"<{kind}-{hashlib.sha256(text.encode()).hexdigest()[:6]}>"
    linecache.cache[name] = (len(text), None, text.split("\n"), name)
    return name


def is_model(value: object) -> bool:
    return type(value).__name__ == "ModelProto"  # without importing onnx


def parse_onnx(text: str, path: Path | None = None) -> Any:
    name = _quotable(text := _with_plain_lines(text), path, "onnx")
    return jobs.call("onnx.read.parse_text", text, name, stage=STAGE)


def onnx_model(source: Any) -> Any:
    """The ModelProto that `source` is, names or spells in ONNX's text form, or None."""
    if isinstance(source, str) and _ONNX_TEXT.match(source):
        return _self_contained(parse_onnx(source))
    path = as_path(source)
    if path is None:
        return _self_contained(_not_too_large(source, "the model")) if is_model(source) else None
    if path.suffix.lower() not in ONNX_SUFFIXES:
        return None
    import onnx  # slow, and most sources do without

    model = _not_too_large(_parsed_file(path), path)
    try:  # this refuses a location that leads out of the folder, by a link too
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        summary = f"{path} has external data that cannot be read from its own folder"
        remedy = f"put the data beside it ({first_line(error)})"
        raise WorkbenchError(f"{summary}: {remedy}", stage=STAGE) from None
    return _self_contained(model)


def _parsed_file(path: Path) -> Any:
    import onnx

    data = files.read_bytes(path)
    if path.suffix.lower() == ".onnxtxt":
        return parse_onnx(files.decode(data, path), path)
    try:
        return onnx.load_from_string(data)
    except Exception as error:
        kinds = f"truncated or is not an ONNX model, or nests more than {MAX_NESTING} deep"
        raise WorkbenchError(f"{path} is {kinds} ({first_line(error)})", stage=STAGE) from None


def _not_too_large(model: Any, name: object) -> Any:
    if (size := sum(map(weights.size_of, onnx_constants(model)))) > files.MAX_FILE_BYTES:
        summary = f"{name} has {size / 2**30:.2f} GiB of weights, and the limit is 2 GiB"
        raise WorkbenchError(f"{summary}: export it with fewer layers", stage=STAGE)
    return model


def _self_contained(model: Any) -> Any:
    for tensor in onnx_constants(model):
        if tensor.data_location == tensor.EXTERNAL:
            summary = f"the data of {tensor.name!r} is in another file: pass the model's path"
            raise WorkbenchError(summary, stage=STAGE)
    return model
