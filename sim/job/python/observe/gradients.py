"""Sketches what each backward gives each parameter, and what each optimizer then applies."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers

from .. import hub
from ..adapters import ADAPTERS
from ..patches import Patch, around
from ..tensors import generator_digests, observing, tensors_in
from . import shards, states
from .draws import draws
from .feeds import Feeds
from .forms import Form
from .fused import fused, parameters_of
from .loaders import loaders
from .loss_scale import loss_scale
from .modes import Modes
from .parameters import Parameter, Parameters
from .parts import Fragment, Part, flattened, whole
from .sketch import Note

# Why a parameter is left out of the account.
FUSED = "a fused optimizer updates them within the backward"
SCATTERED = "their shards are not cut along the first dimension"


def nodes_of(roots: Any) -> Iterator[Any]:
    tensors = [root for root in tensors_in(roots) if root.requires_grad]
    pending = [torch.autograd.graph.get_gradient_edge(tensor).node for tensor in tensors]
    # A pipeline's stage frees its output once that is sent, and keeps only the edge.
    for root in [roots, *roots] if isinstance(roots, (list, tuple)) else []:
        if isinstance(root, torch.autograd.graph.GradientEdge):
            pending.append(root.node)
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                pending.append(following)


class Accountant:
    def __init__(self) -> None:
        self.parameters = Parameters()
        self.modes = Modes(self.parameters)
        self.feeds = Feeds(self.parameters)
        # Whether it also sketches each DTensor whole, and the form if two are compared.
        self.gathers = False
        # Whether it sketches the weights and the optimizer's state that each step starts from.
        self.tells_states = False
        self.form: Form | None = None
        # The parameters that go into the running backward's loss, and those that it has weighed
        # for the first time, in the model's order.
        self.fed_by: list[str] = []
        self.newly_weighed: list[tuple[str, str]] = []
        # What the forwards since the last backward have done.
        self.traits: set[str] = set()
        # Of the backward that is running. Activation checkpointing starts others inside it.
        self.note: Note | None = None
        self.hooks: dict[Any, list[Any]] = {}
        # By the id of a leaf: its .grad as a custom function's backward began.
        self.grads_before: dict[int, Any] = {}
        self.updates = 0
        self.backwards_since_step = 0
        # How many parameters have been weighed, and whether the running backward is past that.
        self.weighed = 0
        self.is_weighed = False
        self.unaccounted: dict[str, str] = {}
        # Those that hooks have made. They are told after the backward whose gradients they apply.
        self.steps_in_backward: list[tuple[Note, Any, str]] = []
        self.optimizers: list[Any] = []
        self.of_step: dict[str, Any] = {}
        # The step that began last. One that holds another, as ZeRO's does, is left to that one.
        self.open_step: tuple[Note, list[tuple[str, Fragment, Any]]] | None = None

    @observing()
    def before_forward(self, module: Any, inputs: Any) -> None:
        self.look_at(module, inputs)
        self.modes.look_at(module, inputs)

    @observing()
    def look_at(self, module: Any, inputs: Any, *_: Any) -> None:
        if not torch.is_grad_enabled() and not draws.in_model:
            draws.reach_model(list(tensors_in(inputs)))
            return
        self.parameters.look_at(module)
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            self.traits.add("half")
        if module.training and isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            self.traits.add("batch statistics")

    def forward(self, call: Callable[[], Any], inputs: list[torch.Tensor]) -> Any:
        draws.reach_model(inputs)
        stages = (adapter.stage() for adapter in ADAPTERS)
        self.parameters.stage = next((each for each in stages if each is not None), None)
        before, draws.in_model = generator_digests(), True
        try:
            return call()
        finally:
            draws.in_model = False
            if generator_digests() != before:
                self.traits.add("random")

    @observing()
    def weigh(self, note: Note) -> None:
        """Frozen parameters are sketched once, since they too tell which ranks are replicas."""
        for index, parameter in enumerate(self.parameters.known):
            if index < self.weighed and not parameter.stored.requires_grad:
                continue
            if index >= self.weighed:
                names = self.parameters.name_of(parameter), self.parameters.whole_name_of(parameter)
                self.newly_weighed.append(names)
            if part := parameter.weights():
                note.add("weights", self.parameters.name_of(parameter), part)
            elif parameter.stored.requires_grad:
                self.unaccounted[self.parameters.name_of(parameter)] = SCATTERED
        self.weighed = len(self.parameters.known)

    @contextlib.contextmanager
    def one_backward(self) -> Iterator[Note]:
        if self.note is not None:
            yield self.note
            return
        note = self.note = Note()
        self.is_weighed = bool(self.updates and self.backwards_since_step)
        try:
            yield note
        finally:
            self.note = None
            while self.hooks:
                for hook in self.hooks.popitem()[1]:
                    hook.remove()
            self.backwards_since_step += 1
            traits, self.traits = sorted(self.traits), set()
            fed_by, names, self.fed_by, self.newly_weighed = self.fed_by, self.newly_weighed, [], []
            draws.end_backward()
            note.send(
                "backward",
                update=self.updates + 1,
                traits=traits,
                datasets=list(loaders.trained_datasets),
                loss_scale=loss_scale.end_backward(),
                in_eval_mode=self.modes.end_backward(),
                fed_by=fed_by,
                names=names,
                buffers=sorted(self.parameters.buffers) if names else [],
                unaccounted=self.unaccounted | dict.fromkeys(sorted(fused.names.values()), FUSED),
                stack=hub.stack(),
            )
            while self.steps_in_backward:
                self.tell_step(*self.steps_in_backward.pop(0))

    def backward(self, call: Callable[..., Any], /, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        with self.one_backward() as note:
            self.watch(note, tensors)
            self.fed_by += self.feeds.names_behind(tensors)
            if self.feeds.has_seen_function:
                self.traits.add("custom function")
            return call(tensors, *args, **kwargs)

    def grad(self, call: Any, /, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Others' gradients from autograd.grad are as likely for a penalty, or for a log."""
        if self.note is not None or not any(adapter.adds_to_grad() for adapter in ADAPTERS):
            return call(outputs, inputs, *args, **kwargs)
        with self.one_backward() as note:
            self.watch(note, [])
            gradients = call(outputs, inputs, *args, **kwargs)
            for edge, gradient in zip(inputs, gradients):
                self.count(note, edge.node.variable if hasattr(edge, "node") else edge, (gradient,))
            return gradients

    @observing()
    def watch(self, note: Note, roots: Any) -> None:
        for node in nodes_of(roots):
            if node in self.hooks:
                continue
            if self.adds_to_trained(node):
                count = functools.partial(self.count, note, node.variable)
                self.hooks[node] = [node.register_prehook(count)]
            elif isinstance(node, torch.autograd.function.BackwardCFunction):
                leaves = {each for each, _ in node.next_functions if self.adds_to_trained(each)}
                self.hooks[node] = [
                    hook for each in leaves for hook in self.watch_edits(note, node, each.variable)
                ]
        if not self.is_weighed:
            self.is_weighed = True
            self.weigh(note)

    def adds_to_trained(self, node: Any) -> bool:
        if type(node).__name__ != "AccumulateGrad":
            return False
        leaf = node.variable
        is_trained = isinstance(leaf, torch.nn.Parameter) or self.parameters.knows(leaf)
        return is_trained and bool(self.parameters.of(leaf))

    def watch_edits(self, note: Note, node: Any, leaf: Any) -> list[Any]:
        """A custom function may add to .grad itself, or take it away and return the sum.

        Either way, what it does to .grad is a part of this backward's gradient.
        """

        @observing()
        def before(_: Any) -> None:
            self.grads_before[id(leaf)] = (
                None if leaf.grad is None else flattened(leaf.grad).clone()
            )

        @observing()
        def after(*_: Any) -> None:
            if id(leaf) not in self.grads_before:
                return
            old = self.grads_before.pop(id(leaf))
            new = None if leaf.grad is None else flattened(leaf.grad)
            change = new if old is None else -old if new is None else new - old
            if change is not None and change.any():
                self.count(note, leaf, (change,))

        return [node.register_prehook(before), node.register_hook(after)]

    @observing()
    def count(self, note: Note, leaf: Any, gradients: tuple[Any, ...]) -> None:
        # A backward within the function's own is no edit.
        self.grads_before.pop(id(leaf), None)
        for parameter in self.parameters.of(leaf) if gradients[0] is not None else ():
            # A flat tensor gets a gradient for its frozen members too.
            is_frozen = parameter.member and not parameter.stored.requires_grad
            name = self.parameters.name_of(parameter)
            if not is_frozen and name not in self.unaccounted:
                part = parameter.share_of(gradients[0])
                note.add("gradient", name, part, edited=parameter.was_edited())

    def held_in(self, tensor: Any, copies: dict[int, Any]) -> list[tuple[Parameter, Fragment]]:
        if id(tensor) in copies:
            return [(self.parameters.of(each.parameter)[0], each) for each in copies[id(tensor)]]
        return [] if id(tensor) in fused.parameters else self.parameters.held_in(tensor)

    def gather(self, note: Note, kind: str, parameters: list[Parameter]) -> None:
        """Not while `observing`, since it makes collective calls as the job would."""
        for parameter in parameters if self.gathers else ():
            tensor = parameter.stored
            if not shards.is_distributed(tensor):
                continue
            if kind == "whole gradient":
                tensor = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
            with hub.own_work(), torch.no_grad():
                gathered = tensor.full_tensor()
            with observing():
                note.add(kind, self.parameters.whole_name_of(parameter), whole(gathered))

    def trained_by(self, optimizer: Any) -> list[Parameter]:
        held = {id(each) for each in parameters_of(optimizer)}
        known = self.parameters.known
        return [each for each in known if id(each.stored) in held and each.stored.requires_grad]

    def read_gradients(self, optimizer: Any) -> None:
        note = self.read_shards(optimizer)
        self.of_step = loss_scale.describe_step(optimizer)
        self.gather(note, "whole start", [] if self.optimizers else self.parameters.known)
        self.gather(note, "whole gradient", self.trained_by(optimizer))
        if self.tells_states:
            states.add(note, self.parameters, optimizer, self.held_in)

    @observing()
    def read_shards(self, optimizer: Any) -> Note:
        note, held = self.open_step = Note(), []
        copies = shards.master_copies()
        for group in optimizer.param_groups:
            for tensor in group["params"]:
                for parameter, fragment in self.held_in(tensor, copies):
                    if not fragment.parameter.requires_grad and tensor.grad is None:
                        continue
                    name = self.parameters.name_of(parameter)
                    held.append((name, fragment, tensor))
                    if self.form and id(tensor) in copies and not self.updates:
                        self.form.give_master_weights(parameter, fragment.of(tensor))
                    if tensor.grad is None:
                        part = fragment.of(tensor)
                        part = Part(torch.zeros_like(part.values), part.start, part.size)
                    else:
                        part = fragment.of(tensor.grad)
                    note.add("gradient", name, part, rate=float(group.get("lr", 1) or 0))
        return note

    def before_step(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def reading(closure: Any) -> Any:
            def call() -> Any:
                self.after_step(optimizer)
                loss = closure()
                self.read_gradients(optimizer)
                return loss

            return call if callable(closure) else closure

        if fused.is_idle(optimizer):
            return None
        self.open_step = None
        if any(map(callable, (*args[1:], *kwargs.values()))):
            closures = {name: reading(value) for name, value in kwargs.items()}
            return (args[0], *map(reading, args[1:])), closures
        if self.updates or self.backwards_since_step or self.note is not None:
            self.read_gradients(optimizer)
        return None

    def after_step(self, optimizer: Any, *_: Any) -> None:
        if self.open_step is None or fused.is_idle(optimizer):
            return
        (note, held), self.open_step = self.open_step, None
        with observing():
            for name, fragment, tensor in held:
                note.add("weights", name, fragment.of(tensor))
        self.gather(note, "whole weights", self.trained_by(optimizer))
        if self.note is None:
            self.tell_step(note, optimizer, hub.stack())
        else:
            self.steps_in_backward.append((note, optimizer, hub.stack()))

    def tell_step(self, note: Note, optimizer: Any, stack: str) -> None:
        self.updates += self.backwards_since_step > 0
        self.backwards_since_step = 0
        if not any(optimizer is known for known in self.optimizers):
            self.optimizers.append(optimizer)
        index = [known is optimizer for known in self.optimizers].index(True)
        # One window shows what feeds the loss, and following each call is slow.
        self.feeds.is_on, draws.listener = False, None
        note.send("apply", update=self.updates, optimizer=index, stack=stack, **self.of_step)

    def step_or_skip(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """An overflow in a sum or a reduction shows in no backward, but only as a skipped step."""
        result = step(*args, **kwargs)
        if self.backwards_since_step:
            self.traits.add("follows a skip")
        return result

    def add_group(self, add: Callable[..., None], optimizer: Any, param_group: Any) -> None:
        """Only its optimizer tells a bare tensor from an input that requires a gradient."""
        add(optimizer, param_group)
        for tensor in param_group["params"]:
            if type(tensor) is torch.Tensor:
                self.parameters.of(tensor)


accountant = Accountant()
STEPS_THAT_MAY_SKIP = [
    "torch.amp:GradScaler.step",
    *(target for adapter in ADAPTERS for target in adapter.steps_that_may_skip),
]
PATCHES = [
    Patch("torch.autograd:backward", around(accountant.backward)),
    Patch("torch.autograd:grad", around(accountant.grad)),
    Patch("torch.optim:Optimizer.add_param_group", around(accountant.add_group)),
    *(Patch(target, around(accountant.step_or_skip)) for target in STEPS_THAT_MAY_SKIP),
]


def install(gathers: bool, tells_states: bool, form: dict[str, Any] | None) -> Accountant:
    """In a rank, and only for the runs that need it."""
    accountant.gathers, accountant.tells_states = gathers, tells_states
    if form is not None:
        accountant.form = Form(accountant.parameters, form["new_weights"])
        modules.register_module_forward_pre_hook(accountant.form.look_at)
    draws.listener = None if gathers else accountant.feeds.follow
    modules.register_module_module_registration_hook(accountant.parameters.adopt)
    # Global hooks run before a module's own, so they see FSDP2's shards and then its whole copies.
    modules.register_module_forward_pre_hook(accountant.before_forward)
    modules.register_module_forward_hook(accountant.look_at)
    optimizers.register_optimizer_step_pre_hook(accountant.before_step)
    optimizers.register_optimizer_step_post_hook(accountant.after_step)
    draws.__enter__()
    return accountant
