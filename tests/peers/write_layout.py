"""Has another tool write tiny checkpoints at steps 1, 2 and 10.

    python write_layout.py TOOL DIRECTORY

fixtures/checkpoints/README.md says how the fixtures were made with it.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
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


def on_two_ranks() -> int:
    """Runs this script again as two ranks. Returns the rank in each, and exits in the parent."""
    if "RANK" not in os.environ:
        with tempfile.TemporaryDirectory() as meeting:
            shared = {"WORLD_SIZE": "2", "LOCAL_SIZE": "2", "MEETING": meeting}
            shared |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
            shared |= {"MASTER_ADDR": "127.0.0.1", "LOCAL_WORLD_SIZE": "2"}
            command = [sys.executable, __file__, sys.argv[1], "."]
            ranks = [
                subprocess.Popen(command, env=os.environ | shared | {"RANK": r, "LOCAL_RANK": r})
                for r in "01"
            ]
            sys.exit(max(abs(rank.wait()) for rank in ranks))

    import torch.distributed as dist

    rank = int(os.environ["RANK"])
    dist.init_process_group(
        "gloo", f"file://{os.environ['MEETING']}/store", rank=rank, world_size=2
    )
    return rank


def write_torchtitan(with_last_save: bool = False) -> None:
    import torch
    import torch.distributed as dist
    from torchtitan.components.checkpoint import CheckpointManager
    from torchtitan.config import Checkpoint

    with tempfile.TemporaryDirectory() as meeting:
        dist.init_process_group("gloo", f"file://{meeting}/store", rank=0, world_size=1)
        config = Checkpoint(enable=True, folder="", interval=1, keep_latest_k=0)
        optimizer = {"state": {"weight": {"exp_avg": torch.ones(2, 2)}}} if with_last_save else {}
        manager = CheckpointManager(None, [linear()], optimizer, {}, {}, config, None)
        for step in STEPS:
            manager.save(step, last_step=with_last_save and step == STEPS[-1])
        manager.close()
        dist.destroy_process_group()


def write_huggingface(with_eval: bool = False) -> None:
    """With eval there are two ranks, and step 1 has the best eval loss and the worst other one."""
    if with_eval:
        on_two_ranks()
    import torch
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = linear()

        def forward(self, x: Any, return_loss: bool = True) -> dict[str, Any]:
            loss = self.layer(x).square().mean()
            return {"loss": loss if self.training else 1 - loss}

    class Saves(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
            control.should_save = state.global_step in STEPS
            control.should_log = control.should_evaluate = with_eval and control.should_save
            if state.global_step == STEPS[1]:
                # As a diverged run logs it: Python writes NaN bare, which JSON does not allow.
                state.log_history.append({"grad_norm": float("nan"), "step": STEPS[1]})

    arguments = TrainingArguments(
        ".", max_steps=STEPS[-1], use_cpu=True, report_to=[], disable_tqdm=True, optim="sgd"
    )
    if with_eval:
        arguments.learning_rate = 0.1
    data = [{"x": torch.ones(2)}] * 8
    Trainer(Model(), arguments, train_dataset=data, eval_dataset=data, callbacks=[Saves()]).train()


def write_language_model(zero_stage: int | None = None) -> None:
    """The Trainer on a model of transformers' own: in shards, or with DeepSpeed's files inside."""
    on_two_ranks()
    import torch
    import transformers

    class Saves(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
            control.should_save = state.global_step in STEPS

    class Sharded(transformers.GPT2LMHeadModel):
        def save_pretrained(self, *arguments: Any, **options: Any) -> None:
            super().save_pretrained(*arguments, **options | {"max_shard_size": 500})

    config = None
    if zero_stage is not None:
        import deepspeed

        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
        config = {
            "train_micro_batch_size_per_gpu": "auto",
            "zero_optimization": {"stage": zero_stage, "reduce_bucket_size": 1000},
        }
    arguments = transformers.TrainingArguments(
        ".",
        max_steps=STEPS[-1],
        use_cpu=config is None,
        report_to=[],
        disable_tqdm=True,
        optim="adamw_torch",
        deepspeed=config,
    )
    shape = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1)
    data = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 16
    transformers.Trainer(Sharded(shape), arguments, train_dataset=data, callbacks=[Saves()]).train()


def write_accelerate() -> None:
    """Accelerate numbers its saves by itself; here it is told to go on from each step."""
    on_two_ranks()
    import torch
    from accelerate import Accelerator
    from accelerate.utils import ProjectConfiguration

    project = ProjectConfiguration(".", automatic_checkpoint_naming=True)
    accelerator = Accelerator(cpu=True, project_config=project)
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    accelerator.prepare(model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1))
    for step in STEPS:
        project.iteration = step
        accelerator.save_state()
        accelerator.wait_for_everyone()


def write_lightning() -> None:
    import pytorch_lightning as lightning
    import torch

    class Model(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layer = linear()

        def training_step(self, x: Any) -> Any:
            return self.layer(x).square().mean()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), lr=0.1)

    class AtSteps(lightning.callbacks.ModelCheckpoint):  # type: ignore[misc]
        def on_train_batch_end(self, trainer: Any, *others: Any) -> None:
            if trainer.global_step in STEPS:
                super().on_train_batch_end(trainer, *others)

    saves = AtSteps(".", every_n_train_steps=1, save_top_k=-1)
    saves.dirpath = "."
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=STEPS[-1], logger=False, callbacks=[saves]
    )
    trainer.fit(Model(), torch.utils.data.DataLoader([torch.ones(2)] * 4))


def deepspeed_engine(model: Any, stage: int, zipped: bool = True) -> Any:
    import deepspeed
    import torch

    config = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}
    more = {} if zipped else {"checkpoint": {"checkpoint_serialization": False}}
    return deepspeed.initialize(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        config=config | more | {"zero_optimization": {"stage": stage, "reduce_bucket_size": 64}},
    )[0]


def write_deepspeed(kind: str = "stages") -> None:
    rank = on_two_ranks()
    import deepspeed
    import torch

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    x = torch.ones(1, 2)
    # Each stage lays its files out differently.
    for step, stage in zip(STEPS, (0, 2, 3)):
        if kind == "pipeline":
            model = deepspeed.pipe.PipelineModule(
                [linear(), linear()], 2, loss_fn=lambda y, _: y.sum(), partition_method="uniform"
            )
            engine = deepspeed_engine(model, 0)
            for _ in range(step):
                engine.train_batch(iter([(x, x)]))
        else:
            engine = deepspeed_engine(linear(), 2 if kind == "tags" else stage, kind != "legacy")
            for _ in range(step):
                engine.backward(engine(x).sum())
                engine.step()
        engine.save_checkpoint(".", tag=f"epoch_{step}" if kind == "tags" else None)
    if rank == 0:
        Path("zero_to_fp32.py").unlink(missing_ok=True)


def save_small(path: Path) -> None:
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(linear().state_dict(), path)


def write_megatron(distributed: bool = False) -> None:
    """Megatron needs a GPU. These are the names in its training/checkpointing.py."""
    import torch.distributed.checkpoint as dcp

    for step in STEPS:
        folder = Path(f"iter_{step:07}")
        if distributed:
            dcp.save(linear().state_dict(), checkpoint_id=folder)
            save_small(folder / "common.pt")
            backend = {"sharded_backend": "torch_dist", "sharded_backend_version": 1}
            (folder / "metadata.json").write_text(json.dumps(backend))
        else:
            for rank in ("mp_rank_00", "mp_rank_01"):
                save_small(folder / rank / "model_optim_rng.pt")
                save_small(folder / rank / "distrib_optim.pt")
        Path("latest_checkpointed_iteration.txt").write_text(str(step))


def write_verl() -> None:
    """verl needs a GPU. These are the names in its ray_trainer.py and FSDP checkpoint manager."""
    for step in STEPS:
        folder = Path(f"global_step_{step}")
        for part in ("model", "optim", "extra_state"):
            for rank in range(2):
                save_small(folder / f"actor/{part}_world_size_2_rank_{rank}.pt")
        save_small(folder / "data.pt")
        Path("latest_checkpointed_iteration.txt").write_text(str(step))


def write_orbax() -> None:
    import numpy
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(Path.cwd()) as manager:
        for step in STEPS:
            manager.save(step, args=ocp.args.StandardSave({"w": numpy.full(2, step, "float32")}))


WRITERS: dict[str, Callable[[], None]] = {
    "tzrec": write_tzrec,
    "torchtitan": write_torchtitan,
    "torchtitan-last-save": lambda: write_torchtitan(with_last_save=True),
    "huggingface": write_huggingface,
    "huggingface-eval": lambda: write_huggingface(with_eval=True),
    "huggingface-sharded": write_language_model,
    "huggingface-deepspeed": lambda: write_language_model(zero_stage=2),
    "accelerate": write_accelerate,
    "lightning": write_lightning,
    "deepspeed": write_deepspeed,
    "deepspeed-tags": lambda: write_deepspeed("tags"),
    "deepspeed-legacy": lambda: write_deepspeed("legacy"),
    "deepspeed-pipeline": lambda: write_deepspeed("pipeline"),
    "megatron": write_megatron,
    "megatron-dist": lambda: write_megatron(distributed=True),
    "verl": write_verl,
    "orbax": write_orbax,
}

if __name__ == "__main__":
    tool, directory = sys.argv[1:]
    # Some tools store the path that they are given, so they are given a relative one.
    os.makedirs(directory, exist_ok=True)
    os.chdir(directory)
    WRITERS[tool]()
