"""The calls of a process group that move tensors. The hub only moves their bytes."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist

from .. import hub
from ..tensors import awaited, bytes_of, flat_tensor
from .reduction import Reduction
from .timeouts import Timeout
from .work import Call, Channel, Work, Works, unpack

Tensors = Sequence[torch.Tensor]
# Gets the inputs of each member as bytes, and gives the values of this rank's outputs.
Compute = Callable[[list[list[memoryview]]], Tensors]


def describe(tensors: Tensors) -> str:
    with torch._C.DisableTorchFunction():
        return ", ".join(f"{each.numel()} {str(each.dtype)[len('torch.') :]}" for each in tensors)


def as_list(tensors: torch.Tensor | Tensors) -> list[torch.Tensor]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def root_of(options: Any, root: int | None) -> int:
    """A group's own methods take a rank in the place of options."""
    return int(getattr(options, "rootRank", options) if root is None else root)


class Collectives(dist.ProcessGroup):
    def __init__(self, channel: Channel, index: int, is_nccl: bool) -> None:
        super().__init__(index, len(channel.ranks))
        self.channel, self.index, self.is_nccl = channel, index, is_nccl
        self.pairs: dict[str, Channel] = {}
        self.sent_to_self: deque[list[bytearray]] = deque()
        # The calls since _start_coalescing.
        self.batch: list[Work] | None = None

    def time_limit(self) -> timedelta:
        raise NotImplementedError

    def post(
        self,
        call: Call,
        inputs: Tensors,
        outputs: Tensors,
        compute: Compute,
        reduction: Reduction | None = None,
        channel: Channel | None = None,
    ) -> Work:
        inputs, outputs = list(map(awaited, inputs)), list(map(awaited, outputs))

        def values(sent: list[memoryview]) -> Tensors:
            return compute([unpack(each) for each in sent])

        with torch._C.DisableTorchFunction():
            if any(tensor.layout != torch.strided for tensor in inputs):
                raise hub.Refused(f"{call.operation} of a sparse tensor is not supported")
            share_of = reduction.share_of if reduction else None
            timeout = Timeout(self.time_limit().total_seconds(), self.is_nccl)
            work = Work(channel or self.channel, call, inputs, outputs, values, timeout, share_of)
        if self.batch is not None:
            self.batch.append(work)
        return work

    def reduce_into(self, operation: str, inputs: Tensors, options: Any, root: int | None) -> Work:
        reduction = Reduction(options, self.is_nccl)
        outputs = inputs if root in (None, self.index) else []
        target = "" if root is None else f" to {root}"
        return self.post(
            Call(operation, f"{reduction.name} of {describe(inputs)}{target}"),
            inputs,
            outputs,
            lambda sent: [
                reduction.of(parts, out.dtype) for out, parts in zip(outputs, zip(*sent))
            ],
            reduction,
        )

    def allreduce(
        self, tensors: Any, opts: Any = None, timeout: Any = None, op: Any = None
    ) -> Work:
        return self.reduce_into("all_reduce", as_list(tensors), op if opts is None else opts, None)

    def reduce(self, tensors: Any, opts: Any = 0, op: Any = None, root: int | None = None) -> Work:
        options = opts if hasattr(opts, "reduceOp") else op
        return self.reduce_into("reduce", as_list(tensors), options, root_of(opts, root))

    def broadcast(self, tensors: Any, opts: Any = 0, root: int | None = None) -> Work:
        source, tensors = root_of(opts, root), as_list(tensors)
        inputs: Tensors = tensors if source == self.index else []
        outputs: Tensors = [] if source == self.index else tensors
        return self.post(
            Call("broadcast", f"{describe(tensors)} from {source}"),
            inputs,
            outputs,
            lambda sent: [flat_tensor(part, out.dtype) for part, out in zip(sent[source], outputs)],
        )

    def barrier(self, opts: Any = None, timeout: Any = None) -> Work:
        return self.post(Call("barrier"), [], [], lambda sent: [])

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        work = self.barrier()
        # A group's own method takes the timeout, and torch's function gives it in options.
        if timeout := getattr(timeout, "timeout", timeout):
            work.time_limit = Timeout(timeout.total_seconds(), is_nccl=False)
        work.wait()

    def gather_into(self, call: Call, outputs: Tensors, own: Tensors) -> Work:
        """`outputs` has all of the first member's tensors, then all of the next one's."""
        return self.post(
            call,
            own,
            outputs,
            lambda sent: [
                flat_tensor(part, output.dtype)
                for output, part in zip(outputs, (part for each in sent for part in each))
            ],
        )

    def concatenate_into(self, call: Call, outputs: Tensors, own: Tensors) -> Work:
        return self.post(
            call,
            own,
            outputs,
            lambda sent: [
                flat_tensor(bytearray().join(parts), output.dtype)
                for output, parts in zip(outputs, zip(*sent))
            ],
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        outputs = outputs if isinstance(inputs, torch.Tensor) else outputs[0]
        return self.gather_into(Call("all_gather", describe(outputs)), outputs, as_list(inputs))

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        flat = [tensor for each in outputs for tensor in each]
        return self.gather_into(Call("all_gather", describe(flat)), flat, inputs)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self.concatenate_into(Call("all_gather", describe(inputs)), outputs, inputs)

    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [own])

    def gather(self, outputs: Any, inputs: Any, opts: Any = 0, root: int | None = None) -> Work:
        outputs = outputs[0] if outputs and not isinstance(inputs, torch.Tensor) else outputs
        call = Call("gather", f"{describe(as_list(inputs))} to {root_of(opts, root)}")
        return self.gather_into(call, outputs, as_list(inputs))

    def gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = 0) -> Work:
        root = root_of(opts, None)
        call = Call("gather", f"{describe([own])} to {root}")
        return self.concatenate_into(call, [output] if root == self.index else [], [own])

    def scatter(self, outputs: Any, inputs: Any, opts: Any = 0, root: int | None = None) -> Work:
        inputs = inputs[0] if inputs and not isinstance(outputs, torch.Tensor) else inputs
        source, outputs = root_of(opts, root), as_list(outputs)
        return self.post(
            Call("scatter", f"{describe(outputs)} from {source}"),
            inputs,
            outputs,
            lambda sent: [flat_tensor(sent[source][self.index], outputs[0].dtype)],
        )

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        reduction = Reduction(opts, self.is_nccl)

        def own_part(whole: memoryview) -> memoryview:
            size = len(whole) // self.size()
            return whole[self.index * size : (self.index + 1) * size]

        return self.post(
            Call("reduce_scatter", f"{reduction.name} of {describe(inputs)}"),
            inputs,
            outputs,
            lambda sent: [
                reduction.of(list(map(own_part, wholes)), output.dtype)
                for output, wholes in zip(outputs, zip(*sent))
            ],
            reduction,
        )

    def reduce_scatter_single(
        self, output: torch.Tensor, whole: torch.Tensor, opts: Any = None
    ) -> Work:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None, op: Any = None) -> Work:
        inputs = inputs if isinstance(outputs, torch.Tensor) else inputs[0]
        reduction, outputs = Reduction(op if opts is None else opts, self.is_nccl), as_list(outputs)
        return self.post(
            Call("reduce_scatter", f"{reduction.name} of {describe(inputs)}"),
            inputs,
            outputs,
            lambda sent: [reduction.of([each[self.index] for each in sent], outputs[0].dtype)],
            reduction,
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        if not len(outputs) == len(inputs) == self.size():
            raise RuntimeError("all_to_all needs an input and an output for each rank of its group")
        sends, receives = ([describe([each]) for each in side] for side in (inputs, outputs))
        return self.post(
            Call("all_to_all", "", sends, receives),
            inputs,
            outputs,
            lambda sent: [
                flat_tensor(each[self.index], output.dtype) for each, output in zip(sent, outputs)
            ],
        )

    def all_to_all_single(
        self,
        output: torch.Tensor,
        whole: torch.Tensor,
        output_sizes: Sequence[int],
        input_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        def parts(tensor: torch.Tensor, sizes: Sequence[int]) -> Any:
            if not sizes and len(tensor) % self.size():
                raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
            data = awaited(tensor).data
            return data.split(list(sizes)) if sizes else data.tensor_split(self.size())

        work = self.alltoall(parts(output, output_sizes), parts(whole, input_sizes))
        work.results = [output]
        return work

    def pass_on(self, tensors: Tensors, sender: int, receiver: int, tag: int) -> Work:
        ranks = [self.channel.ranks[sender], self.channel.ranks[receiver]]
        # NCCL has no tags, and pairs calls by their order alone.
        name = f"{self.channel.name}, {ranks[0]} to {ranks[1]}, tag {0 if self.is_nccl else tag}"
        inputs, outputs = (tensors, []) if sender == self.index else ([], tensors)
        return self.post(
            Call("send" if inputs else "recv", describe(tensors)),
            inputs,
            outputs,
            lambda sent: [flat_tensor(part, out.dtype) for part, out in zip(sent[0], outputs)],
            channel=self.pairs.setdefault(name, Channel(name, ranks)),
        )

    def pass_to_self(self, operation: str, outputs: Tensors) -> Work:
        """In a batch, as of a ring with one rank."""

        def compute(_: Any) -> Tensors:
            if outputs and not self.sent_to_self:
                raise RuntimeError("a rank waits to receive from itself, and has sent nothing")
            parts = self.sent_to_self.popleft() if outputs else []
            return [flat_tensor(part, output.dtype) for part, output in zip(parts, outputs)]

        own = self.channel.ranks[self.index]
        name = f"{self.channel.name}, {own} to itself"
        channel = self.pairs.setdefault(name, Channel(name, [own]))
        return self.post(Call(operation), [], outputs, compute, channel=channel)

    def send(self, tensors: Tensors, receiver: int, tag: int = 0) -> Work:
        if receiver != self.index:
            return self.pass_on(tensors, self.index, receiver, tag)
        self.sent_to_self.append([bytearray(bytes_of(awaited(each))) for each in tensors])
        return self.pass_to_self("send", [])

    def recv(self, tensors: Tensors, sender: int, tag: int = 0) -> Work:
        if sender == self.index:
            return self.pass_to_self("recv", tensors)
        work = self.pass_on(tensors, sender, self.index, tag)
        work.source = sender
        return work

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise hub.Refused("recv without a source rank is not supported")

    def _start_coalescing(self, device: torch.device) -> None:
        self.batch = []

    def _end_coalescing(self, device: torch.device) -> Works:
        """The coalescing manager drops each call's Work, and keeps this one."""
        batch, self.batch = self.batch or [], None
        return Works(batch)

    allreduce_coalesced = allreduce
    gather_into_tensor = gather_single
    # The names in older torch.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
