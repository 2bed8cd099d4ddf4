"""`--input` and `--shape`: arrays by position or by name, in the forms that people have them."""

import json
import os
import re
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, first_line
from workbench.support import files


def read(words: list[Path], source: Any) -> list:
    """By position; or for an ONNX model, if any has a name, one dict."""
    from workbench.support.sources.load import ONNX_SUFFIXES

    pairs = [pair for word in words for pair in _pairs(word)]
    is_onnx = isinstance(source, Path) and source.suffix.lower() in ONNX_SUFFIXES
    if not any(name for name, _ in pairs) or (not is_onnx and len(pairs) == 1):
        return [value for _, value in pairs]
    if not is_onnx:
        names = [f"arg{n}" for n in range(len(pairs))]
        if dict(pairs).keys() != set(names):
            raise WorkbenchError(f"give these inputs in order, or by the names {', '.join(names)}")
        return [dict(pairs)[name] for name in names]
    if len(named := dict(pairs)) < len(pairs) or "" in named:
        raise WorkbenchError("if one input has a name, give each a name, and each only once")
    return [named]


def paths(words: list[Path]) -> list[Path]:
    """The files that the words may name."""
    found = (str(word).partition("=")[2] if _is_named(word) else word for word in words)
    return [Path(path).expanduser() for path in found if os.path.exists(os.path.expanduser(path))]


def in_order(inputs: list, source: Path) -> list:
    """For a command that makes nothing up."""
    from workbench.checking.cases.model_inputs import ModelInputs
    from workbench.support.sources.load import onnx_model

    if not (inputs and isinstance(inputs[0], dict)):
        return inputs
    named = ModelInputs(onnx_model(source), inputs[0])
    if named.complete is None:
        missing = ", ".join(name for name in named.declared if name not in named.given)
        raise WorkbenchError(f"some inputs are missing: {missing}")
    return list(named.complete)


def shapes(words: list[str]) -> dict[str, tuple[int, ...]]:
    found = {}
    for word in words:
        if not (match := re.fullmatch(r"(.+)=(\d+(?:[x×,]\d+)*)?", word, re.IGNORECASE)):
            raise WorkbenchError(f"--shape takes a name and sizes, as in x=1x128, and not {word}")
        found[match[1]] = tuple(map(int, re.findall(r"\d+", match[2] or "")))
    return found


def _is_named(word: Path) -> bool:
    return "=" in str(word) and not os.path.exists(word)


def _pairs(word: Path) -> list[tuple[str, Any]]:
    from workbench.cli import npy

    if _is_named(word):
        name, _, text = str(word).partition("=")
        try:
            return [(name, json.loads(text))]
        except ValueError:
            return [(name, _array(Path(text).expanduser()))]
    if word.is_dir():
        numbered = (re.fullmatch(r"input_(\d+)\.pb", path.name) for path in word.iterdir())
        found = sorted((int(match[1]), match[0]) for match in numbered if match)
        if not found:
            raise WorkbenchError(f"{word} has no input_0.pb: name a test_data_set_N folder")
        return [("", _array(word / name)) for _, name in found]  # their names are often stale
    return npy.read_archive(word) if word.suffix.lower() == ".npz" else [("", _array(word))]


def _array(path: Path) -> Any:
    from workbench.cli import npy

    if path.suffix.lower() != ".pb":
        return npy.read(path)
    import onnx

    data = files.read_bytes(path)
    try:
        tensor = onnx.load_tensor_from_string(data)
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError("its data is in another file")
        return onnx.numpy_helper.to_array(tensor)
    except Exception as error:
        raise WorkbenchError(f"{path} is not an ONNX tensor ({first_line(error)})") from None
