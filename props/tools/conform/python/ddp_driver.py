"""Drives DistributedDataParallel. Stage 1 adds ZeroRedundancyOptimizer."""

from typing import Any

from case import Case, Json
from driver import serve
from loop import LoopDriver, optimizer_of
from torch.distributed.optim import ZeroRedundancyOptimizer

OPTIONS = ["gradient_as_bucket_view", "find_unused_parameters", "static_graph"]


def optimizer_at(stage: int, kind: Any, parameters: Any, **options: float) -> Any:
    if stage == 0:
        return kind(parameters, **options)
    return ZeroRedundancyOptimizer(parameters, kind, **options)


class DdpDriver(LoopDriver):
    weights = "[layer.weight for layer in layers_of(model)]"

    def facts(self) -> Json:
        singles = [[setting] for setting in ["bf16", "sync-every-backward", *OPTIONS]]
        pairs = [[option, "sync-every-backward"] for option in OPTIONS]
        return {"name": "DDP", "stages": [0, 1], "variants": [[], *singles, *pairs]}

    def preamble(self) -> list[str]:
        return [*super().preamble(), "from torch.distributed.optim import ZeroRedundancyOptimizer"]

    def set_up(self, case: Case) -> list[str]:
        dtype = ", torch.bfloat16" if "bf16" in case.settings else ""
        wanted = set(case.settings)
        if "unused-parameters" in wanted:
            wanted.add("find_unused_parameters")
        options = "".join(f", {option}=True" for option in OPTIONS if option in wanted)
        if "straddled-buckets" in wanted:
            options += f", bucket_cap_mb={case.bucket_elements} * 4 / 2**20"
        return [
            f"module = {case.model}.to(device{dtype})",
            f"model = torch.nn.parallel.DistributedDataParallel(module{options})",
            f"optimizer = optimizer_at(stage, {', '.join(optimizer_of(case))})",
        ]

    def backward(self, statement: str, synchronise: bool) -> list[str]:
        return [statement] if synchronise else ["with model.no_sync():", f"    {statement}"]


if __name__ == "__main__":
    serve(DdpDriver)
