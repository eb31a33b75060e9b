"""A model of several layers, whose gradients are its inputs and so are exact in every dtype.

The scripts that derail writes quote these, so each stands by itself.
"""

from typing import Any

import torch
import torch.distributed as dist


class Layer(torch.nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(shape))

    def forward(self, total: Any, x: Any) -> Any:
        x = x.flatten()[: self.weight.numel()].view(self.weight.shape)
        return total.float() + (self.weight.float() * x).sum()


class Stack(torch.nn.Module):
    """Zero weights. Each layer adds to a running total, as in a residual network."""

    def __init__(
        self, columns: int, rows: list[int], tied: bool = False, frozen: bool = False
    ) -> None:
        super().__init__()
        self.columns = columns
        shapes = [(count, columns) if count > 1 else (columns,) for count in rows]
        self.layers = torch.nn.ModuleList(Layer(shape) for shape in shapes)
        if tied:
            self.layers[4].weight = self.layers[0].weight
        if frozen:
            self.layers[2].weight.requires_grad = False

    def forward(self, x: Any, layers: list[int]) -> Any:
        total = x.new_zeros(1)
        for index in layers:
            total = self.layers[index](total, x[index])
        return total


def one_hot_loss(model: Any, device: str, batch: int, layers: list[int]) -> Any:
    """Each use of a layer has a gradient of 1 in the micro-batch's columns, averaged over ranks."""
    world = dist.get_world_size()
    x = torch.zeros(5, 7, getattr(model, "module", model).columns, device=device)
    x[..., batch * world + dist.get_rank()] = world
    return model(x, layers).sum()


def layer_counts(weights: list[Any], batches: int) -> list[list[list[float]]]:
    """Under SGD at lr 1: for each layer and micro-batch, its count in each row, from each rank."""
    world = dist.get_world_size()
    counts = [0 - weight.detach().float().cpu().view(-1, weight.shape[-1]) for weight in weights]
    return [layer.T[: batches * world].reshape(batches, -1).tolist() for layer in counts]


def samples_loss(model: Any, device: str, window: int, samples: list[int]) -> Any:
    """The summed loss of some samples of a window. Its gradient is small whole numbers."""
    rank, world = dist.get_rank(), dist.get_world_size()
    x = torch.zeros(5, 7, getattr(model, "module", model).columns)
    for sample in samples:
        generator = torch.Generator().manual_seed((window * 1000 + sample) * world + rank)
        # Sizes differ, so that it matters what is clipped or normalised.
        x += torch.randint(-1, 2, x.shape, generator=generator) * 2 * (1 + (window + sample) % 3)
        # One odd term keeps a window's sum from 0, where Adam would magnify any rounding.
        x += sample == 0 and rank == 0
    return model(x.to(device) * world, [0, 1, 2, 3, 4]).sum()


def flattened(weights: list[Any]) -> list[list[float]]:
    return [weight.detach().float().flatten().tolist() for weight in weights]


def largest_gap(actual: list[list[float]], expected: list[list[float]]) -> float:
    """Over all ranks and layers, as a share of how far the layer should have moved from zero."""
    pairs = [(torch.tensor(ours), torch.tensor(theirs)) for ours, theirs in zip(actual, expected)]
    gaps = [(ours - theirs).norm() / theirs.norm().clamp(min=1e-30) for ours, theirs in pairs]
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, torch.stack(gaps).max().item())
    return float(torch.tensor(ranks).max())
