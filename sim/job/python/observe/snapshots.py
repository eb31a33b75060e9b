"""Finds a state_dict that is kept as a snapshot, though its tensors are the model's own."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

from .. import hub
from ..patches import Patch, around
from ..tensors import digest, is_plain, observing, tensors_in
from .gradients import accountant


class Snapshot(NamedTuple):
    state: weakref.ref[Any]
    update: int
    weights: str
    stack: str


# By the id of the dict, until its first use.
unused: dict[int, Snapshot] = {}


def digest_of_trained(state: Any) -> str:
    """Of those of its tensors that share their memory with a parameter that has a gradient."""
    known = (each.stored for each in accountant.parameters.known)
    trained = {each.data_ptr() for each in known if each.requires_grad and is_plain(each)}
    shared = [each for each in tensors_in(state) if is_plain(each) and each.data_ptr() in trained]
    return digest(shared) if shared else ""


def take(call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    state = call(module, *args, **kwargs)
    # One that is taken before training may be meant to follow the model.
    if accountant.updates and not args and kwargs.get("destination") is None:
        with observing():
            if type(state) is not dict and (weights := digest_of_trained(state)):
                key = id(state)
                kept = weakref.ref(state, lambda _: unused.pop(key, None))
                unused[key] = Snapshot(kept, accountant.updates, weights, hub.stack())
    return state


@observing()
def use(value: Any) -> None:
    for state in [value, *value.values()] if isinstance(value, Mapping) else []:
        snapshot = unused.pop(id(state), None)
        if snapshot is None or snapshot.update == accountant.updates:
            continue
        if digest_of_trained(state) not in ("", snapshot.weights):
            hub.ask(
                "snapshot", taken=snapshot.update, used=accountant.updates, stack=snapshot.stack
            )


def load(call: Callable[..., Any], module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    use(state_dict)
    return call(module, state_dict, *args, **kwargs)


def save(call: Callable[..., Any], obj: Any, *args: Any, **kwargs: Any) -> Any:
    use(obj)
    return call(obj, *args, **kwargs)


PATCHES = [
    Patch("torch.nn:Module.state_dict", around(take)),
    Patch("torch.nn:Module.load_state_dict", around(load)),
    Patch("torch:save", around(save)),
]
