"""The Trainer of transformers, and those that are built on it."""

from __future__ import annotations

from typing import Any, Callable

from ..observe.callers import calling_object
from ..patches import Patch, around, map_argument
from ..settings import Batching, merging
from .adapter import Adapter


def batching() -> Batching | None:
    if (trainer := calling_object("transformers.trainer", "Trainer")) is None:
        return None
    args = trainer.args
    return Batching(args.gradient_accumulation_steps, args.per_device_train_batch_size)


def merged(args: Any) -> Any:
    if args is not None:
        args.per_device_train_batch_size = merging.micro_batch
        args.gradient_accumulation_steps = 1
    return args


def complete_arguments(complete: Callable[[Any], None], args: Any) -> None:
    """This fills in DeepSpeed's config, and comes before a script computes with the numbers."""
    complete(merged(args))


ARGUMENTS = "transformers.training_args:TrainingArguments.__post_init__"
TRAINER = "transformers.trainer:Trainer.__init__"
ADAPTER = Adapter(
    frameworks={"transformers.trainer": "Trainer"},
    batching=batching,
    patches_without_accumulation=[
        Patch(ARGUMENTS, around(complete_arguments), is_optional=True),
        Patch(TRAINER, map_argument("args", merged), is_optional=True),
    ],
)
