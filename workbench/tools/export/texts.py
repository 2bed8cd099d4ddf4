"""The fixed texts of an export. They follow torch-mlir's pull requests 4659, 4660 and 4669."""

README = """\
# {names}

Each op has passed its cases in stock torch-mlir, with `decompositions.py` added to its table.

## As a Python decomposition

This is enough for models that come through `torch.export`.

1. Copy `decompositions.py` to `python/torch_mlir/extras/`, and list it in `python/CMakeLists.txt`.
   In `fx_decomp_util.py`, let `get_decomposition_table` return its table `| DECOMPOSITIONS`.
2. Add `e2e_tests.py` to a file in `projects/pt1/python/torch_mlir_e2e_test/test_suite/`. List the
   tests in `projects/pt1/e2e_testing/xfail_sets.py` for the configs that do not use that table.
3. Copy `decompositions_test.py` to `test/python/fx_importer/`, and correct its import of the table.

## As a C++ pattern

This is needed where ONNX reaches the op. The pattern should write the IR of `OP.decomposed.mlir`.

{registration}- `lib/Dialect/Torch/Transforms/DecomposeComplexOps.cpp`: write the pattern,
  and add it with `addPatternIfTargetOpIsIllegal`.
- `lib/Dialect/Torch/Transforms/LowerToBackendContract.cpp`: mark the op with `addIllegalOp`.
- `test/Dialect/Torch/decompose-complex-ops.mlir`: add `OP.mlir`, without its first three lines.
- `projects/pt1/python/torch_mlir_e2e_test/test_suite/`: add the tests of `e2e_tests.py`.
- `projects/pt1/e2e_testing/xfail_sets.py`: list those that a backend cannot run.

Then check your build with `workbench check OP --opt build/bin/torch-mlir-opt`.
"""
_TOOLS = "projects/pt1/python/torch_mlir/jit_ir_importer/build_tools"
REGISTRATION = f"""\
- `{_TOOLS}/torch_ods_gen.py`: add {{lines}}.
  In `OP.mlir` the op is then no longer a `torch.operator`.
- `include/torch-mlir/Dialect/Torch/IR/GeneratedTorchOps.td`: run `build_tools/update_torch_ods.sh`.
- `{_TOOLS}/abstract_interp_lib_gen.py`: write its shape and dtype functions.
- `lib/Dialect/Torch/Transforms/AbstractInterpLibrary.cpp`: run
  `build_tools/update_abstract_interp_lib.sh`.
"""
IMPORT_TESTS = """\
# RUN: %PYTHON %s | FileCheck %s

import torch
from decompositions import DECOMPOSITIONS
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table


def show(name, module, *inputs):
    table = get_decomposition_table() | DECOMPOSITIONS
    print(fx.export_and_import(module, *inputs, decomposition_table=table, func_name=name))
"""
IMPORT_TEST = """

class {name}(torch.nn.Module):
    def forward(self, {parameters}):
        return {call}


# CHECK-LABEL: func.func @{name}(
{checks}
show("{name}", {name}(), {values})
"""
