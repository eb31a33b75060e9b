"""Sketches the weights and the optimizer's state that a step starts from, by parameter."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .. import hub
from ..tensors import observing
from . import shards
from .fused import parameters_of
from .parameters import Parameter, Parameters
from .parts import Fragment, Part, flattened, whole
from .sketch import Note

# As in sim/job/gradient_log.h.
MODEL_WEIGHTS, OPTIMIZED_WEIGHTS = "model weights", "optimized weights"
HeldIn = Callable[[Any, dict[int, Any]], list[tuple[Parameter, Fragment]]]


def needs_gathering(parameter: Parameter) -> bool:
    """Whether what this rank has is no stretch of the whole."""
    stored = parameter.stored
    with observing():
        return shards.is_distributed(stored) and (
            bool(shards.cuts_in_forward(stored, parameter.used)) or parameter.place() is None
        )


def gathered(value: Any) -> Part | None:
    """Not while `observing`, since it makes collective calls as the job would."""
    if shards.is_distributed(value):
        with hub.own_work(), torch.no_grad():
            value = value.full_tensor()
    with observing():
        return whole(value) if torch.is_tensor(value) else number_in(value)


def number_in(value: Any) -> Part | None:
    is_number = isinstance(value, (int, float)) or (torch.is_tensor(value) and value.dim() == 0)
    return whole(torch.tensor([float(value)], device="cpu")) if is_number else None


@observing()
def part_of(value: Any, tensor: Any, fragment: Fragment) -> Part | None:
    """`value` is what an optimizer keeps for `tensor`."""
    if not torch.is_tensor(value) or value.dim() == 0:
        return number_in(value)
    elements = len(flattened(tensor))
    if len(flattened(value)) == elements:
        return fragment.of(value)
    # Factored or quantized state cannot be cut as its parameter is.
    return whole(value) if fragment.size == elements and not fragment.start else None


def add(note: Note, parameters: Parameters, optimizer: Any, held_in: HeldIn) -> None:
    @observing()
    def put(parameter: Parameter, key: str, part: Part | None) -> None:
        if part is not None:
            note.add("state", parameters.whole_name_of(parameter), part, key=key)

    def values_for(tensor: Any) -> list[tuple[str, Any]]:
        own = optimizer.state.get(tensor, {})
        return [
            (OPTIMIZED_WEIGHTS, tensor),
            *((str(key), own[key]) for key in sorted(own, key=str)),
        ]

    tensors = {id(tensor): tensor for tensor in parameters_of(optimizer)}
    for parameter in parameters.known:
        if needs_gathering(parameter):
            put(parameter, MODEL_WEIGHTS, gathered(parameter.stored))
            is_held = tensors.pop(id(parameter.stored), None) is not None
            for key, value in values_for(parameter.stored) if is_held else []:
                put(parameter, key, gathered(value))
        else:
            with observing():
                put(parameter, MODEL_WEIGHTS, parameter.weights())
    with observing():
        copies = shards.master_copies()
        for tensor in tensors.values():
            for parameter, fragment in held_in(tensor, copies):
                for key, value in values_for(tensor):
                    put(parameter, key, part_of(value, tensor, fragment))
