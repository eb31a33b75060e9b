"""Tells derail what goes into each optimizer step, as digests that two runs can be compared by."""

from __future__ import annotations

import cmath
import functools
import itertools
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable

import torch
from torch.optim import optimizer as optimizers

from .. import hub
from ..adapters import ADAPTERS
from ..patches import Patch, around
from ..tensors import digest, generator_digests, local, observing, tensors_in
from .fused import State, digest_of_weights, fused, parameters_of
from .gradients import STEPS_THAT_MAY_SKIP, Accountant
from .indexes import indexes_of, row_digests
from .loaders import Pass, loaders
from .setup import Setup

SAMPLED_WEIGHTS = 128

# By id: when a module got the parameter. That order is the same in each job, unlike a set's.
_registered: dict[int, int] = {}
_registrations = itertools.count()


@dataclass
class Forward:
    """A call of a module that no other module made."""

    order: int
    model: int
    data: str
    samples: list[str]
    generators: dict[str, str]
    buffers: str
    fused: list[State]
    passes: list[Pass]
    indexes: list[str] = field(default_factory=list)
    outputs: str = ""
    # Which backward of the window reached it first, from 1.
    backward: int = 0


def samples_of(inputs: list[torch.Tensor]) -> list[str]:
    return next((row_digests(tensor) for tensor in inputs if tensor.dim() > 0), [])


def saved_buffers(module: torch.nn.Module) -> list[torch.Tensor]:
    return [
        buffer
        for part in module.modules()
        for name, buffer in part._buffers.items()
        if buffer is not None
        and name not in part._non_persistent_buffers_set
        and not torch.nn.parameter.is_lazy(buffer)
    ]


def some_weights(parameters: list[torch.Tensor]) -> list[float]:
    if all(id(each) in _registered for each in parameters):
        parameters = sorted(parameters, key=lambda each: _registered[id(each)])
    parts = [local(parameter).reshape(-1) for parameter in parameters]
    if not parts:
        return []
    stride = 1 + sum(map(len, parts)) // SAMPLED_WEIGHTS
    chosen = torch.cat([part[::stride].cpu() for part in parts]).real.float()
    return list(chosen.nan_to_num().tolist())


def doubtful(parameters: list[torch.Tensor]) -> list[torch.Tensor]:
    """Those that may not be finite. A finite sum is the quick proof."""
    return [part for part in map(local, parameters) if not cmath.isfinite(part.sum().item())]


def count_infinite(parts: list[torch.Tensor]) -> int:
    return sum(int(part.isinf().sum()) for part in parts)


def are_finite(parameters: list[torch.Tensor], masked: int) -> bool:
    parts = doubtful(parameters)
    return not any(part.isnan().any() for part in parts) and count_infinite(parts) <= masked


def micro_batches_in(window: list[Forward], skipped: int) -> int:
    """Those of the model that gets the batch. Later ones may be stages, or a loss in chunks."""
    applied = [record for record in window if record.backward > skipped]
    return len({record.backward for record in applied if record.model == window[0].model})


class Observer:
    def __init__(self) -> None:
        self.thread = threading.local()
        self.orders = itertools.count()
        # Those that a backward has reached since the last step. Evaluation never gets here.
        self.window: list[Forward] = []
        self.backwards = 0
        # Of those, how many were for steps that an overflow has made the job skip.
        self.skipped = 0
        # Activation checkpointing starts one backward inside another.
        self.is_in_backward = False
        self.announced = False
        self.sampled: weakref.WeakSet[Any] = weakref.WeakSet()
        # By optimizer: the weights that were infinite from the start, as those of a mask are.
        self.masked: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # The step that began last, with a sample of its weights. One that holds another, as ZeRO's
        # does, is left to that one.
        self.open_step: tuple[State, list[float]] | None = None
        self.setup = Setup()
        self.accountant: Accountant | None = None

    def forward(self, call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not hub.connected or not torch.is_grad_enabled():
            loaders.reach_model()
            return call(module, *args, **kwargs)
        if getattr(self.thread, "inside", False):
            result = call(module, *args, **kwargs)
        else:
            result = self.record(module, functools.partial(call, module, *args, **kwargs))
        if self.setup.is_looking:
            self.setup.look_at_forward(module, result)
        return result

    def record(self, module: Any, run: functools.partial[Any]) -> Any:
        with observing():
            given = tensors_in([run.args[1:], run.keywords])
            inputs = [tensor for tensor in given if not tensor.requires_grad]
            record = Forward(
                next(self.orders),
                id(module),
                digest(inputs),
                samples_of(inputs),
                generator_digests(),
                digest(saved_buffers(module)),
                fused.states_in(module),
                loaders.reach_model(),
            )
            record.indexes = indexes_of(record.samples, [*record.passes, loaders.current])
        self.thread.inside = True
        try:
            result = self.accountant.forward(run, inputs) if self.accountant else run()
        finally:
            self.thread.inside = False
        with observing():
            if any(adapter.is_rehearsal() for adapter in ADAPTERS):
                return result
            outputs = [tensor for tensor in tensors_in(result) if tensor.grad_fn is not None]
            record.outputs = digest(outputs)
            for output in outputs:
                output.grad_fn.register_prehook(lambda _: self.count(record))
        return result

    def count(self, record: Forward) -> None:
        if not record.backward:
            record.backward = max(self.backwards, 1)
            self.window.append(record)
            for each in record.passes:
                loaders.train_on(each)

    def backward(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.is_in_backward or not hub.connected:
            return call(*args, **kwargs)
        if self.setup.is_looking:
            self.setup.look_at_backward()
        loaders.backwards += 1
        self.backwards, self.is_in_backward = self.backwards + 1, True
        try:
            return call(*args, **kwargs)
        finally:
            self.is_in_backward = False

    def step_or_skip(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        self.skipped = self.backwards
        return result

    def before_step(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if fused.is_idle(optimizer):
            return
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        if (self.backwards or has_closure) and not self.announced:
            self.announced = True
            hub.ask("update", stack=hub.stack())
        if self.setup.is_looking:
            self.setup.look_at_step(optimizer)
        with observing():
            parameters = fused.others_of(optimizer)
            if optimizer not in self.masked:
                self.masked[optimizer] = count_infinite(doubtful(parameters))
            weights = [] if optimizer in self.sampled else some_weights(parameters)
            self.open_step = State.of(optimizer, parameters), weights

    def after_step(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if fused.is_idle(optimizer):
            return
        step, self.open_step, self.announced = self.open_step, None, False
        # torch.distributed.checkpoint makes such a step, only to create the optimizer's state.
        idle = not self.sampled or not any(group.get("lr", 1) for group in optimizer.param_groups)
        if step is None or (idle and not self.backwards):
            return
        with observing():
            fields = self.describe(optimizer, *step)
        hub.ask("step", **fields, stack=hub.stack())
        self.setup.updates += self.backwards > 0
        self.window, self.backwards, self.skipped = [], 0, 0
        self.sampled.add(optimizer)

    def describe(self, optimizer: Any, before: State, weights: list[float]) -> dict[str, Any]:
        window = sorted(self.window, key=lambda record: record.order)
        # The first forward of each backward is the one that gets the batch.
        leading = list({record.backward: record for record in reversed(window)}.values())[::-1]
        firsts = {id(each.optimizer): each for record in reversed(window) for each in record.fused}
        states = [before, *firsts.values()]
        own = fused.others_of(optimizer)
        updated = [own, *(parameters_of(each.optimizer) for each in firsts.values())]
        parameters = [parameter for each in updated for parameter in each]
        return {
            "before": digest(each.weights for each in states),
            "after": digest(map(digest_of_weights, updated)),
            "weights_before": weights,
            "weights_after": some_weights(own),
            "finite": are_finite(parameters, self.masked.get(optimizer, 0)),
            "size": sum(local(parameter).numel() for parameter in parameters),
            "rates": ", ".join(rate for each in states for rate in each.rates),
            "optimizer": digest(each.moments for each in states),
            "continues": not self.backwards,
            "micro_batches": micro_batches_in(window, self.skipped) or self.backwards,
            "batches": digest(record.data for record in leading),
            "samples": [sample for record in leading for sample in record.samples],
            "sample_indexes": [index for record in leading for index in record.indexes],
            "inputs": digest(record.data for record in window),
            "generators": digest(each for record in window for each in record.generators.values()),
            "first_generators": window[0].generators if window else {},
            "loader": loaders.describe_step(),
            "buffers": digest(record.buffers for record in window[:1]),
            "outputs": digest(record.outputs for record in window),
            "setup": self.setup.news(parameters),
        }


observer = Observer()
PATCHES = [
    # A global hook would not get keyword arguments, and would turn off modules' fast paths.
    Patch("torch.nn:Module._call_impl", around(observer.forward)),
    Patch("torch.autograd:backward", around(observer.backward)),
    Patch("torch.autograd:grad", around(observer.backward)),
    *(Patch(target, around(observer.step_or_skip)) for target in STEPS_THAT_MAY_SKIP),
]


def note_registration(module: Any, name: str, parameter: Any) -> None:
    _registered[id(parameter)] = next(_registrations)


def install() -> None:
    torch.nn.modules.module.register_module_parameter_registration_hook(note_registration)
    optimizers.register_optimizer_step_pre_hook(observer.before_step)
    optimizers.register_optimizer_step_post_hook(observer.after_step)
