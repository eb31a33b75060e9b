"""Optimizers that a kernel runs in its backward, as those of torchrec's embedding tables.

When such an optimizer's step is called, if it ever is, its weights have changed already. So its
state is taken at the forward, and counts as a part of the next step of an ordinary optimizer.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from .. import hub
from ..adapters import ADAPTERS
from ..patches import Patch, around
from ..tensors import digest, tensors_in
from .callers import modules_in

SETTINGS = ("betas", "momentum", "weight_decay", "eps")


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def digest_of_weights(parameters: list[Any]) -> str:
    """As State.weights."""
    return digest(sorted(digest([each]) for each in parameters))


def digest_of_state(own: dict[str, Any]) -> str:
    values = [own[key] for key in sorted(own)]
    return digest(
        [*(each for each in values if isinstance(each, (int, float))), *tensors_in(values)]
    )


class State(NamedTuple):
    """Of an optimizer, before an update."""

    optimizer: Any
    weights: str
    rates: list[str]
    moments: str

    @staticmethod
    def of(optimizer: Any, parameters: list[Any]) -> State:
        groups, states = optimizer.param_groups, optimizer.state
        owns = [states.get(parameter, {}) for parameter in parameters]
        # The order of an optimizer's parameters may be that of a set, which changes at each start.
        pairs = sorted(zip((digest([each]) for each in parameters), map(digest_of_state, owns)))
        moments = [
            *(group.get(name) for group in groups for name in SETTINGS),
            *(state for _, state in pairs),
        ]
        rates = [format(float(group.get("lr") or 0), ".8g") for group in groups]
        return State(optimizer, digest(weights for weights, _ in pairs), rates, digest(moments))


class Fused:
    def __init__(self) -> None:
        # Both by id.
        self.parameters: dict[int, Any] = {}
        self.names: dict[int, str] = {}
        self.are_all_that_trains = True
        self.has_any_optimizer_parameters = False

    def states_in(self, model: Any) -> list[State]:
        optimizers = [each for adapter in ADAPTERS for each in adapter.fused_optimizers(model)]
        for optimizer in optimizers:
            # A part of the model may also be called alone, and has a shorter name for a table.
            for name, table in optimizer.params.items():
                self.names[id(table)] = max(name, self.names.get(id(table), ""), key=len)
            self.parameters.update({id(each): each for each in parameters_of(optimizer)})
        if optimizers and self.are_all_that_trains:
            self.are_all_that_trains = not any(
                parameter is not None and parameter.requires_grad and not is_fused(part, parameter)
                for part in modules_in(model)
                for parameter in part._parameters.values()
            )
        return [State.of(each, parameters_of(each)) for each in optimizers]

    def others_of(self, optimizer: Any) -> list[Any]:
        """The parameters that its step really updates."""
        return [each for each in parameters_of(optimizer) if id(each) not in self.parameters]

    def is_idle(self, optimizer: Any) -> bool:
        """Whether its step neither updates anything, nor is all that marks an update."""
        marks_update = self.are_all_that_trains and parameters_of(optimizer)
        # A job that has frozen everything must not look like one that never steps.
        trains_nothing = not (self.parameters or self.has_any_optimizer_parameters)
        return not (marks_update or self.others_of(optimizer) or trains_nothing)

    def add_group(self, add: Callable[..., None], optimizer: Any, param_group: Any) -> None:
        add(optimizer, param_group)
        self.has_any_optimizer_parameters |= hub.connected and bool(param_group["params"])


def is_fused(module: Any, parameter: Any) -> bool:
    return any(adapter.is_fused(module, parameter) for adapter in ADAPTERS)


fused = Fused()
PATCHES = [Patch("torch.optim:Optimizer.add_param_group", around(fused.add_group))]
