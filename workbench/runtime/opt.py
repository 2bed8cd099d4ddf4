"""`torch-mlir-opt` for the passes that only torch-mlir's Python bindings have."""

import argparse
import sys
from pathlib import Path

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from workbench.errors import WorkbenchError
from workbench.runtime import jit_runner, mlir


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_mutually_exclusive_group(required=True)
    steps.add_argument("--pass-pipeline")
    steps.add_argument("--jit", metavar="DIALECT", help="the jit's lowering from DIALECT to LLVM")
    parser.add_argument("--optimize", action="store_true", help="with --jit: without the checks")
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    code = options.file.read_bytes()
    try:
        if options.jit:
            code = jit_runner.build(code, options.jit, options.optimize).code
        with mlir.opened(code) as module:
            if options.pass_pipeline:
                PassManager.parse(options.pass_pipeline).run(module.operation)
            print(module)
    except (ir.MLIRError, WorkbenchError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
