"""Drives fully_shard. Stage 2 keeps parameters gathered after forward, and stage 3 frees them."""

from typing import Any

import torch
import torch.distributed as dist
from case import Case, Json
from driver import serve
from loop import LoopDriver, optimizer_of
from probe import layers_of
from torch.distributed import fsdp


def sharded(model: Any, stage: int, device: str, **options: Any) -> Any:
    mesh = dist.device_mesh.DeviceMesh.from_group(dist.group.WORLD, device)
    options.update(mesh=mesh, reshard_after_forward=stage == 3)
    # The first and the last layer stay with the root, since they may share a weight.
    for layer in layers_of(model)[1:-1]:
        fsdp.fully_shard(layer, **options)
    return fsdp.fully_shard(model, **options)


class Fsdp2Driver(LoopDriver):
    weights = "[layer.weight.to(device).full_tensor() for layer in layers_of(model)]"

    def facts(self) -> Json:
        if not hasattr(fsdp, "fully_shard"):
            return {"error": f"FSDP2 needs PyTorch 2.6 or later, and this is {torch.__version__}"}
        variants = [[], ["bf16"], ["sync-every-backward"], ["bf16", "fp32-reduce"], ["offload"]]
        variants += [["bf16", "sync-every-backward"], ["offload", "sync-every-backward"]]
        return {"name": "FSDP2", "stages": [2, 3], "variants": variants}

    def preamble(self) -> list[str]:
        return [*super().preamble(), "from torch.distributed import fsdp"]

    def set_up(self, case: Case) -> list[str]:
        options = ""
        if "bf16" in case.settings:
            reduce = ", torch.float32" if "fp32-reduce" in case.settings else ""
            options += f", mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16{reduce})"
        if "offload" in case.settings:
            options += ", offload_policy=fsdp.CPUOffloadPolicy(pin_memory=False)"
        kind, parameters, optimizer_options = optimizer_of(case)
        return [
            f"model = sharded({case.model}, stage, device{options})",
            f"optimizer = {kind}({parameters}, {optimizer_options})",
        ]

    def backward(self, statement: str, synchronise: bool) -> list[str]:
        return [f"model.set_requires_gradient_sync({synchronise})", statement]


if __name__ == "__main__":
    serve(Fsdp2Driver)
