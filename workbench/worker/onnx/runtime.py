"""ONNX Runtime as a reference, or else ONNX's own. Native code runs in the worker."""

import contextlib
import functools
import os
import threading
import time
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.shape_inference import InferenceError

from workbench.errors import NoReference, WorkbenchError, first_line
from workbench.support.common.onnx_graph import onnx_inputs, onnx_nodes
from workbench.support.common.records import EVALUATOR, RUNTIME, Timed

_SECONDS_TO_STOP = 2.0


@functools.lru_cache(maxsize=4)
def session(model: bytes, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise NoReference(f"ONNX Runtime cannot load it ({first_line(error)})") from None


def run(model: bytes, arrays: list, limit: float, threads: int = 1, repeats: int = 1) -> Timed:
    """After `limit` seconds it is asked to stop, which spares the worker a restart.

    It listens only between nodes, so one that goes on ends the worker.
    """
    loaded, options, seconds = session(model, threads), onnxruntime.RunOptions(), []
    names = [value.name for value in loaded.get_inputs()]
    if len(names) != len(arrays):
        raise WorkbenchError(f"the model takes {len(names)} input(s), not {len(arrays)}")
    timers = [
        threading.Timer(limit * repeats, setattr, (options, "terminate", True)),
        threading.Timer(limit * repeats + _SECONDS_TO_STOP, os._exit, (1,)),
    ]
    for timer in timers:
        timer.start()
    try:
        for _ in range(repeats):
            start = time.perf_counter()
            results = loaded.run(None, dict(zip(names, arrays, strict=True)), options)
            seconds.append(time.perf_counter() - start)
    finally:
        for timer in timers:
            timer.cancel()
    return results, seconds


def reference(model: bytes, arrays: list, limit: float) -> tuple[list, str]:
    """The results, and which of the two references gave them. The second is slow."""
    try:
        if "bfloat16" in {value.type[7:-1] for value in _ends(session(model))}:
            raise NoReference("ONNX Runtime takes no bfloat16 from Python")
        return run(model, arrays, limit)[0], RUNTIME
    except NoReference:
        with contextlib.suppress(onnx.checker.ValidationError, InferenceError, NotImplementedError):
            if not any(map(_is_misread, onnx_nodes((parsed := _if_valid(model)).graph))):
                return _evaluated(parsed, arrays), EVALUATOR
        raise


def _is_misread(node: onnx.NodeProto) -> bool:
    """onnx.reference passes over these options of a recurrent layer silently."""
    has_option = any(a.name in ("clip", "input_forget", "activations") for a in node.attribute)
    return node.op_type in ("RNN", "GRU", "LSTM") and (has_option or any(node.input[4:5]))


def _if_valid(model: bytes) -> onnx.ModelProto:
    parsed = onnx.load_from_string(model)
    onnx.shape_inference.infer_shapes(parsed, check_type=True, strict_mode=True)
    return parsed


def evaluated_if_valid(model: bytes, arrays: list, limit: float) -> list:
    """By onnx.reference, as a second opinion."""
    try:
        return _evaluated(_if_valid(model), arrays)
    except NotImplementedError as error:
        raise NoReference(first_line(error)) from None


def run_if_possible(model: bytes, arrays: list, limit: float) -> list:
    """By ONNX Runtime, as a second opinion."""
    try:
        return run(model, arrays, limit)[0]
    except NoReference as error:
        if "ShapeInferenceError" in error.summary:  # it finds fault with the model
            raise WorkbenchError(error.summary) from None
        raise


def _ends(loaded: Any) -> list:
    return [*loaded.get_inputs(), *loaded.get_outputs()]


def run_in_float64(model: bytes, arrays: list, limit: float) -> list:
    """ONNX Runtime lacks float64 for many ops."""
    with contextlib.suppress(Exception):
        return run(model, arrays, limit)[0]
    return _evaluated(onnx.load_from_string(model), arrays)


def _evaluated(model: onnx.ModelProto, arrays: list) -> list:
    from workbench.worker.onnx.evaluator import evaluator_of  # slow to import

    try:
        evaluator = evaluator_of(model)
    except Exception as error:
        raise NotImplementedError(first_line(error)) from None
    names = [value.name for value in onnx_inputs(model.graph)]
    with np.errstate(all="ignore"):
        results = evaluator.run(None, dict(zip(names, arrays, strict=True)))
    return [x if x is None or isinstance(x, list) else np.asarray(x) for x in results]


def with_a_known_opset(data: bytes) -> bytes:
    """ONNX Runtime lags behind onnx, op by op. Mostly a new version of an op only adds dtypes."""
    model = onnx.load_from_string(data)
    (opset,) = (entry for entry in model.opset_import if not entry.domain)
    for version in range(opset.version, 6, -1):
        opset.version = version
        with contextlib.suppress(Exception):
            session(model.SerializeToString())
            return model.SerializeToString()
    return data
