"""Lightning's Trainer and Fabric. Each is published under two names."""

from __future__ import annotations

from ..observe.callers import calling_object
from ..patches import Patch, constant, map_argument
from ..settings import Batching
from .adapter import Adapter

TRAINERS = ["lightning.pytorch", "pytorch_lightning"]


def batching() -> Batching | None:
    trainers = (calling_object(package, "Trainer") for package in TRAINERS)
    return next((Batching(each.accumulate_grad_batches) for each in trainers if each), None)


NO_ACCUMULATION = map_argument("accumulate_grad_batches", constant(1))
ADAPTER = Adapter(
    frameworks={
        **dict.fromkeys(TRAINERS, "Lightning"),
        **dict.fromkeys(["lightning.fabric", "lightning_fabric"], "Fabric"),
    },
    batching=batching,
    patches_without_accumulation=[
        Patch(f"{package}.trainer.trainer:Trainer.__init__", NO_ACCUMULATION, is_optional=True)
        for package in TRAINERS
    ],
)
