"""Drives an installed DeepSpeed through its public calls."""

import contextlib
import logging
import pprint
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed_config import VARIANTS, adapt, config_for
from driver import Case, Driver, Json, serve
from probe import applied, probe

# DeepSpeed's own words for each are in docs/conform.md.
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


def start(config: dict[str, Any], stage: int, batches: int) -> Any:
    model = probe(batches)
    config = {**config, "zero_optimization": {**config["zero_optimization"], "stage": stage}}
    sgd = torch.optim.SGD(model.parameters(), lr=1)
    return deepspeed.initialize(model=model, optimizer=sgd, config=config)[0]


def counts_of(engine: Any) -> list[list[float]]:
    weight = engine.module.weight
    # Not GatheredParameters: that frees the weight again, which some versions refuse in mid-window.
    sharded = engine.zero_optimization_stage() == 3
    return applied(deepspeed.utils.safe_get_full_fp32_param(weight) if sharded else weight)


class DeepSpeedDriver(Driver):
    reading = "counts_of(engine)"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.base: Json = {}
        deepspeed.utils.logger.setLevel(logging.ERROR)
        if device == "cpu":
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

    def preamble(self) -> list[str]:
        if self.device != "cpu":
            return ["import deepspeed"]
        return [
            "",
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
        if config is not None:
            try:
                self.base, reply["config"] = adapt(config, dist.get_world_size())
                fp16 = config_for(self.base, [], 1, True).get("fp16", {}).get("enabled")
            except (AttributeError, TypeError) as error:
                return {"error": f"a value has the wrong type for a DeepSpeed config ({error})"}
            reply["variants"] = [[]]
            if fp16:
                reply["documented"] = [*DOCUMENTED, "overflow"]
        return reply

    def set_up(self, case: Case) -> list[str]:
        config = config_for(self.base, case.settings, case.gas, case.managed)
        text = pprint.pformat(config, width=86, sort_dicts=False).replace("\n", "\n" + " " * 9)
        return [f"config = {text}", f"engine = start(config, stage, {case.batches})"]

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
                    f"engine = start(config, stage, {case.batches})",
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
