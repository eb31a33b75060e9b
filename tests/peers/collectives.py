"""Makes each kind of call, and sends what each rank got to the Unix socket $INBOX."""

import os
import socket

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
got = {}


def own(count=size * 2):
    return torch.arange(count, dtype=torch.float32) + 10 * rank + 1


def several():
    return [torch.zeros(size * 2) for _ in range(size)]


for name in ("SUM", "PRODUCT", "MIN", "MAX"):
    dist.all_reduce(got.setdefault(name, own()), getattr(dist.ReduceOp, name))
dist.broadcast(got.setdefault("broadcast", own()), 1)
reduced = own()
dist.reduce(reduced, 1)
got["reduce"] = reduced if rank == 1 else None
dist.all_gather(got.setdefault("all_gather", several()), own())
dist.all_gather_into_tensor(got.setdefault("gathered", torch.zeros(size * size * 2)), own())
dist.reduce_scatter_tensor(got.setdefault("reduce_scatter", torch.zeros(2)), own())
dist.gather(own(), got.setdefault("gather", several() if rank == 0 else None), 0)
parts = [own() * (each + 1) for each in range(size)]
dist.scatter(got.setdefault("scatter", own()), parts if rank == 1 else None, 1)
dist.all_to_all_single(got.setdefault("all_to_all", own()), own())
sending = dist.isend(own(), (rank + 1) % size)
dist.recv(got.setdefault("recv", own()), (rank - 1) % size)
sending.wait()
dist.all_gather_object(got.setdefault("objects", [None] * size), {"rank": rank})
ends = dist.new_group([0, size - 1])
if rank in (0, size - 1):
    dist.all_reduce(got.setdefault("sub-group", own()), group=ends)
    dist.broadcast(got.setdefault("from its last", own()), size - 1, group=ends)
dist.monitored_barrier()
with socket.socket(socket.AF_UNIX) as inbox:
    inbox.connect(os.environ["INBOX"])
    inbox.sendall(f"rank {rank}: {got}".encode())
dist.destroy_process_group()
