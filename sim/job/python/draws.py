"""Tells derail of the random draws that go into a rank's data, so that it can compare ranks."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from . import hub
from .tensors import digest, generator_digests

NOISES = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
MOST_NOISES = 16


def watch_datasets() -> None:
    """Not iterable ones: those often shuffle alike on purpose, and then keep a rank's share."""
    fetch = _MapDatasetFetcher.fetch

    @functools.wraps(fetch)
    def watched(self: Any, indexes: Any) -> Any:
        if not torch.is_grad_enabled():
            return fetch(self, indexes)
        before = generator_digests()
        batch = fetch(self, indexes)
        getter = inspect.unwrap(type(self.dataset).__getitem__)
        code = getattr(getter, "__code__", None)
        stack = hub.frame_line(code, code.co_firstlineno) if code else ""
        for name, state in generator_digests().items():
            if before.get(name, state) != state:
                what = f"{type(self.dataset).__name__} or its collate_fn draws from {name}"
                hub.ask("draw", what=what, digest=before[name] + state, stack=stack + hub.stack())
        return batch

    _MapDatasetFetcher.fetch = watched


class Noise(TorchFunctionMode):
    """Noise that the loop draws in the shape of a model's input.

    A draw of another shape may be for the whole job, as a batch of which each rank takes a slice.
    """

    def __init__(self) -> None:
        super().__init__()
        self.drawn: list[tuple[Any, dict[str, str]]] = []
        self.in_model = False

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        if call in NOISES and not self.in_model and result.dim() > 1:
            what = f"the loop draws noise with torch.{call.__name__}"
            note = {"what": what, "digest": digest([result]), "stack": hub.stack()}
            self.drawn = [*self.drawn[-MOST_NOISES:], (result.shape, note)]
        return result

    def reaches_model(self, inputs: list[torch.Tensor]) -> None:
        for shape, note in self.drawn:
            if any(shape == tensor.shape for tensor in inputs):
                hub.ask("draw", b"", **note)
        self.drawn = []
