"""usage: distilgpt2.py MODEL SOCKET. DDP with gas 4. Rank 0 sends its loop's cost to SOCKET."""

import contextlib
import gc
import json
import os
import resource
import socket
import sys

import torch
import torch.distributed as dist
from transformers import GPT2LMHeadModel

UPDATES = 2
GAS = 4
BATCH = (1, 128)

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(
    GPT2LMHeadModel.from_pretrained(sys.argv[1]).train()
)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
generator = torch.Generator().manual_seed(dist.get_rank())
dist.barrier()
# Under derail, the clocks of `time` are virtual.
started = os.times().elapsed
for index in range(1, UPDATES * GAS + 1):
    tokens = torch.randint(model.module.config.vocab_size, BATCH, generator=generator)
    with model.no_sync() if index % GAS else contextlib.nullcontext():
        (model(tokens, labels=tokens).loss / GAS).backward()
    if index % GAS == 0:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
dist.barrier()
if dist.get_rank() == 0:
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    cost = json.dumps([os.times().elapsed - started, peak_mib])
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(cost.encode(), sys.argv[2])
# DDP keeps the group alive, and a thread of Gloo's that outlives Python may abort the rank.
del model
gc.collect()
dist.destroy_process_group()
