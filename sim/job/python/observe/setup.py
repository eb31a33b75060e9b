"""What really runs: the framework, the strategy and the precision, for the report's first line."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .. import stand_ins
from ..adapters import ADAPTERS
from ..settings import Batching
from ..tensors import observing, tensors_in
from .callers import callers, lies_in
from .restores import restored

# A job may train two models in turns.
UPDATES_LOOKED_AT = 2
# The narrowest first. Some layers always compute in a wider one, so the narrowest names the job.
PRECISIONS = {
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.float32: "fp32",
    torch.float64: "fp64",
}
FRAMEWORKS = {module: name for each in ADAPTERS for module, name in each.frameworks.items()}


def version_of(module: str) -> str:
    version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", "")
    return str(version).partition("+")[0]


class Setup:
    def __init__(self) -> None:
        self.updates = 0
        self.framework, self.module = "PyTorch", "torch"
        self.strategies: set[str] = set()
        self.dtypes: set[Any] = set()
        # Of the parameters, whole and as this rank holds them.
        self.shapes: set[tuple[int, ...]] = set()
        self.batching: Batching | None = None
        self.restored: list[str] | None = None
        self.told: dict[str, Any] | None = None

    @property
    def is_looking(self) -> bool:
        return self.updates < UPDATES_LOOKED_AT

    def look_at(self, part: Any) -> None:
        self.strategies.update(filter(None, (adapter.strategy_of(part) for adapter in ADAPTERS)))

    @observing()
    def look_at_forward(self, module: Any, result: Any) -> None:
        self.look_at(module)
        # FSDP keeps its views of a flat parameter as plain attributes.
        self.add_shapes([*module._parameters.values(), vars(module).get("weight")])
        if module._parameters:
            self.dtypes.update(each.dtype for each in tensors_in(result) if each.requires_grad)
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            self.dtypes.add(torch.get_autocast_dtype(device))

    @observing()
    def look_at_step(self, optimizer: Any) -> None:
        self.look_at(optimizer)
        self.look_at_callers()
        self.add_shapes([each for group in optimizer.param_groups for each in group["params"]])

    def add_shapes(self, parameters: list[Any]) -> None:
        for each in tensors_in(parameters):
            if not torch.nn.parameter.is_lazy(each):
                self.shapes.add(tuple(getattr(each, "ds_shape", each.shape)))
                self.shapes.add(tuple(getattr(each, "_local_tensor", each).shape))

    def look_at_backward(self) -> None:
        self.look_at_callers()
        # Later, activation checkpointing restores generators too.
        if self.restored is None:
            self.restored = sorted(restored)
        outermost = (each for each in ADAPTERS if self.framework in each.frameworks.values())
        found = (adapter.batching() for adapter in (*outermost, *ADAPTERS))
        self.batching = self.batching or next(filter(None, found), None)

    def look_at_callers(self) -> None:
        """The outermost framework counts, since one is often built on another."""
        for module, _ in callers():
            for package, name in FRAMEWORKS.items():
                if lies_in(module, package):
                    self.framework, self.module = name, package

    def news(self, parameters: list[torch.Tensor]) -> dict[str, Any] | None:
        """None if it is what was last told."""
        dtypes = self.dtypes or {each.dtype for each in parameters}
        now = {
            "framework": self.framework,
            "version": version_of(self.module),
            "torch": version_of("torch"),
            "strategies": sorted(self.strategies),
            "precision": next((name for each, name in PRECISIONS.items() if each in dtypes), ""),
            "stand_ins": stand_ins.used(),
            "shapes": sorted(self.shapes),
            "batching": self.batching,
            "restored": self.restored or [],
        }
        is_new, self.told = now != self.told, now
        return now if is_new else None
