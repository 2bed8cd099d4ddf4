"""The `.npy` and `.npz` files of `--input` and `--output`."""

import io
import re
import zipfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np

from workbench.errors import WorkbenchError
from workbench.support import files


def read(path: Path) -> np.ndarray:
    return _parsed(files.read_bytes(path), path)


def read_archive(path: Path) -> list[tuple[str, np.ndarray]]:
    """Each array with its name, which is empty if `numpy.savez` was given none."""
    try:
        with zipfile.ZipFile(io.BytesIO(files.read_bytes(path))) as archive:
            if sum(member.file_size for member in archive.infolist()) > files.MAX_FILE_BYTES:
                raise WorkbenchError(f"{path} holds more than the limit of 2 GiB")
            members = [(name, archive.read(name)) for name in archive.namelist()]
    except (zipfile.BadZipFile, zlib.error) as error:
        raise WorkbenchError(f"{path} is truncated, or is not a .npz file ({error})") from None
    return [
        (re.sub(r"^arr_\d+\.npy$|\.npy$", "", name), _parsed(data, path / name))
        for name, data in members
    ]


def _parsed(data: bytes, path: Path) -> np.ndarray:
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
