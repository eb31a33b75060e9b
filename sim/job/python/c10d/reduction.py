"""The arithmetic of a ReduceOp. Each rank does its own, in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..tensors import flat_tensor, local

COMBINE = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PREMUL_SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}

# Past this many ranks, an operator's call for each would be a large part of what a rank costs.
MOST_ADDED_IN_TURN = 8


class Reduction:
    def __init__(self, options: Any, is_nccl: bool) -> None:
        """`options` is None, a ReduceOp, or those of a collective."""
        chosen = getattr(options, "reduceOp", options)
        self.name = "SUM" if chosen is None else str(getattr(chosen, "op", chosen).name)
        # Older torch gives it only to pickle.
        self.factor = chosen.__getstate__()[1] if self.name == "PREMUL_SUM" else None
        self.is_nccl = is_nccl

    def share_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """What a rank puts in. Each has a factor of its own."""
        if tensor.is_floating_point() and tensor.element_size() == 1:
            raise RuntimeError("Invalid scalar type")
        return tensor if self.factor is None else (local(tensor) * self.factor).to(tensor.dtype)

    def by_halves(self, rows: torch.Tensor) -> torch.Tensor:
        while (half := len(rows) // 2) > 0:
            COMBINE[self.name](rows[:half], rows[-half:], out=rows[:half])
            rows = rows[:-half]
        return rows[0]

    def of(self, shares: Sequence[memoryview], dtype: torch.dtype) -> torch.Tensor:
        is_large = len(shares) > MOST_ADDED_IN_TURN
        total = flat_tensor(bytearray().join(shares) if is_large else shares[0], dtype)
        averages_as_nccl = self.name == "AVG" and self.is_nccl
        if averages_as_nccl and dtype == torch.float16:
            # NCCL divides first, so its sum cannot overflow.
            total = total.float()
        if is_large:
            total = self.by_halves(total.view(len(shares), len(total) // len(shares)))
        for share in [] if is_large else shares[1:]:
            COMBINE[self.name](total, flat_tensor(share, dtype), out=total)
        if averages_as_nccl and not total.is_floating_point():
            return total.div_(len(shares), rounding_mode="trunc")
        return total.div_(len(shares)) if self.name == "AVG" else total
