"""A shared notebook under papermill, on Colab's versions and outside the checkout.

`make test-colab` runs this. It needs Python 3.13 and downloads several GB, mostly for torch.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COLAB = [
    "torch==2.11.*",
    "numpy==2.1.3",
    "ipywidgets==7.7.1",
    "ipython==7.34.0",
    "protobuf==5.29.6",
]
TOOLS = ["ipykernel<7", "matplotlib", "papermill"]


def run(*command, cwd):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    clean["PATH"] = f"{Path(command[0]).parent}{os.pathsep}{clean['PATH']}"
    done = subprocess.run(
        command, cwd=cwd, env=clean, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def versions(python, folder):
    listed = json.loads(run(python, "-m", "pip", "list", "--format=json", cwd=folder))
    return {package["name"].lower(): package["version"] for package in listed}


def main(options, folder):
    python = folder / "env/bin/python"
    run(options.python, "-m", "venv", "env", cwd=folder)
    run(python, "-m", "pip", "install", *COLAB, *TOOLS, cwd=folder)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "colab.pth").write_text("import google.protobuf\n")  # as Colab's kernel does
    before = versions(python, folder)
    assert "workbench" not in before
    for name in options.notebooks:
        notebook = ROOT / f"notebooks/{name}.ipynb"
        run(sys.executable, "-m", "workbench", "share", notebook, "-o", "shared.ipynb", cwd=folder)
        run(
            python,
            "-m",
            "papermill",
            "--no-progress-bar",
            "shared.ipynb",
            f"{name}.ipynb",
            cwd=folder,
        )
        print(f"passed {name}", flush=True)
    after = versions(python, folder)
    changed = {
        name: (old, after.get(name)) for name, old in before.items() if after.get(name) != old
    }
    assert "workbench" in after and not changed, changed
    print(
        "unchanged:",
        {name: after[name] for name in ("torch", "numpy", "ipywidgets", "ipython", "protobuf")},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="python3.13")
    parser.add_argument("notebooks", nargs="*", default=["start", "nonzero", "loop"])
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
