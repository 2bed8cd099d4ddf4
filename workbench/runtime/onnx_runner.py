"""ONNX Runtime as a reference. It is native code too, so it runs in the worker."""

import functools
import threading
import time
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError


@functools.lru_cache(maxsize=1)
def session(model: bytes, threads: int = 1) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feeds(loaded: Any, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    names = [value.name for value in loaded.get_inputs()]
    if len(names) != len(arrays):
        raise WorkbenchError(f"the model takes {len(names)} input(s), not {len(arrays)}")
    return dict(zip(names, arrays, strict=True))


def run(model: bytes, arrays: list[np.ndarray], seconds: float) -> list[np.ndarray]:
    """A loop that outlasts `seconds` is asked to stop, which spares the worker a restart."""
    import onnxruntime

    loaded, options = session(model), onnxruntime.RunOptions()
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        return loaded.run(None, feeds(loaded, arrays), options)
    finally:
        timer.cancel()


def timed(
    model: bytes, arrays: list[np.ndarray], threads: int, repeats: int
) -> tuple[list, list[float]]:
    loaded, seconds = session(model, threads), []
    given = feeds(loaded, arrays)
    for _ in range(repeats):
        start = time.perf_counter()
        results = loaded.run(None, given)
        seconds.append(time.perf_counter() - start)
    return results, seconds
