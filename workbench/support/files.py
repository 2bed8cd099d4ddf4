"""Reading users' files with clear errors, and writing ours atomically."""

import codecs
import hashlib
import os
import shutil
import tempfile
import uuid
from pathlib import Path

from workbench.errors import WorkbenchError

MAX_FILE_BYTES = 2**31  # protobuf's own ceiling
BYTECODE_MAGIC = b"ML\xefR"


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise WorkbenchError(f"{path} is larger than the limit of 2 GiB")
        data = path.read_bytes()
    except OSError as error:
        raise WorkbenchError(f"cannot read {path}: {error.strerror}") from None
    if not data.strip():
        raise WorkbenchError(f"{path} is empty")
    if data.removeprefix(codecs.BOM_UTF8).startswith(b"version https://git-lfs"):
        raise WorkbenchError(f"{path} is a git-lfs pointer, and not the file: run `git lfs pull`")
    return data


def decode(data: bytes, name: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise WorkbenchError(
            f"{name} is not UTF-8 text: save it as UTF-8, or give it its format's suffix"
        ) from None


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the whole new one, never a part."""
    try:
        if path.exists() and not path.is_file():  # a device or pipe must not be replaced
            path.write_bytes(data)
            return
        final = path.resolve()
        temporary = final.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            temporary.write_bytes(data)
            if final.exists():
                shutil.copymode(final, temporary)
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise WorkbenchError(f"cannot write {path}: {error.strerror}") from None


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise WorkbenchError(f"{path} exists, so it is left as it is: choose another name")


def written_new(path: str | os.PathLike | None, text: str) -> str:
    """`text`, which is also written to `path` if there is one. That must be new."""
    if path is not None:
        require_new(Path(path))
        write_atomically(Path(path), text.encode())
    return text


def save_reproducer(data: bytes, suffix: str) -> str:
    """Keep the input of a failed step. Named by content, so repeats take no more room."""
    name = f"workbench-{os.getuid()}-{hashlib.sha256(data).hexdigest()[:12]}{suffix}"
    path = Path(tempfile.gettempdir(), name)
    write_atomically(path, data)
    return str(path)
