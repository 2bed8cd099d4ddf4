"""`torch-mlir-opt` for the passes that only torch-mlir's Python bindings have."""

import argparse
import functools
import sys
from pathlib import Path

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from workbench.errors import WorkbenchError
from workbench.support.common.targets import TARGETS
from workbench.worker import workarounds
from workbench.worker.ir import mlir
from workbench.worker.runners import jit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_mutually_exclusive_group(required=True)
    steps.add_argument("--pass-pipeline")
    steps.add_argument("--jit", choices=TARGETS, help="the jit's lowering from there to LLVM")
    parser.add_argument("--optimize", action="store_true", help="with --jit: without the checks")
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    try:
        with mlir.opened(options.file.read_bytes()) as module:
            if options.jit:
                target = TARGETS[options.jit]
                work_around = functools.partial(workarounds.apply, module, target, ())
                jit.build(module, target, options.optimize, work_around)
            else:
                PassManager.parse(options.pass_pipeline).run(module.operation)
            print(module)
    except (ir.MLIRError, WorkbenchError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
