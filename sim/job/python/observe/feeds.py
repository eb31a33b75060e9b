"""Finds the parameters whose values go into a loss, whether or not a gradient can come back."""

from __future__ import annotations

from typing import Any

import torch

from ..tensors import has_memory, observing, tensors_in
from .parameters import Parameter, Parameters

# On a storage or a tensor: a bit for each parameter that its values come from.
MARK = "_derail_sources"


def storage_of(tensor: Any) -> Any:
    tensor = getattr(tensor, "_local_tensor", tensor)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return tensor.untyped_storage() if is_plain and has_memory(tensor) else None


def marks_on(tensor: Any) -> int:
    return getattr(tensor, MARK, 0) | getattr(storage_of(tensor), MARK, 0)


def is_frozen_on_purpose() -> bool:
    """Under no_grad. Autograd also turns gradients off by itself, in a custom function."""
    in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return not torch.is_grad_enabled() and not in_function


class Feeds:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.is_on = True
        # Whether a parameter has been used within a custom function, as under checkpointing.
        self.has_seen_function = False
        self.sources: list[Parameter] = []
        # By the id of a Parameter.
        self.bits: dict[int, int] = {}

    def bits_of(self, tensor: Any) -> int:
        if not self.parameters.knows(tensor):
            return marks_on(tensor)
        own = self.parameters.of(tensor)
        if len(own) != 1 or not tensor.requires_grad or is_frozen_on_purpose():
            return 0
        self.has_seen_function |= not torch.is_grad_enabled()
        if id(own[0]) not in self.bits:
            self.bits[id(own[0])] = 1 << len(self.sources)
            self.sources.append(own[0])
        return self.bits[id(own[0])]

    @observing()
    def follow(self, call: Any, args: Any, kwargs: Any, result: Any) -> None:
        name = getattr(call, "__name__", "")
        # These take no more than a shape or a type from their other arguments, or from any.
        if name.endswith("_like") or name.startswith("new_"):
            return
        given = args[:1] if name == "to" or name.endswith("_as") else [args, kwargs]
        bits = 0
        for tensor in tensors_in(given):
            bits |= self.bits_of(tensor)
        for tensor in tensors_in(args[0] if name == "__setitem__" else result) if bits else ():
            # A view of a flat buffer, such as weight.t(), must not mark the buffer's other parts.
            storage = storage_of(tensor) if tensor.is_floating_point() else None
            is_part = storage is not None and storage.nbytes() > tensor.nbytes
            holder = tensor if is_part and name != "__setitem__" else storage
            if holder is not None and not self.parameters.knows(tensor):
                setattr(holder, MARK, getattr(holder, MARK, 0) | bits)

    @observing()
    def names_behind(self, losses: Any) -> list[str]:
        bits = 0
        for loss in tensors_in(losses) if self.is_on else ():
            bits |= marks_on(loss)
        found = (each for index, each in enumerate(self.sources) if bits >> index & 1)
        return [self.parameters.name_of(each) for each in found]
