"""`workbench share`: one notebook that brings the workbench with it."""

import base64
import hashlib
import importlib.metadata
import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import nbformat

from workbench.errors import WorkbenchError
from workbench.notebook import KERNELSPEC, notebooks
from workbench.support import files

TAG = "workbench-install"
_INSTALL = """\
# @title Install the sender's workbench
import atexit, base64, importlib.metadata, importlib.util
import os, pathlib, shutil, subprocess, sys, tempfile


def install_workbench(source, wheel, digest):
    if os.environ.get("WORKBENCH_SHARED") == digest:
        return
    if "workbench" in sys.modules:
        raise RuntimeError("another workbench is loaded: restart the kernel, and run this first")
    # What is loaded cannot be replaced without a restart, so it is held at its version.
    owners = importlib.metadata.packages_distributions()
    held = {{"torch", "numpy", "ipywidgets", "IPython", "ipykernel", "matplotlib", *sys.modules}}
    names = {{name for module in held for name in owners.get(module, ())}}
    folder = pathlib.Path(tempfile.mkdtemp(prefix="workbench-"))
    atexit.register(lambda pid=os.getpid(): pid == os.getpid() and shutil.rmtree(folder, True))
    pins = folder / "pins.txt"
    pins.write_text("".join(f"{{n}}=={{importlib.metadata.version(n)}}\\n" for n in names))
    if wheel:
        (folder / source).write_bytes(base64.b64decode(wheel))
        source = (folder / source).as_uri()
    # A workbench that is there may have other ops. It stays, but this kernel gets its own.
    is_there = getattr(importlib.util.find_spec("workbench"), "origin", None)
    pip = [sys.executable, "-m", "pip", "install", f"workbench[iree] @ {{source}}"]
    pip += ["--no-deps", f"--target={{folder}}"] if is_there else [f"--constraint={{pins}}"]
    done = subprocess.run(pip, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"pip could not install the workbench:\\n{{done.stdout[-3000:]}}")
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))
    os.environ["WORKBENCH_SHARED"] = digest
    importlib.invalidate_caches()
    print("The workbench is installed.")


install_workbench({source!r}, {wheel!r}, {digest!r})"""


def share(path: Path, output: Path | None, source: str | None, load: Sequence[Path] = ()) -> Path:
    notebook = notebooks.read(path)
    output = output or Path(f"{path.stem}.shared.ipynb")
    if output.exists() and (output.samefile(path) or not _is_shared(output)):
        raise WorkbenchError(
            f"{output} was not made by `workbench share`, so it stays: pass another file to -o"
        )
    name, data = wheel() if source is None else (_git_url(source), b"")
    digest = _checksum(name.encode() + data)
    code = _INSTALL.format(source=name, wheel=base64.b64encode(data).decode(), digest=digest)
    hidden = {"tags": [TAG], "cellView": "form", "jupyter": {"source_hidden": True}}
    added = [nbformat.v4.new_code_cell(code, metadata=hidden)]
    for text in (files.decode(files.read_bytes(module), module) for module in load):
        added.append(nbformat.v4.new_code_cell(text, metadata={"tags": [TAG]}))
    for number, cell in enumerate(added):
        cell.id = f"{TAG}-{number}"
        if notebook.nbformat_minor < 5:  # before cells had ids
            del cell["id"]
    notebook.cells = added + [c for c in notebook.cells if TAG not in notebooks.tags(c)]
    notebook.metadata.kernelspec = KERNELSPEC
    notebook.metadata[TAG] = _digest(notebook)
    notebooks.write(output, notebook)
    return output


def _digest(notebook: nbformat.NotebookNode) -> str:
    return hashlib.sha256(repr([cell.source for cell in notebook.cells]).encode()).hexdigest()


def _is_shared(path: Path) -> bool:
    """And has not been edited since."""
    try:
        notebook = notebooks.read(path)
    except WorkbenchError:
        return False
    return notebook.metadata.get(TAG) == _digest(notebook)


def _git_url(source: str) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", source.removeprefix("git+"))
    if not re.fullmatch(r"(https?|ssh|git|file)://\S+", url):
        raise WorkbenchError(
            f"{source!r} is not a git URL: give one such as https://host/owner/workbench.git"
        )
    return f"git+{url}"


def wheel() -> tuple[str, bytes]:
    """Of the package as it is here, shipped ops included. It needs no checkout or build tool."""
    try:
        installed = importlib.metadata.distribution("workbench")
    except importlib.metadata.PackageNotFoundError:
        raise WorkbenchError(
            "the workbench is not installed: run `pip install .`, or pass --source"
        ) from None
    package, info = Path(__file__).parents[1], f"workbench-{installed.version}.dist-info"
    contents = {
        p.relative_to(package.parent).as_posix(): p.read_bytes()
        for p in sorted(package.rglob("*.py"))
    }
    metadata = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    contents[f"{info}/METADATA"] = (metadata.partition("\n\n")[0].rstrip() + "\n").encode()
    contents[f"{info}/entry_points.txt"] = (installed.read_text("entry_points.txt") or "").encode()
    contents[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: workbench\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{name},sha256={_checksum(data)},{len(data)}" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in contents.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"workbench-{installed.version}-py3-none-any.whl", buffer.getvalue()


def _checksum(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
