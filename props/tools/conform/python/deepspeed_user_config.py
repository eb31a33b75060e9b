"""A user's DeepSpeed config, changed only as far as a tiny model on this machine needs."""

from dataclasses import dataclass, field
from typing import Any

from case import Json

# Counting needs plain SGD, so these are for the comparison with one batch only.
UPDATE_KEYS = {"own-optimizer": ["optimizer", "scheduler"], "own-clipping": ["gradient_clipping"]}
BATCH_SIZES = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
# These write files or reach a service, and change no gradient.
MONITORS = ["tensorboard", "wandb", "comet", "csv_monitor", "flops_profiler", "autotuning"]
# These count ranks, of which the user has more.
GROUP_SIZES = ["zero_hpz_partition_size", "mics_shard_size"]


@dataclass
class UserConfig:
    # What every case has.
    base: Json = field(default_factory=dict)
    # What each setting of UPDATE_KEYS adds, if the config has any of its keys.
    updates: dict[str, Json] = field(default_factory=dict)
    # What "hello" says about it.
    facts: Json = field(default_factory=dict)

    def optimizers(self) -> list[list[str]]:
        """What the config leaves open the trainer brings: most often AdamW, clipped at 1."""
        optimizer = "own-optimizer" if "own-optimizer" in self.updates else "adam"
        if "own-clipping" not in self.updates:
            return [[optimizer], ["clipping"], [optimizer, "clipping"]]
        if not self.updates["own-clipping"]["gradient_clipping"]:
            return [[optimizer]]
        return [[optimizer], ["own-clipping"], [optimizer, "own-clipping"]]


def without_auto(config: Json, dropped: list[str], path: str = "") -> Json:
    kept = {}
    for key, value in config.items():
        if value == "auto":
            dropped.append(path + key)
        elif isinstance(value, dict):
            kept[key] = without_auto(value, dropped, f"{path}{key}.")
        elif value is not None:
            kept[key] = value
    return kept


def accumulation_steps(config: Json, automatic: list[str], world: int) -> Any:
    """None where "auto" leaves it to the trainer."""
    total, micro, gas = (config.get(key) for key in BATCH_SIZES)
    if gas is not None:
        return gas
    if total and micro:
        return max(1, total // (micro * world))
    return None if {"gradient_accumulation_steps", "train_batch_size"} & set(automatic) else 1


def take_updates(config: Json, device: str, notes: list[str]) -> dict[str, Json]:
    if "optimizer" not in config and config.pop("scheduler", None):
        notes.append("the scheduler is left out, since the config has no optimizer")
    optimizer, scheduler = config.get("optimizer", {}), config.get("scheduler", {})
    if device == "cpu" and optimizer.get("type", "").lower() in ("adam", "adamw", "muon"):
        parameters = optimizer.setdefault("params", {})
        if not parameters.get("torch_adam"):
            parameters["torch_adam"] = True
            notes.append("torch_adam is on, so that no kernel has to be compiled")
    if scheduler.get("type") in ("WarmupDecayLR", "WarmupCosineLR"):
        # It has no default to stand in for "auto".
        scheduler.setdefault("params", {}).setdefault("total_num_steps", 10_000)
    updates = {
        setting: {key: config.pop(key) for key in keys if key in config}
        for setting, keys in UPDATE_KEYS.items()
    }
    return {setting: keys for setting, keys in updates.items() if keys}


def fit_to_machine(zero: Json, world: int, notes: list[str]) -> None:
    for key in ("offload_optimizer", "offload_param"):
        if zero.get(key, {}).get("device") == "nvme":
            zero[key] = {"device": "cpu"}
            notes.append(f"{key} goes to the CPU, so that nothing is written to nvme_path")
    for key in GROUP_SIZES:
        if zero.get(key, 0) > world:
            zero[key] = world
            notes.append(f"{key} is {world}, the number of ranks")


def adapt(config: Json, world: int, device: str) -> UserConfig:
    automatic: list[str] = []
    notes: list[str] = []
    config = without_auto(config, automatic)
    zero = config.get("zero_optimization", {})
    managed = config.pop("managed_gradient_accumulation", True)
    facts = {"stage": zero.get("stage", 0), "managed": managed, "notes": notes}
    if (gas := accumulation_steps(config, automatic, world)) is not None:
        facts["gas"] = gas
    if automatic := [key for key in automatic if key not in BATCH_SIZES]:
        notes.append(f'DeepSpeed\'s defaults stand in for "auto" in {", ".join(automatic)}')
    if left_out := [key for key in MONITORS if config.pop(key, None) is not None]:
        notes.append(f"the probe leaves out {', '.join(left_out)}")
    for key in BATCH_SIZES:
        config.pop(key, None)
    fit_to_machine(zero, world, notes)
    updates = take_updates(config, device, notes)
    return UserConfig(config, updates, facts)
