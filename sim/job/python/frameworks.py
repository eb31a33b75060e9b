"""What the frameworks need, if the job has imported them, to take their own path for the CPU."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

LIGHTNING_CONNECTORS = {
    "pytorch_lightning.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "lightning.pytorch.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "lightning_fabric.connector": "_Connector",
    "lightning.fabric.connector": "_Connector",
}


def keep_deepspeed_in_sight() -> None:
    if deepspeed := sys.modules.get("deepspeed"):
        # It would compile for minutes, and then reduce through shared memory, unseen.
        getattr(deepspeed.ops, "__compatible_ops__", {})["deepspeed_shm_comm"] = False


def put_trainer_on_cpu(arguments: Any) -> None:
    complete = arguments.__post_init__

    def on_cpu(self: Any) -> None:
        self.use_cpu, self.tf32, self.ddp_backend = True, None, None
        complete(self)

    arguments.__post_init__ = on_cpu


def put_lightning_on_cpu(connector: Any) -> None:
    connect = connector.__init__

    @functools.wraps(connect)
    def on_cpu(self: Any, **options: Any) -> None:
        if options.get("accelerator") in ("gpu", "cuda"):
            options["accelerator"] = "cpu"
        # Any other value chooses among GPUs.
        if not str(options.get("devices")).isdigit():
            options["devices"] = int(os.environ["WORLD_SIZE"])
        connect(self, **options)

    connector.__init__ = on_cpu


def put_early_fsdp_on_cpu(torch: Any) -> None:
    """In torch 2.6 it needs CUDA's streams, and a copy that autograd does not take for an edit."""
    torch.cpu.Stream.record_event = lambda self: torch.cpu.Event()
    torch.cpu.Stream.wait_event = lambda self, event: None
    torch.ops.fsdp.split_with_sizes_copy = lambda whole, sizes, dim, out: (
        torch.split_with_sizes_copy(whole, sizes, dim, out=[part.data for part in out])
    )


def put_on_cpu() -> None:
    if not hasattr(sys.modules["torch"].cpu.Stream, "record_event"):
        put_early_fsdp_on_cpu(sys.modules["torch"])
    if module := sys.modules.get("transformers.training_args"):
        put_trainer_on_cpu(module.TrainingArguments)
    for name, connector in LIGHTNING_CONNECTORS.items():
        if hasattr(sys.modules.get(name), connector):
            put_lightning_on_cpu(getattr(sys.modules[name], connector))
