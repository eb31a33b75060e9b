"""The least that a DDP job does: a few updates, and a save on each rank."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(8):
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save(model.state_dict(), f"{sys.argv[-1]}/rank-{dist.get_rank()}.pt")
dist.destroy_process_group()
