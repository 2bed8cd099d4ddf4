"""The `.npy` files of `workbench run`."""

import io
from pathlib import Path

import ml_dtypes
import numpy as np

from workbench import files
from workbench.errors import WorkbenchError


def read(path: Path) -> np.ndarray:
    data = files.read_bytes(path)
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        raise WorkbenchError(f"{path} is not a .npy file: save one array with numpy.save")
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy raises many kinds
        raise WorkbenchError(
            f"{path} is truncated, or does not hold plain numbers ({error})"
        ) from None
    # The format has no name for bfloat16, so numpy.save writes it as two opaque bytes.
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def write(path: Path, array: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    files.write_atomically(path, buffer.getvalue())
