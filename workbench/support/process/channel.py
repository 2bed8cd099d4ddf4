"""Messages between the host and the worker. Large arrays go by shared memory, not by the pipe."""

import io
import mmap
import os
import pickle
import tempfile
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_LARGE = 2**16  # bytes
_KEPT = 2**28  # of shared memory, between messages that do not need it
_ALIGNMENT = 64


def shared_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("workbench")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class _Arena:
    """A file that both processes map. It stays mapped, since fresh pages cost more than a copy."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory: Any = b""

    def memory(self, size: int) -> Any:
        if len(self._memory) != size:
            self._memory = mmap.mmap(self.descriptor, size)
        return self._memory

    def fit(self, needed: int) -> int:
        size = len(self._memory)
        if not needed <= size <= max(needed, _KEPT):
            os.ftruncate(self.descriptor, size := needed)
        return size


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.arrays: list[tuple[int, np.ndarray]] = []
        self.size = 0

    def persistent_id(self, value: object) -> tuple | None:
        if type(value) is not np.ndarray or value.nbytes < _LARGE or value.dtype.hasobject:
            return None
        self.arrays.append((self.size, value))
        self.size += -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT
        return self.arrays[-1][0], value.shape, value.dtype


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, memory: Any, borrow: bool) -> None:
        super().__init__(file)
        self.memory, self.borrow = memory, borrow

    def persistent_load(self, place: tuple) -> np.ndarray:
        offset, shape, dtype = place
        array: np.ndarray = np.ndarray(shape, dtype, self.memory, offset)
        return array if self.borrow else array.copy()


class Channel:
    """With `borrow`, a received array is the shared memory itself, until the next message."""

    def __init__(self, pipe: int, outgoing: int, incoming: int, borrow: bool) -> None:
        self.pipe, self.borrow = Connection(pipe), borrow
        self._outgoing, self._incoming = _Arena(outgoing), _Arena(incoming)

    def send(self, message: object) -> None:
        pickler = _Pickler(data := io.BytesIO(bytes(8)))
        data.seek(8)
        pickler.dump(message)
        size = self._outgoing.fit(pickler.size) if pickler.size else 0
        memory: Any = size and self._outgoing.memory(size)
        for offset, array in pickler.arrays:
            np.ndarray(array.shape, array.dtype, memory, offset)[...] = array
        data.seek(0)
        data.write(size.to_bytes(8))
        self.pipe.send_bytes(data.getbuffer())

    def receive(self) -> Any:
        data = io.BytesIO(self.pipe.recv_bytes())
        size = int.from_bytes(data.read(8))
        memory = size and self._incoming.memory(size)
        return _Unpickler(data, memory, self.borrow).load()

    def close(self) -> None:
        self.pipe.close()
        for arena in (self._outgoing, self._incoming):
            os.close(arena.descriptor)
