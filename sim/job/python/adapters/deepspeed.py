"""DeepSpeed: its reductions, and where ZeRO keeps each parameter's elements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable

import torch

from ..device import deepspeed_kernels
from ..observe.callers import calling_object, frames_in, is_a
from ..observe.parts import Fragment, Part, flattened
from ..patches import Patch, around, attribute
from ..settings import Batching
from .adapter import Adapter


def without_shared_memory(operators: dict[str, bool]) -> dict[str, bool]:
    return {**operators, "deepspeed_shm_comm": False}


# It would compile for minutes, and then reduce through shared memory, unseen.
NO_SHARED_MEMORY = Patch("deepspeed.ops:__compatible_ops__", without_shared_memory)


def shard_of(parameter: Any) -> Part | None:
    if not hasattr(parameter, "ds_tensor"):
        return None
    start = torch.distributed.get_rank(parameter.ds_process_group) * parameter.ds_tensor.ds_numel
    return Part(flattened(parameter.ds_tensor), start, parameter.ds_numel)


def end_to_end(parameters: list[Any]) -> Iterator[Fragment]:
    offset = 0
    for parameter in parameters:
        shard = shard_of(parameter)
        start, size = (shard.start, shard.size) if shard else (0, parameter.numel())
        length = parameter.ds_tensor.ds_numel if shard else size
        yield Fragment(parameter, start, size, slice(offset, offset + length))
        offset += length


def partition_fragments(parameters: list[Any]) -> Iterator[Fragment]:
    for parameter in parameters:
        if mapping := getattr(parameter, "_hp_mapping", None):
            own, flat = mapping.lp_fragment_address, mapping.hp_fragment_address
            within = slice(flat.start, flat.start + flat.numel)
            yield Fragment(parameter, own.start, parameter.numel(), within)


RUNTIME = "deepspeed.runtime"
STAGES_1_AND_2 = "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer"
STAGE_3 = "deepspeed.runtime.zero.stage3:DeepSpeedZeroOptimizer_Stage3"
BF16 = "deepspeed.runtime.bf16_optimizer:BF16_Optimizer"
FUSED = "deepspeed.runtime.fp16.fused_optimizer:FP16_Optimizer"
UNFUSED = "deepspeed.runtime.fp16.unfused_optimizer:FP16_UnfusedOptimizer"
# Each wrapper of an optimizer has a list of groups of the model's parameters, and a list with each
# group's master copy: one flat tensor, or a tensor for each parameter.
WRAPPERS = {
    STAGES_1_AND_2: ("bit16_groups", "single_partition_of_fp32_groups", partition_fragments),
    STAGE_3: ("fp16_groups", "fp32_partitioned_groups_flat", end_to_end),
    BF16: ("bf16_groups", "fp32_groups_flat_partition", partition_fragments),
    FUSED: ("fp16_groups", "fp32_groups_flat", end_to_end),
    UNFUSED: ("fp16_groups", "fp32_groups", end_to_end),
}


def copies_in(wrapper: dict[str, Any]) -> Iterator[tuple[int, list[Fragment]]]:
    for groups, masters, fragments in WRAPPERS.values():
        for parameters, master in zip(wrapper.get(groups, []), wrapper.get(masters, [])):
            if isinstance(master, list):
                yield from ((id(m), list(fragments([p]))) for m, p in zip(master, parameters))
            else:
                yield id(master), list(fragments(parameters))


def master_copies() -> dict[int, list[Fragment]]:
    """Those of the wrapper that is making this step."""
    for frame in frames_in(RUNTIME):
        if copies := dict(copies_in(getattr(frame.f_locals.get("self"), "__dict__", {}))):
            return copies
    return {}


def strategy_of(part: Any) -> str:
    """A job may call its model past the engine, but the engine makes the step."""
    engine = (
        None if isinstance(part, torch.nn.Module) else calling_object(RUNTIME, "DeepSpeedEngine")
    )
    if engine is None:
        return ""
    words = f"DeepSpeed ZeRO-{int(engine.zero_optimization_stage())}"
    offloads = {
        "optimizer": engine.zero_offload_optimizer(),
        "parameter": engine.zero_offload_param(),
    }
    if kinds := [kind for kind, each in offloads.items() if each and each.device != "none"]:
        words += f" with {' and '.join(kinds)} offload"
    return f"{words}, pipeline parallelism" if is_a(engine, RUNTIME, "PipelineEngine") else words


def batching() -> Batching | None:
    engine = calling_object(RUNTIME, "DeepSpeedEngine")
    return None if engine is None else Batching(engine.gradient_accumulation_steps())


def without_clipping(configure: Callable[[Any], None], config: Any) -> None:
    configure(config)
    config.gradient_clipping = 0.0


def without_accumulation(configure: Callable[[Any], None], config: Any) -> None:
    """The loader's batches are made larger, and DeepSpeed only counts them."""
    configure(config)
    config.train_batch_size //= config.gradient_accumulation_steps
    config.gradient_accumulation_steps = 1


BATCH_SIZES = "deepspeed.runtime.config:DeepSpeedConfig._configure_train_batch_size"
PRIVATE_NAMES = [
    "deepspeed.comm.torch:build_shm_op.__compatible_ops__",
    "deepspeed.runtime.zero.partition_parameters:Init.ds_numel",
    "deepspeed.runtime.zero.partition_parameters:Init.ds_process_group",
    "deepspeed.runtime.zero.partition_parameters:Init.ds_tensor",
    "deepspeed.utils.mixed_precision_linkage:link_hp_params._hp_mapping",
    "deepspeed.utils.tensor_fragment:tensor_fragment.hp_fragment_address",
    "deepspeed.utils.tensor_fragment:tensor_fragment.lp_fragment_address",
    *(f"{wrapper}.{name}" for wrapper, (*names, _) in WRAPPERS.items() for name in names),
]
ADAPTER = Adapter(
    patches=[NO_SHARED_MEMORY, *map(attribute, PRIVATE_NAMES)],
    patches_on_cpu=deepspeed_kernels.PATCHES,
    imported_late=["deepspeed"],
    steps_that_may_skip=["deepspeed.runtime.engine:DeepSpeedEngine._take_model_step"],
    strategy_of=strategy_of,
    batching=batching,
    patches_without_clipping=[Patch(BATCH_SIZES, around(without_clipping), is_optional=True)],
    patches_without_accumulation=[
        Patch(BATCH_SIZES, around(without_accumulation), is_optional=True)
    ],
    shard_of=shard_of,
    master_copies=master_copies,
)
