"""Drives DistributedDataParallel. Stage 1 adds ZeroRedundancyOptimizer."""

from typing import Any

import torch
from driver import Case, Json, serve
from loop import LoopDriver
from torch.distributed.optim import ZeroRedundancyOptimizer

OPTIONS = ["gradient_as_bucket_view", "find_unused_parameters", "static_graph"]


def sgd(model: Any, stage: int) -> Any:
    if stage == 0:
        return torch.optim.SGD(model.parameters(), lr=1)
    return ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=1)


class DdpDriver(LoopDriver):
    reading = "applied(model.module.weight)"

    def facts(self) -> Json:
        singles = [[setting] for setting in ["bf16", "sync-every-backward", *OPTIONS]]
        pairs = [[option, "sync-every-backward"] for option in OPTIONS]
        return {"name": "DDP", "stages": [0, 1], "variants": [[], *singles, *pairs]}

    def preamble(self) -> list[str]:
        return [*super().preamble(), "from torch.distributed.optim import ZeroRedundancyOptimizer"]

    def set_up(self, case: Case) -> list[str]:
        dtype = ", torch.bfloat16" if "bf16" in case.settings else ""
        options = "".join(f", {option}=True" for option in OPTIONS if option in case.settings)
        return [
            f"layer = probe({case.batches}).to(device{dtype})",
            f"model = torch.nn.parallel.DistributedDataParallel(layer{options})",
            "optimizer = sgd(model, stage)",
        ]

    def backward(self, statement: str, synchronise: bool) -> list[str]:
        return [statement] if synchronise else ["with model.no_sync():", f"    {statement}"]


if __name__ == "__main__":
    serve(DdpDriver)
