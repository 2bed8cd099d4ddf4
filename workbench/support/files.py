"""Reading users' files with clear errors, and writing ours atomically."""

import codecs
import contextlib
import hashlib
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path

from workbench.errors import WorkbenchError

MAX_FILE_BYTES = 2**31  # protobuf's own ceiling
_WEEK = 7 * 24 * 3600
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


def private_folder() -> Path:
    """In the temporary folder, for this user alone."""
    folder = Path(tempfile.gettempdir(), f"workbench-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        raise WorkbenchError(f"{folder} is somebody else's: set TMPDIR to a folder of your own")
    return folder


def save_reproducer(data: bytes, suffix: str) -> str:
    """Keep the input of a failed step for a week. Named by content, so repeats take no room."""
    for old in (folder := private_folder()).glob("*.mlir*"):
        with contextlib.suppress(FileNotFoundError):  # another process may be at it too
            if old.stat().st_mtime < time.time() - _WEEK:
                old.unlink()
    write_atomically(path := folder / f"{hashlib.sha256(data).hexdigest()[:12]}{suffix}", data)
    return str(path)
