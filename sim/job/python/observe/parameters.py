"""Gives each parameter one name, whatever tensors stand for it."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Any

import torch

from ..adapters import ADAPTERS
from ..tensors import digest
from . import shards
from .callers import modules_in
from .fused import is_fused
from .parts import Fragment, Member, Part, flattened, whole

# What wrappers add to a name.
WRAPPERS = {
    *("module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"),
    *("_forward_module", "_original_module", "_dmp_wrapped_module"),
}
WATCHED_WEIGHTS = 64


@dataclass
class Parameter:
    # What an optimizer is given, and what a forward computes with. They differ under FSDP2.
    stored: Any
    used: Any
    module: Any = None
    attribute: str = ""
    member: Member | None = None
    # Of a pipeline. Two stages may have parameters that are alike in name and weights.
    stage: int | None = None
    name: str = ""
    # At its latest backward. It changes with an edit in place.
    version: Any = None

    def place(self) -> tuple[int, int] | None:
        """As shards.place_of."""
        if self.member:
            return self.member.start, self.member.size
        return shards.place_of(self.stored, self.used)

    def weights(self) -> Part | None:
        if member := self.member:
            return Part(flattened(member.shard())[member.in_shard], member.start, member.size)
        return shards.weights_of(self.stored, self.used)

    def share_of(self, gradient: torch.Tensor) -> Part:
        """Of what a backward gives its leaf."""
        if member := self.member:
            return whole(flattened(gradient)[member.offset :][: member.size])
        return whole(gradient)

    def was_edited(self) -> bool:
        """Since the last call. Autograd counts no edit through .data."""
        if self.member:
            # This rank may have none of the member, and gathering counts as an edit.
            count, values = 0, flattened(self.member.shard())
        else:
            weights = self.weights()
            count, values = self.stored._version, weights.values if weights else torch.empty(0)
        last, self.version = self.version, (count, digest([values[:WATCHED_WEIGHTS]]))
        return bool(last != self.version)


class Parameters:
    """It keeps all that it knows by id alive, since a weak reference would break swap_tensors."""

    def __init__(self) -> None:
        self.known: list[Parameter] = []
        # A flat tensor stands for several, and a fused table for none.
        self.by_tensor: dict[int, tuple[Any, list[Parameter]]] = {}
        self.by_slot: dict[tuple[int, str], Parameter] = {}
        self.parents: dict[int, tuple[Any, Any, str]] = {}
        self.examined: dict[int, Any] = {}
        self.prefixes: dict[int, str] = {}
        self.names: collections.Counter[str] = collections.Counter()
        # What modules call their buffers, such as "running_mean".
        self.buffers: set[str] = set()
        # That of the forward that is running.
        self.stage: int | None = None

    def adopt(self, parent: Any, name: str, child: Any) -> None:
        self.parents.setdefault(id(child), (child, parent, name))

    def look_at(self, module: Any) -> None:
        """Call it before and after each forward, when FSDP2 has swapped other tensors in."""
        for part in modules_in(module):
            for name, child in part._modules.items():
                self.adopt(part, name, child)
            if id(part) not in self.examined:
                self.examined[id(part)] = part
                self.buffers.update(part._buffers)
                for adapter in ADAPTERS:
                    for member in adapter.members_in(part):
                        self.add_member(member)
            for name, tensor in part._parameters.items():
                if id(tensor) not in self.by_tensor and isinstance(tensor, torch.nn.Parameter):
                    self.look_at_slot(part, name, tensor)

    def look_at_slot(self, module: Any, name: str, tensor: Any) -> None:
        parameter = self.by_slot.get((id(module), name))
        if is_fused(module, tensor):
            self.by_tensor[id(tensor)] = tensor, []
        elif parameter is not None and (
            parameter.member or shards.is_distributed(parameter.stored)
        ):
            parameter.used = tensor
            self.by_tensor[id(tensor)] = tensor, [parameter]
        elif not torch.nn.parameter.is_lazy(tensor):
            self.by_slot[id(module), name] = self.add(Parameter(tensor, tensor, module, name))

    def add(self, parameter: Parameter) -> Parameter:
        parameter.stage = self.stage
        self.known.append(parameter)
        self.link(parameter.stored, parameter)
        return parameter

    def link(self, tensor: Any, parameter: Parameter) -> None:
        self.by_tensor.setdefault(id(tensor), (tensor, []))[1].append(parameter)

    def add_member(self, member: Member) -> None:
        stored = member.flat if member.view is None else member.view
        parameter = self.add(Parameter(stored, stored, member.module, member.attribute, member))
        self.by_slot[id(member.module), member.attribute] = parameter
        if stored is not member.flat:
            self.link(member.flat, parameter)

    def knows(self, tensor: Any) -> bool:
        return id(tensor) in self.by_tensor

    def of(self, tensor: Any) -> list[Parameter]:
        if not self.knows(tensor):
            self.add(Parameter(tensor, tensor))
        return self.by_tensor[id(tensor)][1]

    def held_in(self, tensor: Any) -> list[tuple[Parameter, Fragment]]:
        """What a tensor of an optimizer's has of each parameter."""
        held = []
        for parameter in self.of(tensor):
            member = parameter.member
            within = member.in_shard if member and tensor is member.flat else slice(None)
            if place := parameter.place():
                held.append((parameter, Fragment(tensor, *place, within)))
        return held

    def words_to(self, module: Any) -> tuple[Any, list[str]]:
        """The outermost module around it, and the attributes that lead from there to it."""
        words, passed = [], set()
        while id(module) in self.parents and id(module) not in passed:
            passed.add(id(module))
            _, module, word = self.parents[id(module)]
            words += [word] * (word not in WRAPPERS)
        return module, words[::-1]

    def path_to(self, module: Any) -> str:
        return ".".join(self.words_to(module)[1])

    def whole_name_of(self, parameter: Parameter) -> str:
        """The same in any parallel layout."""
        if parameter.module is None:
            return f"a tensor of shape {list(parameter.stored.shape)}"
        model, words = self.words_to(parameter.module)
        path = ".".join([*words, parameter.attribute])
        if parameter.stage is not None:
            return path
        # Only a job with several models needs to say which.
        count = len(self.prefixes)
        prefix = f"{type(model).__name__}#{count + 1}." if count else ""
        return self.prefixes.setdefault(id(model), prefix) + path

    def name_of(self, parameter: Parameter) -> str:
        """The same on all ranks that share the parameter's elements."""
        if not parameter.name:
            name = self.whole_name_of(parameter)
            if parameter.stage is not None and parameter.module is not None:
                name += f" of stage {parameter.stage}"
            if owner := shards.owner_of(parameter.stored, parameter.used):
                name += f" of rank {owner}"
            self.names[name] += 1
            parameter.name = name if self.names[name] == 1 else f"{name} ({self.names[name]})"
        return parameter.name
