"""Samples that take long to collect, kept in the user's cache folder.

A file has a checksum, a line of JSON, and the bytes that the JSON points into. Nothing is pickled,
so a file can only ever be data.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.errors import WorkbenchError
from workbench.support import files, tensors
from workbench.support.common.signature import numpy_dtype

_NAMED_IN_TORCH = torch.dtype | torch.layout | torch.memory_format


def cached(name: str, key: str, collect: Callable[[], Any]) -> Any:
    """What `collect` gives. `key` names all that it depends on, such as versions.

    A file that is damaged or cannot be written only costs the time to collect again.
    """
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        return _loaded(_path(name, key).read_bytes())
    value = collect()
    with contextlib.suppress(OSError, TypeError, RuntimeError, WorkbenchError):
        (path := _path(name, key)).parent.mkdir(0o700, parents=True, exist_ok=True)
        files.write_atomically(path, _dumped(value))
    return value


def _path(name: str, key: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "workbench" / _checksum(key.encode())[:16].decode() / name


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _dumped(value: Any) -> bytes:
    tail = bytearray()

    def encoded(x: Any) -> Any:
        if isinstance(x, bytes):
            tail.extend(x)
            return {"bytes": [len(tail) - len(x), len(tail)]}
        if isinstance(x, torch.Tensor):
            array = tensors.to_numpy(x)
            return {"tensor": [array.dtype.name, array.shape, encoded(array.tobytes())]}
        if isinstance(x, tuple):
            return {"tuple": [*map(encoded, x)]}
        if isinstance(x, complex):
            return {"complex": [x.real, x.imag]}
        if isinstance(x, _NAMED_IN_TORCH):
            return {"torch": str(x).removeprefix("torch.")}
        if isinstance(x, torch.device):
            return {"device": str(x)}
        return [*map(encoded, x)] if isinstance(x, list) else x

    body = json.dumps(encoded(value)).encode() + b"\n" + tail
    return _checksum(body) + b"\n" + body


def _loaded(data: bytes) -> Any:
    checksum, body = data.split(b"\n", 1)
    if checksum != _checksum(body):
        raise ValueError("the file is damaged")
    head, tail = body.split(b"\n", 1)

    def decoded(entry: dict) -> Any:
        match entry:
            case {"bytes": [start, end]}:
                return tail[start:end]
            case {"tensor": [dtype, shape, raw]}:
                return tensors.to_torch(np.frombuffer(raw, numpy_dtype(dtype)).reshape(shape))
            case {"tuple": items}:
                return tuple(items)
            case {"complex": parts}:
                return complex(*parts)
            case {"torch": name} if isinstance(vars(torch).get(name), _NAMED_IN_TORCH):
                return getattr(torch, name)
            case {"device": name}:
                return torch.device(name)
        raise ValueError("the file is of another format")

    return json.loads(head, object_hook=decoded)
