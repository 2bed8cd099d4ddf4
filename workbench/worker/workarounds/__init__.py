"""Workarounds for what torch-mlir, MLIR and IREE lower wrongly or not at all.

Each has a case in tests/worker/test_workarounds.py that fails once it is no longer needed.
"""

import importlib

from workbench.worker.workarounds.declaring import Phase, apply, declared

__all__ = ["Phase", "apply", "declared"]

# Within a phase, workarounds apply in the order in which these modules declare them.
for _name in (
    *("complex_pairs", "resizing"),
    *("reductions", "shapes", "promotion", "powers", "extremes", "comparisons", "arithmetic"),
    *("division", "widening", "folding", "indices", "broadcasting", "loops"),
    *("long_rows", "long_sums", "in_linalg", "in_tosa", "zero_factors", "in_stablehlo", "for_jit"),
    *("iree_twins", "iree_kernels", "iree_terms", "iree_gathers", "iree_math"),
    *("iree_buffers", "iree_outer", "iree_sums", "iree_masks", "iree_regions", "iree_torch"),
    *("iree_windows", "iree_disguises"),
):
    importlib.import_module(f"{__name__}.{_name}")
