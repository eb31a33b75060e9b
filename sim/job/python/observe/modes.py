"""Finds dropout and batch normalization that are in eval mode within a part that is trained."""

from __future__ import annotations

from typing import Any

import torch

from ..tensors import tensors_in
from .callers import modules_in
from .parameters import Parameters

BatchNorm = torch.nn.modules.batchnorm._BatchNorm


def dropout_rates(module: Any) -> list[str]:
    """The names of its attributes that are the chance of dropping something, and are not 0."""
    own = vars(module)
    if isinstance(module, torch.nn.modules.dropout._DropoutNd):
        return ["p"] * (own["p"] > 0)
    return [
        name
        for name, value in own.items()
        if "drop" in name and isinstance(value, float) and 0 < value < 1
    ]


class Modes:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        # By the id of a batch normalization: whether its very first forward trained in eval mode.
        self.is_frozen: dict[int, bool] = {}
        # By id: those whose last forward since the last backward was in eval mode.
        self.left: dict[int, tuple[Any, str, list[Any]]] = {}

    def parent_of(self, module: Any) -> Any:
        return self.parameters.parents.get(id(module), (None, None))[1]

    def neighbours_of(self, module: Any) -> list[Any]:
        """The parameters of the smallest part around it that has any, but for normalizations'."""
        passed = set()
        while module is not None and id(module) not in passed:
            passed.add(id(module))
            parts = (each for each in modules_in(module) if not isinstance(each, BatchNorm))
            slots = ((id(each), name) for each in parts for name in each._parameters)
            if found := list(filter(None, map(self.parameters.by_slot.get, slots))):
                return found
            module = self.parent_of(module)
        return []

    def look_at(self, module: Any, inputs: Any) -> None:
        """Before each forward."""
        is_norm = isinstance(module, BatchNorm) and module.track_running_stats
        is_left = not module.training and torch.is_grad_enabled()
        if is_norm and self.is_frozen.setdefault(id(module), is_left):
            return
        if module.training:
            self.left.pop(id(module), None)
        if not is_left or not (is_norm or dropout_rates(module)):
            return
        # One that is in eval mode within a part that is not has been put there on purpose.
        parent = self.parent_of(module)
        if not module._modules and parent is not None and parent.training:
            return
        near = self.neighbours_of(module)
        trained = [each for each in near if each.stored.requires_grad]
        # A frozen part may lie beside a trained head.
        follows_trained = any(each.requires_grad for each in tensors_in(inputs))
        if trained and (follows_trained or len(trained) == len(near)):
            kind = "batch normalization" if is_norm else "dropout"
            self.left[id(module)] = module, kind, trained

    def end_backward(self) -> list[dict[str, Any]]:
        left, self.left = self.left, {}
        return [
            {
                "module": self.parameters.path_to(module) or type(module).__name__,
                "kind": kind,
                "parameters": [self.parameters.name_of(each) for each in trained],
            }
            for module, kind, trained in left.values()
        ]
