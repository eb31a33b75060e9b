"""Races the step of step.cc against DeepSpeed, ZeroRedundancyOptimizer and FSDP2.

usage: peer_step.py BUILD_DIR

Each contender runs in two fresh processes of one thread, over Gloo on loopback, with PyTorch's
fused AdamW and no clipping. All must end with the same loss.
"""

from __future__ import annotations

import faulthandler
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from races import OURS, keep_races, our_rows

os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

WIDTH, LAYERS, RANKS = 2000, 4, 2
WARM_UP_STEPS, TIMED_STEPS = 3, 15
STALLED_SECONDS = 600
FIGURES = "figures.json"
ADAMW = {"lr": 1e-6, "weight_decay": 0.01, "fused": True}

Step = Callable[[torch.Tensor], torch.Tensor]
Wrap = Callable[[torch.nn.Module], Step]


@dataclass
class Figures:
    milliseconds: float
    added_mib: float
    loss: float


def wave(count: int, frequency: float) -> torch.Tensor:
    return torch.arange(count, dtype=torch.float32).mul_(frequency).sin_().mul_(1000).sin_()


def make_model() -> torch.nn.Module:
    layers = [torch.nn.Linear(WIDTH, WIDTH, device="meta") for _ in range(LAYERS)]
    for index, layer in enumerate(layers):
        weight = wave(WIDTH * WIDTH, index + 1).mul_(0.03).view(WIDTH, WIDTH)
        layer.weight = torch.nn.Parameter(weight)
        layer.bias = torch.nn.Parameter(torch.zeros(WIDTH))
    return torch.nn.Sequential(*layers)


def plain_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Step:
    def step(batch: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def deepspeed_at(stage: int, native: bool = False) -> Wrap:
    """If `native`, with its CPU Adam and its shared-memory operator, which ZeRO never calls."""
    import deepspeed
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    if not native:
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage},
    }

    def wrap(model: torch.nn.Module) -> Step:
        if native:
            rates = {name: ADAMW[name] for name in ("lr", "weight_decay")}
            optimizer = DeepSpeedCPUAdam(model.parameters(), **rates)
        else:
            optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

        def step(batch: torch.Tensor) -> torch.Tensor:
            loss = engine(batch).square().mean()
            engine.backward(loss)
            engine.step()
            return loss

        return step

    return wrap


def zero_redundancy() -> Wrap:
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def wrap(model: torch.nn.Module) -> Step:
        ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        return plain_step(
            ddp, ZeroRedundancyOptimizer(ddp.parameters(), torch.optim.AdamW, **ADAMW)
        )

    return wrap


def fsdp2() -> Wrap:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def wrap(model: torch.nn.Module) -> Step:
        mesh = init_device_mesh("cpu", (RANKS,))
        for module in [*model.children(), model]:
            fully_shard(module, mesh=mesh)
        return plain_step(model, torch.optim.AdamW(model.parameters(), **ADAMW))

    return wrap


# Each imports what it needs, so that imports do not count as the memory of training.
PEERS: dict[str, Callable[[], Wrap]] = {
    **{f"DeepSpeed stage {stage}": partial(deepspeed_at, stage) for stage in (1, 2, 3)},
    **{f"DeepSpeed stage {s}, CPU Adam": partial(deepspeed_at, s, True) for s in (1, 2, 3)},
    "ZeroRedundancyOptimizer": zero_redundancy,
    "FSDP2": fsdp2,
}
RACES = {
    1: ["DeepSpeed stage 1", "DeepSpeed stage 1, CPU Adam", "ZeroRedundancyOptimizer"],
    2: ["DeepSpeed stage 2", "DeepSpeed stage 2, CPU Adam", "ZeroRedundancyOptimizer"],
    3: ["DeepSpeed stage 3", "DeepSpeed stage 3, CPU Adam", "FSDP2"],
}


def memory_mib(label: str) -> float:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(label) + 1]) / 1024


def run_rank(peer: str, rank: int, folder: Path) -> None:
    faulthandler.dump_traceback_later(STALLED_SECONDS, exit=True)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(RANKS), LOCAL_SIZE=str(RANKS))
    wrap = PEERS[peer]()
    # An optimizer's first use imports PyTorch's compiler.
    torch.optim.AdamW([torch.zeros(1)]).step()
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    idle_mib = memory_mib("VmRSS:")
    step = wrap(make_model())
    batch = wave(WIDTH, rank + 5).view(1, WIDTH)
    seconds = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        dist.barrier()
        start = time.perf_counter()
        loss = step(batch).item()
        seconds.append(time.perf_counter() - start)
    milliseconds = 1e3 * statistics.median(seconds[WARM_UP_STEPS:])
    figures = Figures(milliseconds, memory_mib("VmHWM:") - idle_mib, loss)
    if rank == 0:
        (folder / "partial").write_text(json.dumps(asdict(figures)))
        (folder / "partial").rename(folder / FIGURES)
    # The parent ends the ranks, since tearing a process group down can hang.
    signal.pause()


def run_peer(peer: str) -> Figures:
    # What DeepSpeed compiles needs the compiler's libstdc++, which may be newer than the system's.
    library = subprocess.check_output(["c++", "-print-file-name=libstdc++.so"], text=True).strip()
    environment = os.environ | {"LD_PRELOAD": library}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, peer, str(rank), folder],
                stdout=log,
                stderr=log,
                env=environment,
            )
            for rank in range(RANKS)
        ]
        figures = Path(folder, FIGURES)
        try:
            while not figures.exists() and all(rank.poll() is None for rank in ranks):
                time.sleep(0.2)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
        if not figures.exists():
            log.seek(0)
            sys.exit(f"{peer} failed:\n{log.read()}")
        return Figures(**json.loads(figures.read_text()))


def run_ours(build_dir: str, stage: int) -> Figures:
    (row,) = our_rows(build_dir, "reduce_step", f"cpu/stage:{stage}")
    return Figures(row["real_time"], row["added MiB"], row["loss"])


def main(build_dir: str) -> None:
    races: dict[str, dict[str, float]] = {}
    print(f"{'stage':42}{'ms':>8}{'x ours':>8}{'added MiB':>11}{'loss':>10}")
    for stage, peers in RACES.items():
        ours = run_ours(build_dir, stage)
        race = races[f"A whole step, stage {stage}"] = {}
        for name, figures in [(OURS, ours), *((peer, run_peer(peer)) for peer in peers)]:
            race[name.replace(f" stage {stage}", "")] = figures.milliseconds
            ratio = figures.milliseconds / ours.milliseconds
            print(
                f"{stage:<6}{name:36}{figures.milliseconds:8.1f}{ratio:8.2f}"
                f"{figures.added_mib:11.0f}{figures.loss:10.5f}",
                flush=True,
            )
            if not math.isclose(figures.loss, ours.loss, rel_tol=1e-3):
                sys.exit(f"{name} ended with another loss, and so did other work")
    keep_races("step", races)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        run_rank(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main(sys.argv[1])
