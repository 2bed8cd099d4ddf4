"""Loops and branches on TOSA and StableHLO, to which torch-mlir lowers none."""
