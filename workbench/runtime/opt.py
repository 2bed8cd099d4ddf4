"""`torch-mlir-opt` for the passes that only torch-mlir's Python bindings have."""

import argparse
import sys
from pathlib import Path

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from workbench.runtime import mlir


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pass-pipeline", required=True)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    with mlir.opened(options.file.read_bytes()) as module:
        try:
            PassManager.parse(options.pass_pipeline).run(module.operation)
        except ir.MLIRError as error:
            sys.exit(str(error))
        print(module)


if __name__ == "__main__":
    main()
