"""The usual PyTorch training loop, for frameworks that leave accumulation to their user."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from driver import Case, Driver, Json

DOCUMENTED = [
    "accumulation",
    "manual-boundary",
    "unmanaged",
    "no_sync",
    "uneven-window",
    "several-backwards",
    "extra-backward",
    "idle-step",
    "empty-update",
    "optimizer.step",
    "set_to_none-false",
    "zero_grad-between-windows",
    "zero_grad-before-step",
    "optimizer.zero_grad-between-windows",
    "optimizer.zero_grad-before-step",
    "restart-between-windows",
]
# An update needs a last backward that synchronises, and only a GradScaler skips an overflow.
RULED_OUT = ["late-boundary", "overflow"]


def load(model: Any, folder: str) -> None:
    state = model.state_dict()
    dcp.load(state, checkpoint_id=folder)
    model.load_state_dict(state)


class LoopDriver(Driver):
    """Steps and clears at a boundary, and synchronises gradients only in the backward before it."""

    @abstractmethod
    def facts(self) -> Json:
        """The name, stages and variants."""

    @abstractmethod
    def backward(self, statement: str, synchronise: bool) -> list[str]: ...

    def describe(self, config: Any) -> Json:
        if config is not None:
            return {"error": "this is a DeepSpeed config, so it applies to deepspeed only"}
        common = {"documented": DOCUMENTED, "ruled_out": RULED_OUT, "unmanaged": True}
        return {**self.facts(), "versions": {"torch": str(torch.__version__)}, **common}

    def preamble(self) -> list[str]:
        return ["import torch.distributed.checkpoint as dcp"]

    def names(self) -> Json:
        return {"dcp": dcp, "load": load, **super().names()}

    def translate(self, case: Case) -> Iterator[list[str]]:
        steps, manual, no_sync = 0, None, False
        for index, op in enumerate(case.ops):
            boundary = (steps + 1) % case.gas == 0 if manual is None else manual
            boundary = boundary or not case.managed
            statements = []
            if op.startswith("backward"):
                wanted = boundary or "sync-every-backward" in case.settings
                statement = f"{case.loss('model', index)}.backward()"
                statements = self.backward(statement, wanted and not no_sync)
            elif op.endswith("step"):
                steps += 1
                statements = ["optimizer.step()", "optimizer.zero_grad()"] if boundary else []
            elif "zero_grad" in op:
                # PyTorch's zero_grad always clears, so it needs no `force`.
                owner = "optimizer" if op.startswith("optimizer.") else "model"
                keep = "set_to_none=False" if op.endswith(":keep") else ""
                statements = [f"{owner}.zero_grad({keep})"]
            elif op == "restart":
                save = "dcp.save(model.state_dict(), checkpoint_id=folder)"
                statements = [save, *self.set_up(case), "load(model, folder)"]
            elif op.startswith("boundary"):
                manual = op == "boundary:on"
            else:
                no_sync = op == "no_sync:begin"
            yield statements
