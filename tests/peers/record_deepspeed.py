"""Trains a small MLP in DeepSpeed, for a test of conform to do the same in the reference.

"$(.ci/python/path)" tests/peers/record_deepspeed.py fixtures/conform/deepspeed-mlp.json
"""

import gc
import json
import os
import sys
import tempfile
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import deepspeed  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

WORLD, GAS, ROWS, UPDATES = 2, 2, 3, 10
INPUTS, HIDDEN, OUTPUTS = 5, 7, 3

CONFIG = {
    "train_micro_batch_size_per_gpu": ROWS,
    "gradient_accumulation_steps": GAS,
    # Some updates are above it and some below.
    "gradient_clipping": 0.6,
    # With a small eps, Adam would hide how the gradient was scaled or clipped.
    "optimizer": {
        "type": "AdamW",
        "params": {"lr": 0.1, "eps": 0.05, "weight_decay": 0.1, "torch_adam": True},
    },
    "scheduler": {
        "type": "WarmupDecayLR",
        "params": {"warmup_max_lr": 0.1, "warmup_num_steps": 4, "total_num_steps": 12},
    },
}


def draw(*shape):
    """Multiples of 1/16, which bf16 and decimal text both hold exactly."""
    return torch.randint(-16, 17, shape) / 16


def problem():
    torch.manual_seed(0)
    weights = {
        "0.weight": draw(HIDDEN, INPUTS),
        "0.bias": draw(HIDDEN),
        "2.weight": draw(OUTPUTS, HIDDEN) / 2,
        "2.bias": draw(OUTPUTS),
    }
    rows = (UPDATES * GAS, WORLD, ROWS)
    return weights, draw(*rows, INPUTS), draw(*rows, OUTPUTS)


def master_weights(engine):
    if hasattr(engine.optimizer, "fp32_groups"):  # Stage 0 in bf16.
        return engine.optimizer.fp32_groups[0]
    if engine.zero_optimization_stage() == 0:
        return list(engine.module.parameters())
    return [deepspeed.utils.safe_get_full_fp32_param(p) for p in engine.module.parameters()]


def undo_first_step(engine):
    """At stage 0 in bf16, DeepSpeed makes Adam's state with a real step on zero gradients. That
    decays the master weights and shifts the bias correction, which no other stage does."""
    if hasattr(engine.optimizer, "fp32_groups"):
        engine.optimizer.optimizer.state.clear()
        for master, weight in zip(master_weights(engine), engine.module.parameters()):
            master.data.copy_(weight)


def short(values):
    return [float(f"{value:.8g}") for value in values]


def train(rank, stage, dtype):
    weights, inputs, targets = problem()
    layers = torch.nn.Linear(INPUTS, HIDDEN), torch.nn.Tanh(), torch.nn.Linear(HIDDEN, OUTPUTS)
    model = torch.nn.Sequential(*layers)
    model.load_state_dict(weights)
    zero = {"stage": stage, "reduce_bucket_size": 50, "stage3_param_persistence_threshold": 0}
    config = {**CONFIG, "zero_optimization": zero, "bf16": {"enabled": dtype == "bf16"}}
    engine = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=json.loads(json.dumps(config))
    )[0]
    undo_first_step(engine)
    rates, losses = [], []
    for batch in range(UPDATES * GAS):
        outputs = engine(inputs[batch, rank].to(model[0].weight.dtype))
        loss = torch.nn.functional.mse_loss(outputs.float(), targets[batch, rank])
        losses.append(loss.item())
        if engine.is_gradient_accumulation_boundary():
            rates.append(engine.optimizer.param_groups[0]["lr"])
        engine.backward(loss)
        engine.step()
    final = [short(tensor.flatten().tolist()) for tensor in master_weights(engine)]
    return {
        "config": config,
        "learning_rates": short(rates),
        "losses_of_rank_0": short(losses),
        "master_weights": dict(zip(weights, final)),
    }


def main(rank, folder, path):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), LOCAL_SIZE=str(WORLD))
    os.environ.update(WORLD_SIZE=str(WORLD))
    store = dist.FileStore(f"{folder}/store", WORLD)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=WORLD)
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    gc.freeze()
    runs = [train(rank, stage, dtype) for dtype in ("fp32", "bf16") for stage in range(4)]
    weights, inputs, targets = problem()
    head = {
        "recorded_by": __doc__.splitlines()[2].strip(),
        "versions": {"deepspeed": deepspeed.__version__, "torch": str(torch.__version__)},
        "sizes": {"world": WORLD, "inputs": INPUTS, "hidden": HIDDEN, "outputs": OUTPUTS},
        "weights": {name: tensor.flatten().tolist() for name, tensor in weights.items()},
        "inputs": inputs.flatten().tolist(),
        "targets": targets.flatten().tolist(),
    }
    lines = [f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items()]
    rest = ",\n".join(f"    {json.dumps(run)}" for run in runs)
    if rank == 0:
        Path(path).write_text(f'{{\n{"".join(lines)}  "runs": [\n{rest}\n  ]\n}}\n')


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        arguments = (folder, sys.argv[1])
        torch.multiprocessing.start_processes(main, arguments, WORLD, start_method="fork")
