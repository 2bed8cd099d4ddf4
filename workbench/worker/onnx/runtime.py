"""ONNX Runtime as a reference. It is native code too, so it runs in the worker."""

import contextlib
import functools
import threading
import time
from typing import Any

import numpy as np
import onnx
import onnxruntime

from workbench.common.records import Timed
from workbench.common.regions import onnx_inputs
from workbench.errors import NoReference, WorkbenchError, first_line


@functools.lru_cache(maxsize=4)
def _session(model: bytes, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise NoReference(f"ONNX Runtime cannot load it ({first_line(error)})") from None


def run(model: bytes, arrays: list, limit: float, threads: int = 1, repeats: int = 1) -> Timed:
    """A loop that outlasts `limit` seconds is asked to stop, which spares the worker a restart."""
    session, options, seconds = _session(model, threads), onnxruntime.RunOptions(), []
    names = [value.name for value in session.get_inputs()]
    if len(names) != len(arrays):
        raise WorkbenchError(f"the model takes {len(names)} input(s), not {len(arrays)}")
    timer = threading.Timer(limit * repeats, setattr, (options, "terminate", True))
    timer.start()
    try:
        for _ in range(repeats):
            start = time.perf_counter()
            results = session.run(None, dict(zip(names, arrays, strict=True)), options)
            seconds.append(time.perf_counter() - start)
    finally:
        timer.cancel()
    return results, seconds


def run_in_float64(model: bytes, arrays: list, limit: float) -> list:
    """ONNX Runtime lacks float64 for many ops. ONNX's own evaluator has it, and is slow."""
    with contextlib.suppress(Exception):
        return run(model, arrays, limit)[0]
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    names = [value.name for value in onnx_inputs(evaluator.proto_.graph)]
    with np.errstate(all="ignore"):
        return list(map(np.asarray, evaluator.run(None, dict(zip(names, arrays, strict=True)))))


def with_a_known_opset(data: bytes) -> bytes:
    """ONNX Runtime lags behind onnx, op by op. Mostly a new version of an op only adds dtypes."""
    model = onnx.load_from_string(data)
    (opset,) = (entry for entry in model.opset_import if not entry.domain)
    for version in range(opset.version, 6, -1):
        opset.version = version
        with contextlib.suppress(Exception):
            _session(model.SerializeToString())
            return model.SerializeToString()
    return data
