"""The DeepSpeed config of a case."""

import copy
from typing import Any

Json = dict[str, Any]

SETTINGS: dict[str, Json] = {
    "offload": {"zero_optimization": {"offload_optimizer": {"device": "cpu"}}},
    "bf16": {"bf16": {"enabled": True}},
    "fp32-accumulation": {"data_types": {"grad_accum_dtype": "fp32"}},
    "fp16": {"fp16": {"enabled": True}},
    "growing-scale": {"fp16": {"loss_scale_window": 2}},
    "small-buckets": {
        "zero_optimization": {"reduce_bucket_size": 2, "stage3_param_persistence_threshold": 0}
    },
    "no-contiguous_gradients": {"zero_optimization": {"contiguous_gradients": False}},
    "no-reduce_scatter": {"zero_optimization": {"reduce_scatter": False}},
    "overlap_comm": {"zero_optimization": {"overlap_comm": True}},
}

# The most used come first, and get the most runs.
VARIANTS = [
    [],
    ["offload"],
    ["bf16"],
    ["fp16"],
    ["bf16", "fp32-accumulation"],
    ["bf16", "offload"],
    ["small-buckets"],
    ["fp16", "growing-scale"],
    ["overlap_comm"],
    ["no-contiguous_gradients"],
    ["no-reduce_scatter"],
    ["fp16", "offload"],
    ["bf16", "fp32-accumulation", "offload"],
    ["offload", "small-buckets"],
]

# The probe needs plain SGD and a batch size of its own.
REPLACED = ["optimizer", "scheduler", "gradient_clipping"]
BATCH_SIZES = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
# These write files or reach a service, and change no gradient.
MONITORS = ["tensorboard", "wandb", "comet", "csv_monitor", "flops_profiler", "autotuning"]
# Far above the probe's size. The default allocates 2 GB for each engine.
LARGEST_BUCKET = 100_000


def merge(config: Json, patch: Json) -> None:
    for key, value in patch.items():
        if isinstance(value, dict):
            merge(config.setdefault(key, {}), value)
        else:
            config[key] = value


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


def adapt(config: Json, world: int) -> tuple[Json, Json]:
    """A user's config made fit for the probe, and what "hello" says about it."""
    automatic: list[str] = []
    config = without_auto(config, automatic)
    zero = config.get("zero_optimization", {})
    facts = {
        "stage": zero.get("stage", 0),
        "managed": config.pop("managed_gradient_accumulation", True),
        "notes": [],
    }
    if (gas := accumulation_steps(config, automatic, world)) is not None:
        facts["gas"] = gas
    automatic = [key for key in automatic if key not in BATCH_SIZES]
    if automatic:
        facts["notes"].append(
            f'DeepSpeed\'s defaults stand in for "auto" in {", ".join(automatic)}'
        )
    if left_out := [key for key in REPLACED + MONITORS if config.pop(key, None) is not None]:
        facts["notes"].append(f"the probe uses plain SGD, and leaves out {', '.join(left_out)}")
    for key in BATCH_SIZES:
        config.pop(key, None)
    for key in ("offload_optimizer", "offload_param"):
        if zero.get(key, {}).get("device") == "nvme":
            zero[key] = {"device": "cpu"}
            facts["notes"].append(f"{key} goes to the CPU, so that nothing is written to nvme_path")
    return config, facts


def config_for(base: Json, settings: list[str], gas: int, managed: bool) -> Json:
    """All but the stage."""
    config = copy.deepcopy(base)
    for setting in settings:
        merge(config, SETTINGS[setting])
    config.update(train_micro_batch_size_per_gpu=1, gradient_accumulation_steps=gas)
    config.update(gradient_clipping=0.0, zero_allow_untested_optimizer=True)
    if not managed:
        config["managed_gradient_accumulation"] = False
    zero = config.setdefault("zero_optimization", {})
    zero.pop("stage", None)
    zero["reduce_bucket_size"] = min(zero.get("reduce_bucket_size", 5e8), LARGEST_BUCKET)
    if "offload_optimizer" in zero or zero.get("cpu_offload"):
        config["zero_force_ds_cpu_optimizer"] = False
    if config.get("fp16", {}).get("enabled"):
        # At the default scale the probe's own gradient would overflow.
        fp16 = config["fp16"]
        fp16["initial_scale_power"] = min(fp16.get("initial_scale_power", 16), 4)
        fp16["loss_scale"] = min(fp16.get("loss_scale", 0), 16)
    return config
