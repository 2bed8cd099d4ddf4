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
from workbench.errors import WorkbenchError


@functools.lru_cache(maxsize=1)
def _session(model: bytes, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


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


def newest_opset() -> int:
    """That ONNX Runtime takes, which lags behind the one that onnx writes."""
    for opset in range(onnx.defs.onnx_opset_version(), 17, -1):
        header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
        model = onnx.parser.parse_model(header + "g (float x) => (float y) { y = Neg(x) }")
        with contextlib.suppress(Exception):
            run(model.SerializeToString(), [np.zeros((), np.float32)], 10)
            return opset
    return 17
