"""The DeepSpeed config of a case."""

import copy

from case import Case, Json
from deepspeed_user_config import UserConfig

# The decay is large enough to show if it is applied too often.
RATES = {"lr": 0.1, "weight_decay": 1.0, "torch_adam": True}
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
    "adam": {"optimizer": {"type": "AdamW", "params": RATES}},
    "muon": {
        "optimizer": {"type": "Muon", "params": RATES},
        # Stage 3 refuses Muon with it.
        "zero_optimization": {"reduce_scatter": False},
    },
    "clipping": {"gradient_clipping": 1.0},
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
OPTIMIZERS = [["adam"], ["muon"], ["clipping"], ["adam", "clipping"]]

# Far above the probe's size. The default allocates 2 GB for each engine.
LARGEST_BUCKET = 100_000


def merge(config: Json, patch: Json) -> None:
    for key, value in patch.items():
        if isinstance(value, dict):
            merge(config.setdefault(key, {}), value)
        else:
            config[key] = value


def straddled_buckets(case: Case) -> Json:
    """Also, only the smallest layer stays gathered at stage 3, and there are several sub-groups."""
    sizes = ["reduce_bucket_size", "stage3_prefetch_bucket_size", "sub_group_size"]
    zero = dict.fromkeys(sizes, case.bucket_elements)
    return {"zero_optimization": {**zero, "stage3_param_persistence_threshold": case.columns}}


def config_for(user: UserConfig, case: Case) -> Json:
    """All but the stage."""
    config = {**copy.deepcopy(user.base), "gradient_clipping": 0.0}
    patches = {**SETTINGS, **user.updates, "straddled-buckets": straddled_buckets(case)}
    for setting in case.settings:
        merge(config, patches.get(setting, {}))
    config.update(train_micro_batch_size_per_gpu=1, gradient_accumulation_steps=case.gas)
    config.update(zero_allow_untested_optimizer=True)
    if not case.managed:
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
