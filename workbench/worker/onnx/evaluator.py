"""onnx.reference, with fixes for the ops on which it departs from the specification."""

import math
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_one_hot, op_resize


class Erf(OpRun):
    """ONNX's own rounds a float64 to float32."""

    def _run(self, x: np.ndarray) -> tuple:
        return (np.vectorize(math.erf, "d")(x.astype(np.float64)).astype(x.dtype),)


class HammingWindow(OpRun):
    """ONNX's own computes in float32, whatever the type of its result."""

    def _run(self, size: np.ndarray, **given: Any) -> tuple:
        if size < 0:
            raise ValueError("the size is negative")
        angles = np.arange(int(size)) * math.tau / (int(size) - 1 + given["periodic"])
        dtype = onnx.helper.tensor_dtype_to_np_dtype(given["output_datatype"])
        return ((given["alpha"] - given["beta"] * np.cos(angles)).astype(dtype),)


class OneHot(op_one_hot.OneHot):
    """ONNX's own leaves out the cast of its operands to int64, and takes any depth."""

    def _run(self, indices: Any, depth: Any, values: Any, axis: Any = None) -> Any:
        if depth < 1:
            raise ValueError("the depth must be positive")
        return super()._run(indices.astype(np.int64), depth.astype(np.int64), values, axis)


class Resize(op_resize.Resize):
    """ONNX's own has its cubic weights in float32, and copies an int64 through a float64."""

    def _run(self, x: np.ndarray, *operands: Any, **given: Any) -> Any:  # type: ignore[override]
        given["cubic_coeff_a"] = float(given["cubic_coeff_a"])
        is_crop = given["coordinate_transformation_mode"] == "tf_crop_and_resize"
        if x.dtype != np.int64 or given["mode"] != "nearest" or is_crop:
            return super()._run(x, *operands, **given)
        (places,) = super()._run(np.arange(x.size).reshape(x.shape), *operands, **given)
        return (x.flatten()[places],)


def evaluator_of(model: onnx.ModelProto) -> ReferenceEvaluator:
    has_new_window = any(not o.domain and o.version >= 29 for o in model.opset_import)
    return ReferenceEvaluator(
        model, new_ops=[Erf, OneHot, Resize, *[HammingWindow] * has_new_window]
    )
