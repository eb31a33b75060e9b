"""Makes two forms of a job comparable, and makes the second one of a framework's settings."""

from __future__ import annotations

import zlib
from typing import Any, Callable

import torch

from .. import hub
from ..patches import Patch, around, map_argument
from ..settings import Merged, merging
from ..tensors import observing
from . import shards
from .loss_scale import CLIP
from .modes import dropout_rates
from .parameters import Parameter, Parameters
from .parts import Part

NO_LIMIT = 1e30
DROPOUTS = ["dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"]


def fill(part: Part, whole: torch.Tensor) -> None:
    values = whole.reshape(-1)[part.start :][: len(part.values)]
    part.values[: len(values)].copy_(values)


class Form:
    """`sizes` has the size of a typical element for each parameter that gets new first weights."""

    def __init__(self, parameters: Parameters, sizes: dict[str, float]) -> None:
        self.parameters, self.sizes = parameters, sizes
        self.seen = 0

    def weights_for(self, parameter: Parameter, count: int) -> Any:
        """The same in both forms, however they split it. None if it keeps its own."""
        name = self.parameters.whole_name_of(parameter)
        if name not in self.sizes:
            return None
        generator = torch.default_generator.clone_state().manual_seed(zlib.crc32(name.encode()))
        drawn = torch.randn(count, generator=generator, dtype=torch.float32, device="cpu")
        return drawn * self.sizes[name]

    def look_at(self, module: Any, _: Any) -> None:
        """Before each forward. Not while `observing`, since DTensor needs the GPU's stand-in."""
        for name in dropout_rates(module):
            setattr(module, name, 0.0)
        with observing():
            # Also under no_grad: a reference model must be the same in both forms.
            self.parameters.look_at(module)
        new, self.seen = self.parameters.known[self.seen :], len(self.parameters.known)
        with hub.own_work(), torch.no_grad():
            for parameter in new:
                self.give_weights(parameter)

    def give_weights(self, parameter: Parameter) -> None:
        stored = parameter.stored
        if shards.is_distributed(stored):
            from torch.distributed.tensor import distribute_tensor

            if (whole := self.weights_for(parameter, stored.numel())) is not None:
                whole = whole.view(stored.shape).to(stored.dtype)
                stored.copy_(distribute_tensor(whole, stored.device_mesh, stored.placements))
            return
        with observing():
            part = parameter.weights()
            if part and (whole := self.weights_for(parameter, part.size)) is not None:
                fill(part, whole)
                # ZeRO-3 may have gathered it already, and a flat view of some layouts is a copy.
                if not parameter.member and stored.numel() == part.size:
                    stored.data.copy_(whole.view(stored.shape))

    def give_master_weights(self, parameter: Parameter, part: Part) -> None:
        if (whole := self.weights_for(parameter, part.size)) is not None:
            fill(part, whole)


def keep_all(_: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    return input


def attend(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """With no dropout."""
    if len(args) > 4:
        return call(*args[:4], 0.0, *args[5:], **kwargs)
    return call(*args, **{**kwargs, "dropout_p": 0.0})


def merged(size: Any) -> Any:
    """A framework may make a loader anew, with the size of the one that it was given."""
    is_due = type(size) is int and not merging.has_set_micro_batch
    return Merged(size * merging.factor) if is_due else size


WITHOUT_DROPOUT = [
    *(Patch(f"torch.nn.functional:{name}", around(keep_all)) for name in DROPOUTS),
    Patch("torch.nn.functional:scaled_dot_product_attention", around(attend)),
]
WITHOUT_CLIPPING = [Patch(CLIP, map_argument("max_norm", lambda _: NO_LIMIT))]
MERGED = [Patch("torch.utils.data:BatchSampler.__init__", map_argument("batch_size", merged))]
