"""Follows a GradScaler's factor from the loss to the step."""

from __future__ import annotations

from typing import Any, Callable

from ..patches import Patch, around

# Under clip_grad_norm_, which a script may have imported by name.
CLIP = "torch.nn.utils.clip_grad:_clip_grads_with_norm_"


class LossScale:
    def __init__(self) -> None:
        # The factor of the loss that the next backward gets.
        self.of_next_backward = 1.0
        # The one that the gradients still have.
        self.pending = 1.0
        # The one that they had when they were clipped, or 0.
        self.clipped = 0.0
        self.is_unscaled_after_clipping = False

    def scale(self, call: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        scaled = call(scaler, outputs)
        self.of_next_backward = float(scaler.get_scale())
        return scaled

    def end_backward(self) -> float:
        self.pending, self.of_next_backward = self.of_next_backward, 1.0
        self.clipped, self.is_unscaled_after_clipping = 0.0, False
        return self.pending

    def unscale(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.pending, self.is_unscaled_after_clipping = 1.0, bool(self.clipped)
        return call(*args, **kwargs)

    def clip(
        self, call: Any, parameters: Any, max_norm: Any, total_norm: Any, *args: Any, **kwargs: Any
    ) -> Any:
        # A job may scale its threshold instead, or give an infinite one to log the norm.
        if float(max_norm) ** 2 < self.pending > 1 and float(max_norm) < float(total_norm):
            self.clipped = self.pending
        return call(parameters, max_norm, total_norm, *args, **kwargs)

    def describe_step(self, optimizer: Any) -> dict[str, Any]:
        # A fused optimizer is given the factor, and divides by it.
        unscales = getattr(optimizer, "grad_scale", None) is not None
        is_wrong = self.is_unscaled_after_clipping or unscales
        return {"unscales": unscales, "clipped_scale": self.clipped * is_wrong}


loss_scale = LossScale()
PATCHES = [
    Patch("torch.amp:GradScaler.scale", around(loss_scale.scale)),
    Patch("torch.amp:GradScaler.unscale_", around(loss_scale.unscale)),
    Patch(CLIP, around(loss_scale.clip)),
]
