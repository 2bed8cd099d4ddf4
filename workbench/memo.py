"""Results that are kept by a digest of all that they depend on."""

import hashlib
import pickle
import threading
from collections import OrderedDict
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def digest(*parts: Any) -> bytes:
    pickler = pickle.Pickler(sink := _Digest(), protocol=5)
    pickler.fast = True  # equal values give equal bytes, whether or not they are one object
    pickler.dump(parts)
    return sink.state.digest()


class _Digest:
    def __init__(self) -> None:
        self.state = hashlib.sha256()
        self.write = self.state.update


class Memo(Generic[T]):
    """Forgets what was used longest ago, once its entries' weights pass `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._weight = capacity, 0
        self._entries: OrderedDict[bytes, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes | None) -> T | None:
        with self._lock:
            if key is None or key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: bytes | None, value: T, weight: int = 1) -> T:
        with self._lock:
            if key is not None and key not in self._entries and weight <= self.capacity:
                self._entries[key] = (value, weight)
                self._weight += weight
                while self._weight > self.capacity:
                    self._weight -= self._entries.popitem(last=False)[1][1]
        return value
