"""Notes what a job restores as it starts, so that no advice tells it to do that."""

from __future__ import annotations

from typing import Any, Callable

from ..patches import Patch, around

restored: set[str] = set()


def noting(what: str) -> Callable[..., Any]:
    def restore(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        restored.add(what)
        return call(*args, **kwargs)

    return restore


def load_optimizer(load: Callable[..., Any], optimizer: Any, state_dict: Any) -> Any:
    # Accelerate loads an optimizer's own empty state, to move it.
    if state_dict.get("state"):
        restored.add("optimizer")
    return load(optimizer, state_dict)


SCHEDULERS = ["LRScheduler", "LambdaLR", "MultiplicativeLR", "SequentialLR", "ChainedScheduler"]
# A generator has its name in tensors.generator_digests.
CALLS = {
    "torch": ["torch:set_rng_state", "torch.random:set_rng_state"],
    "torch.cuda": [
        f"{module}:{name}"
        for module in ("torch.cuda", "torch.cuda.random")
        for name in ("set_rng_state", "set_rng_state_all")
    ],
    "random": ["random:setstate"],
    "numpy.random": ["numpy.random:set_state"],
    "scheduler": [f"torch.optim.lr_scheduler:{name}.load_state_dict" for name in SCHEDULERS],
    "scaler": ["torch.amp:GradScaler.load_state_dict"],
}
PATCHES = [
    Patch("torch.optim:Optimizer.load_state_dict", around(load_optimizer)),
    *(Patch(each, around(noting(what))) for what, targets in CALLS.items() for each in targets),
]
