"""Generated programs against eager torch. `make fuzz` tries many more."""

import pytest
import random_programs
import torch

import workbench as wb

CONFIGS = [("jit", False), ("jit", True), ("jit", False), ("iree", True), ("iree", False)]


@pytest.mark.parametrize("seed", range(40))
def test_a_program_is_correct(seed):
    verdict, words = random_programs.verdict(seed, *CONFIGS[seed % len(CONFIGS)])
    assert verdict == "correct", words


def test_a_wrong_decomposition_is_found():
    wb.decomposition(torch.ops.aten.abs.default)(lambda x: x.clone())
    seeds = (seed for seed in range(200) if ".abs()" in str(random_programs.program(seed)))
    assert any(random_programs.verdict(seed)[0] == "wrong" for seed in seeds)
