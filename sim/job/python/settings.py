"""A framework's settings for the micro-batch and accumulation, and a second form's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Batching(NamedTuple):
    accumulation: int
    # 0 where the job makes its own loader.
    micro_batch: int = 0


class Merged(int):
    """A batch size that has been multiplied already."""


@dataclass
class Merging:
    """The second form has no accumulation, and micro-batches that are `factor` times as large."""

    factor: int = 1
    # What that comes to, for a framework that has a Batching.micro_batch.
    micro_batch: int = 0

    @property
    def has_set_micro_batch(self) -> bool:
        return self.micro_batch > 0


merging = Merging()
