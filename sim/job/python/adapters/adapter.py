"""What an adapter may say of its framework. It must not import that framework."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

from ..observe.parts import Fragment, Member, Part
from ..patches import Patch
from ..settings import Batching


@dataclass(frozen=True)
class Adapter:
    # Each is applied when its package is imported, be that in a server or in mid-run.
    patches: Sequence[Patch] = ()
    patches_on_cpu: Sequence[Patch] = ()
    # Slow imports that others make only in mid-run. A server makes them if the job has the name.
    imported_late: Sequence[str] = ()

    # For the report's first line. The name of a framework, by the modules that call a step for it.
    frameworks: Mapping[str, str] = field(default_factory=dict)
    # What a module that has just run, or an optimizer that is about to, shows: "DDP", or nothing.
    strategy_of: Callable[[Any], str] = lambda part: ""

    # Whether the forward that is running is only for its shapes, on inputs that are no batch.
    is_rehearsal: Callable[[], bool] = bool
    # A model's optimizers that a kernel runs in its backward. Each has `params`, by name.
    fused_optimizers: Callable[[Any], Iterable[Any]] = lambda model: ()
    # Whether a module's parameter belongs to one of those.
    is_fused: Callable[[Any, Any], bool] = lambda module, parameter: False

    # For the same-as check. During a backward: the framework's settings, if it makes that call.
    batching: Callable[[], Batching | None] = lambda: None
    # These override its settings. The second are applied once settings.merging is filled in.
    patches_without_clipping: Sequence[Patch] = ()
    patches_without_accumulation: Sequence[Patch] = ()

    # The rest is for the gradients check.
    # The stage of a pipeline whose forward is running.
    stage: Callable[[], int | None] = lambda: None
    # Whether the caller of torch.autograd.grad adds what it gets to the parameters' .grad.
    adds_to_grad: Callable[[], bool] = bool
    # The parameters that a module has joined into a flat tensor.
    members_in: Callable[[Any], Iterable[Member]] = lambda module: ()
    # The targets of functions that step an optimizer, unless a gradient has overflowed.
    steps_that_may_skip: Sequence[str] = ()
    # This rank's part of a parameter, if the framework has sharded it and keeps that elsewhere.
    shard_of: Callable[[Any], Part | None] = lambda parameter: None
    # During a step: by the id of each tensor that the optimizer updates in parameters' place.
    master_copies: Callable[[], dict[int, list[Fragment]]] = dict
