"""ONNX Runtime as a reference. It is native code too, so it runs in the worker."""

import numpy as np

from workbench.errors import WorkbenchError


def run(model: bytes, arrays: list[np.ndarray]) -> list[np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    if len(names) != len(arrays):
        raise WorkbenchError(f"the model takes {len(names)} input(s), not {len(arrays)}")
    return session.run(None, dict(zip(names, arrays, strict=True)))
