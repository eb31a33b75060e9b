"""Tells which samples of its dataset a model is called with, if padded or augmented too."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

from ..tensors import bytes_of, digest, local
from .loaders import Pass

MOST_SAMPLES = 4096
# A loader may be this far ahead of the model, as under accumulation in the Trainer.
RECENT_BATCHES = 32

# For each recent batch: the digest of each row of its tensors, with that row's index.
_recent: weakref.WeakKeyDictionary[Pass, deque[list[tuple[str, str]]]] = weakref.WeakKeyDictionary()


def row_digests(tensor: torch.Tensor) -> list[str]:
    rows = local(tensor)
    if not 0 < len(rows) <= MOST_SAMPLES or not rows.numel():
        return []
    data = bytes_of(rows)
    size = len(data) // len(rows)
    return [digest([data[start : start + size]]) for start in range(0, len(data), size)]


def note_batch(own: Pass, columns: Iterable[Any], indexes: list[str]) -> None:
    tensors = [each for each in columns if torch.is_tensor(each) and len(each) == len(indexes)]
    rows = [pair for tensor in tensors for pair in zip(row_digests(tensor), indexes)]
    _recent.setdefault(own, deque(maxlen=RECENT_BATCHES)).append(rows)


def indexes_of(rows: list[str], passes: list[Pass | None]) -> list[str]:
    """Empty text for a row that no recent sample has, or several. No list if none is noted."""
    if not _recent:
        return []
    found: dict[str, str] = {}
    for batch in (batch for own in passes if own for batch in _recent.get(own, ())):
        for row, index in batch:
            found[row] = index if found.get(row, index) == index else ""
    return [found.get(row, "") for row in rows]
