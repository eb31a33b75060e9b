"""usage: sized_ddp.py UPDATES FILES TENSORS ROWS SOCKET. DDP, of any size.

Each rank saves FILES files once. Rank 0 sends to SOCKET when it began and ended, the CPU seconds
between the two, and the MiB by which its peak memory rose.
"""

import gc
import json
import os
import resource
import socket
import sys
import time

import torch
import torch.distributed as dist

COLUMNS = 128
updates, files, tensors, rows = map(int, sys.argv[1:5])


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = (torch.nn.Linear(COLUMNS, rows, bias=False) for _ in range(tensors))
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([layer(x).square().mean() for layer in self.layers]).mean()


def usage() -> tuple[float, float, float]:
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    # Under derail, the wall clocks of `time` are virtual.
    return os.times().elapsed, time.process_time(), peak_mib


# The first optimizer imports much, which a rank of derail's is spared.
torch.optim.AdamW([torch.zeros(1)]).step()
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.barrier()
before = usage()
model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.AdamW(model.parameters())
generator = torch.Generator().manual_seed(rank)
os.makedirs("out", exist_ok=True)
for update in range(updates):
    model(torch.randn(4, COLUMNS, generator=generator)).backward()
    optimizer.step()
    optimizer.zero_grad()
    for index in range(files if update == updates // 2 else 0):
        torch.save(torch.full([COLUMNS], index), f"out/{rank}-{index}.pt")
dist.barrier()
if rank == 0:
    after = usage()
    cost = json.dumps([before[0], after[0], after[1] - before[1], after[2] - before[2]])
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(cost.encode(), sys.argv[5])
# DDP keeps the group alive, and a thread of Gloo's that outlives Python may abort the rank.
del model
gc.collect()
dist.destroy_process_group()
