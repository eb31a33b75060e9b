"""Has another tool write tiny checkpoints at steps 1, 2 and 10.

    python write_layout.py TOOL DIRECTORY

fixtures/checkpoints/README.md says how the fixtures were made with it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

STEPS = (1, 2, 10)


def linear() -> Any:
    import torch

    torch.manual_seed(0)
    return torch.nn.Linear(2, 2, bias=False)


def write_tzrec() -> None:
    """TorchEasyRec is not on PyPI. It saves with these calls of torch.distributed.checkpoint."""
    import torch
    import torch.distributed.checkpoint as dcp

    model = linear()
    for step, auc in zip(STEPS, (0.9, 0.5, 0.6)):
        folder = Path(f"model.ckpt-{step}")
        dcp.save(model.state_dict(), checkpoint_id=folder / "model")
        dcp.save({"moment": torch.ones(2), "step": step}, checkpoint_id=folder / "optimizer")
        (folder / "dataloader_state.json").write_text(json.dumps({"part-0": step}))
        with open("train_eval_result_v2.txt", "a") as results:
            print(json.dumps({"global_step": step, "auc": auc}), file=results)


def write_torchtitan() -> None:
    import torch.distributed as dist
    from torchtitan.components.checkpoint import CheckpointManager
    from torchtitan.config import Checkpoint

    with tempfile.TemporaryDirectory() as meeting:
        dist.init_process_group("gloo", f"file://{meeting}/store", rank=0, world_size=1)
        config = Checkpoint(enable=True, folder="", interval=1, keep_latest_k=0)
        manager = CheckpointManager(None, [linear()], {}, {}, {}, config, None)
        for step in STEPS:
            manager.save(step)
        manager.close()
        dist.destroy_process_group()


def write_huggingface() -> None:
    import torch
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = linear()

        def forward(self, x: Any) -> dict[str, Any]:
            return {"loss": self.layer(x).square().mean()}

    class Saves(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
            control.should_save = state.global_step in STEPS
            if state.global_step == STEPS[1]:
                # As a diverged run logs it: Python writes NaN bare, which JSON does not allow.
                state.log_history.append({"grad_norm": float("nan"), "step": STEPS[1]})

    arguments = TrainingArguments(
        ".", max_steps=STEPS[-1], use_cpu=True, report_to=[], disable_tqdm=True, optim="sgd"
    )
    data = [{"x": torch.ones(2)}] * 8
    Trainer(Model(), arguments, train_dataset=data, callbacks=[Saves()]).train()


def write_deepspeed() -> None:
    if "RANK" not in os.environ:
        with tempfile.TemporaryDirectory() as meeting:
            shared = {"WORLD_SIZE": "2", "LOCAL_SIZE": "2", "MEETING": meeting}
            shared |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
            command = [sys.executable, __file__, "deepspeed", "."]
            ranks = [
                subprocess.Popen(command, env=os.environ | shared | {"RANK": r, "LOCAL_RANK": r})
                for r in "01"
            ]
            sys.exit(max(abs(rank.wait()) for rank in ranks))

    import deepspeed
    import torch

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    meeting = f"file://{os.environ['MEETING']}/store"
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    # Each stage lays its files out differently.
    for step, stage in zip(STEPS, (0, 2, 3)):
        model = linear()
        config = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}
        buckets = {"stage": stage, "reduce_bucket_size": 64}
        engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
            config=config | {"zero_optimization": buckets},
        )
        for _ in range(step):
            engine.backward(engine(torch.ones(1, 2)).sum())
            engine.step()
        engine.save_checkpoint(".")
    if rank == 0:
        Path("zero_to_fp32.py").unlink()


def write_orbax() -> None:
    import numpy
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(Path.cwd()) as manager:
        for step in STEPS:
            manager.save(step, args=ocp.args.StandardSave({"w": numpy.full(2, step, "float32")}))


WRITERS = {
    "tzrec": write_tzrec,
    "torchtitan": write_torchtitan,
    "huggingface": write_huggingface,
    "deepspeed": write_deepspeed,
    "orbax": write_orbax,
}

if __name__ == "__main__":
    tool, directory = sys.argv[1:]
    # Some tools store the path that they are given, so they are given a relative one.
    os.makedirs(directory, exist_ok=True)
    os.chdir(directory)
    WRITERS[tool]()
