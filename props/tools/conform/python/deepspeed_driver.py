"""Drives an installed DeepSpeed through its public calls."""

import contextlib
import logging
import os
import pprint
from collections.abc import Iterator
from typing import Any

# DeepSpeed compiles its Muon, which would take a minute for each new shape.
os.environ["TORCHDYNAMO_DISABLE"] = "1"

import deepspeed
import torch
import torch.distributed as dist
from case import MODELS, Case, Json, crossed
from deepspeed_config import OPTIMIZERS, VARIANTS, config_for
from deepspeed_user_config import UserConfig, adapt
from derail_rank import patches
from derail_rank.adapters.deepspeed import NO_SHARED_MEMORY
from driver import Driver, serve

# docs/conform.md explains the two entries that are judgements.
DOCUMENTED = [
    "accumulation",
    "manual-boundary",
    "unmanaged",
    "no_sync",
    "zero_grad-between-windows",
    "restart-between-windows",
    "restart-in-window",
    "overflow+fp16",
]
RULED_OUT = ["late-boundary"]

CALLS = {
    "step": "engine.step()",
    "zero_grad": "engine.zero_grad()",
    "zero_grad:force": "engine.zero_grad(force=True)",
    "zero_grad:force:keep": "engine.zero_grad(force=True, set_to_none=False)",
    "zero_grad:keep": "engine.zero_grad(set_to_none=False)",
    "boundary:on": "engine.set_gradient_accumulation_boundary(True)",
    "boundary:off": "engine.set_gradient_accumulation_boundary(False)",
}


def start(config: dict[str, Any], stage: int, model: Any) -> Any:
    config = {**config, "zero_optimization": {**config["zero_optimization"], "stage": stage}}
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if "optimizer" in config:
        return deepspeed.initialize(model=model, model_parameters=trained, config=config)[0]
    sgd = torch.optim.SGD(trained, lr=1)
    return deepspeed.initialize(model=model, optimizer=sgd, config=config)[0]


def whole(weight: Any) -> Any:
    if not hasattr(weight, "ds_tensor"):
        return weight
    # Not GatheredParameters: that frees the weight again, which some versions refuse in mid-window.
    if weight.requires_grad:
        return deepspeed.utils.safe_get_full_fp32_param(weight)
    shards: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shards, weight.ds_tensor.cpu())
    return torch.cat(shards)[: weight.ds_numel].view(weight.ds_shape)


class DeepSpeedDriver(Driver):
    weights = "[whole(layer.weight) for layer in layers_of(engine)]"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.user = UserConfig()
        deepspeed.utils.logger.setLevel(logging.ERROR)
        if device == "cpu":
            patches.apply([NO_SHARED_MEMORY])

    def preamble(self) -> list[str]:
        lines = ["", 'os.environ["TORCHDYNAMO_DISABLE"] = "1"']
        if self.device != "cpu":
            return [*lines, "import deepspeed"]
        return [
            *lines,
            'os.environ["DS_ACCELERATOR"] = "cpu"',
            "import deepspeed",
            "",
            'deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Spares a compile.',
        ]

    def describe(self, config: Any) -> Json:
        reply: Json = {
            "name": "DeepSpeed",
            "versions": {"deepspeed": deepspeed.__version__, "torch": str(torch.__version__)},
            "stages": [0, 1, 2, 3],
            "variants": VARIANTS,
            "documented": DOCUMENTED,
            "ruled_out": RULED_OUT,
            # Older versions pass over the key without a word.
            "unmanaged": hasattr(deepspeed.DeepSpeedEngine, "managed_gradient_accumulation"),
        }
        has_muon = hasattr(deepspeed.runtime.config, "MUON_OPTIMIZER")
        optimizers = [settings for settings in OPTIMIZERS if has_muon or "muon" not in settings]
        if config is not None:
            try:
                self.user = adapt(config, dist.get_world_size(), self.device)
                fp16 = config_for(self.user, Case(1, True, [], [], None)).get("fp16", {})
                if fp16.get("enabled"):
                    reply["documented"] = [*DOCUMENTED, "overflow"]
            except (AttributeError, TypeError) as error:
                return {"error": f"a value has the wrong type for a DeepSpeed config ({error})"}
            reply.update(config=self.user.facts, variants=[[]])
            optimizers = self.user.optimizers()
        reply["models"] = crossed([[model] for model in MODELS], reply["variants"])
        reply["optimizers"] = crossed(optimizers, reply["variants"])
        return reply

    def set_up(self, case: Case) -> list[str]:
        config = config_for(self.user, case)
        text = pprint.pformat(config, width=86, sort_dicts=False).replace("\n", "\n" + " " * 9)
        return [f"config = {text}", f"engine = start(config, stage, {case.model})"]

    def translate(self, case: Case) -> Iterator[list[str]]:
        indent = ""
        flag: list[str] = []
        for index, op in enumerate(case.ops):
            if op == "no_sync:begin":
                empty = case.ops[index + 1 : index + 2] in ([], ["no_sync:end"])
                yield ["with engine.no_sync():" + (" pass" if empty else "")]
                indent = "    "
            elif op == "no_sync:end":
                indent = ""
                yield []
            elif op == "restart":
                yield [
                    "engine.save_checkpoint(folder)",
                    "dist.barrier()",
                    f"engine = start(config, stage, {case.model})",
                    "engine.load_checkpoint(folder)",
                    # A training script sets its flag again, so losing that is no fault.
                    *flag,
                ]
            elif op.startswith("backward"):
                scale = f" * {case.gas}" if case.gas > 1 else ""
                yield [f"{indent}engine.backward({case.loss('engine', index)}{scale})"]
            elif op.startswith("optimizer."):
                call = CALLS[op.removeprefix("optimizer.")]
                yield [indent + call.replace("engine.", "engine.optimizer.")]
            else:
                flag = [CALLS[op]] if op.startswith("boundary") else flag
                yield [indent + CALLS[op]]

    def release(self, variables: Json) -> None:
        # An engine that has raised may raise again, and its first error is the one to report.
        with contextlib.suppress(Exception):
            variables["engine"].destroy()


if __name__ == "__main__":
    serve(DeepSpeedDriver)
