"""Accelerate."""

from __future__ import annotations

from ..observe.callers import calling_object
from ..patches import Patch, constant
from ..settings import Batching
from .adapter import Adapter


def batching() -> Batching | None:
    accelerator = calling_object("accelerate.accelerator", "Accelerator")
    return None if accelerator is None else Batching(accelerator.gradient_accumulation_steps)


# An argument, a plugin, a variable and DeepSpeed's config all end here.
STEPS = "accelerate.state:GradientState.num_steps"
ADAPTER = Adapter(
    frameworks=dict.fromkeys(["accelerate.accelerator", "accelerate.optimizer"], "Accelerate"),
    batching=batching,
    patches_without_accumulation=[Patch(STEPS, constant(property(constant(1))), is_optional=True)],
)
