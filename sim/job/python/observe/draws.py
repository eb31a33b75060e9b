"""Tells derail of the random draws that go into a rank's data, so that it can compare ranks."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode

from .. import hub
from ..patches import Patch, around, attribute
from ..tensors import digest, generator_digests, observing
from .samples import stack_of

NOISES = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)


def watch_dataset(fetch: Callable[..., Any], fetcher: Any, indexes: Any) -> Any:
    before, dataset = generator_digests(), fetcher.dataset
    batch = fetch(fetcher, indexes)
    for name, state in generator_digests().items():
        if before.get(name, state) != state:
            hub.ask(
                "draw",
                what=f"{type(dataset).__name__} or its collate_fn draws from {name}",
                digest=before[name] + state,
                dataset=id(dataset),
                stack=stack_of(dataset),
            )
    return batch


class Draws(TorchFunctionMode):
    """Finds the noise that a rank's loop gives a model.

    Noise is one draw for each backward, in the shape of an input. A larger draw, or several at one
    place, may be for the whole job, with each rank taking its share.
    """

    def __init__(self) -> None:
        super().__init__()
        self.in_model = False
        self.is_training = False
        # Since the last backward, by stack. None where there has been a second, or it is used up.
        self.noises: dict[str, tuple[Any, dict[str, str]] | None] = {}
        # Gets each call, with its result.
        self.listener: Callable[..., None] | None = None

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        if self.listener is not None:
            self.listener(call, args, kwargs, result)
        if call in NOISES and self.is_training and not self.in_model and result.dim() > 1:
            stack = hub.stack()
            what = f"the loop draws noise with torch.{call.__name__}"
            note = {"what": what, "digest": digest([result]), "stack": stack}
            is_new = stack not in self.noises and torch.is_grad_enabled()
            self.noises[stack] = (result.shape, note) if is_new else None
        return result

    @observing()
    def reach_model(self, inputs: list[torch.Tensor]) -> None:
        """An evaluation may have the same data on all ranks."""
        trains = torch.is_grad_enabled()
        for stack, noise in self.noises.items():
            if noise and any(noise[0] == tensor.shape for tensor in inputs):
                self.noises[stack] = None
                if trains:
                    hub.ask("draw", **noise[1])

    def end_backward(self) -> None:
        self.is_training, self.noises = True, {}


draws = Draws()
PATCHES = [
    # Not iterable datasets: those often shuffle alike on purpose, and then keep a rank's share.
    Patch("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch", around(watch_dataset)),
    attribute("torch.utils.data._utils.fetch:_MapDatasetFetcher.dataset"),
]
