"""Looks into samplers and datasets, which wrap each other in any way."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

MOST_OBJECTS = 400
# A longer list holds samples, and not transforms or other datasets.
MOST_ITEMS = 24
OPAQUE = (type, types.ModuleType, types.FunctionType, torch.Tensor, str, bytes, int, float)


def attributes_of(value: Any) -> dict[str, Any]:
    """Only its own, so that no property runs."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def parts_of(root: Any, but: Any = None) -> Iterator[Any]:
    """It, and the objects that its attributes lead to, nearest first."""
    pending, seen = deque([root]), {id(root), id(but), id(None)}
    while pending:
        yield (value := pending.popleft())
        items = list(attributes_of(value).values())
        if isinstance(value, (list, tuple, dict)) and len(value) <= MOST_ITEMS:
            items += value.values() if isinstance(value, dict) else value
        for item in items:
            if id(item) not in seen and not isinstance(item, OPAQUE) and len(seen) < MOST_OBJECTS:
                seen.add(id(item))
                pending.append(item)
