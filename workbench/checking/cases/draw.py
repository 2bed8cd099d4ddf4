"""Seeded random inputs that favour the values on which lowerings go wrong."""

import math
import random
from collections.abc import Sequence
from typing import TypeVar

import torch

from workbench.support.tensors import SIGNED

T = TypeVar("T")


class Draw:
    """Seeded random values for an op's `cases` function. `dtypes` lists the usual dtypes."""

    dtypes = (
        torch.float32,
        torch.int64,
        torch.bool,
        torch.uint8,
        torch.float16,
        torch.int32,
        torch.bfloat16,
        torch.int8,
        torch.float64,
        torch.int16,
    )

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self._generator = torch.Generator().manual_seed(self._random.getrandbits(63))

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return self._random.randint(low, high)

    def choice(self, options: Sequence[T]) -> T:
        """One of the options."""
        return self._random.choice(options)

    def shape(self, rank: int, smallest: int = 1) -> tuple[int, ...]:
        """A shape of that rank, with a few hundred elements at most."""
        largest = {1: 70, 2: 12, 3: 6}.get(rank, 3)
        return tuple(self.integer(smallest, largest) for _ in range(rank))

    def integers(self, shape: Sequence[int], low: int, high: int) -> torch.Tensor:
        """An int64 tensor of values from `low` to `high`, both included."""
        return torch.randint(low, high + 1, tuple(shape), generator=self._generator)

    def tensor(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """A mix of ordinary values, zeros, ties, and the extremes and oddities of `dtype`."""
        if dtype == torch.bool:
            return self.integers(shape, 0, self.choice([1, 1, 4])) == 0
        if dtype in SIGNED:
            return self.tensor(shape, SIGNED[dtype]).view(dtype)
        if dtype.is_floating_point:
            info = torch.finfo(dtype)
            odd = [math.nan, math.inf, 0.0, info.max, info.tiny, info.tiny * info.eps, 1 + info.eps]
            special = torch.tensor(odd + [-value for value in odd], dtype=torch.float64)
            ordinary = torch.randn(tuple(shape), generator=self._generator, dtype=torch.float64)
        else:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
            special = torch.tensor([low, low + 1, high - 1, high, high // 2 + 1, 1])
            ordinary = self.integers(shape, low, high - 1)
        pools = [
            ordinary,
            self.integers(shape, 0, 2),
            special[self.integers(shape, 0, len(special) - 1)],
        ]
        picks = self.integers(shape, 0, len(pools) - 1)
        return torch.stack([pool.to(dtype) for pool in pools]).gather(0, picks[None])[0]
