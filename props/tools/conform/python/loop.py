"""The usual PyTorch training loop, for frameworks that leave accumulation to their user."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from case import MODELS, Case, Json, crossed
from driver import Driver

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
# The class and the options of each. The decay is large enough to show if it is applied too often.
OPTIMIZERS = {
    "adam": ("torch.optim.AdamW", "lr=0.1, weight_decay=1.0"),
    "muon": ("torch.optim.Muon", "lr=0.1, weight_decay=1.0"),
}


def optimizer_of(case: Case) -> tuple[str, str, str]:
    """Expressions for its class, its parameters and its options."""
    chosen = [OPTIMIZERS[setting] for setting in case.settings if setting in OPTIMIZERS]
    kind, options = chosen[0] if chosen else ("torch.optim.SGD", "lr=1")
    matrices = "[weight for weight in model.parameters() if weight.ndim == 2]"
    return kind, matrices if "muon" in case.settings else "model.parameters()", options


def is_last_before_step(ops: list[str], index: int) -> bool:
    later = [op for op in ops[index + 1 :] if op.startswith("backward") or op.endswith("step")]
    return bool(later) and later[0].endswith("step")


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
        reply = {**self.facts(), "versions": {"torch": str(torch.__version__)}, **common}
        variants = reply.get("variants", [])
        optimizers = [["adam"], ["clipping"], ["adam", "clipping"]]
        optimizers += [["muon"]] if hasattr(torch.optim, "Muon") else []
        models = crossed([[model] for model in MODELS], variants)
        # DDP's static_graph is a promise that every pass uses the same parameters.
        reply["models"] = [m for m in models if not {"unused-parameters", "static_graph"} <= set(m)]
        reply["optimizers"] = crossed(optimizers, variants)
        return reply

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
                # An unmanaged step reduces what no_sync has held back. PyTorch's step cannot, so
                # the backward before it has to.
                forced = not case.managed and is_last_before_step(case.ops, index)
                statements = self.backward(statement, forced or (wanted and not no_sync))
            elif op.endswith("step"):
                steps += 1
                statements = ["optimizer.step()", "optimizer.zero_grad()"] if boundary else []
                if boundary and "clipping" in case.settings:
                    statements.insert(0, "torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)")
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
