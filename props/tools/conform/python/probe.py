"""A model whose weights say how often each micro-batch was applied.

The scripts that derail writes quote these functions, so each stands by itself.
"""

import os
from typing import Any

import torch
import torch.distributed as dist


def join(rank: int, world: int, folder: str, device: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
    os.environ.update(LOCAL_SIZE=str(world), GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if device == "cuda":
        torch.cuda.set_device(rank)
    store = dist.FileStore(f"{folder}/store", world)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=world)


def probe(batches: int) -> Any:
    """Zero weights: a column for each rank and micro-batch, and a row for each shard."""
    world = dist.get_world_size()
    model = torch.nn.Linear(world * batches, world, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model


def forward(model: Any, batch: int) -> Any:
    """The sum of this has a gradient of 1 in the micro-batch's columns, averaged over ranks."""
    world, layer = dist.get_world_size(), getattr(model, "module", model)
    x = torch.zeros(layer.in_features, dtype=layer.weight.dtype, device=layer.weight.device)
    x[batch * world + dist.get_rank()] = world
    return model(x[None])[0].float()


def layers_of(model: Any) -> list[Any]:
    model = getattr(model, "module", model)
    return list(getattr(model, "layers", [model]))


def overflowing(outputs: Any) -> Any:
    """Makes the gradient infinite, on one rank and in one shard."""
    if dist.get_rank() == 0:
        outputs = torch.cat([outputs[:-1], outputs[-1:] * float("inf")])
    return outputs


def applied(weight: Any) -> list[list[float]]:
    """Under SGD at lr 1: for each micro-batch, its count in each shard and from each rank."""
    counts = 0 - weight.detach().float().cpu()
    return list(counts.T.reshape(-1, dist.get_world_size() ** 2).tolist())


def agreed(counts: list[list[float]]) -> list[Any]:
    """One count for each micro-batch, or several where ranks or shards disagree."""
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, counts)
    seen = [sorted({f"{n:.2g}" for rank in batch for n in rank}) for batch in zip(*ranks)]
    return [float(n[0]) if len(n) == 1 else list(map(float, n)) for n in seen]
