"""A collective in flight. Its outputs are written when somebody waits for it, and no sooner."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import torch
import torch.distributed as dist

from .. import hub
from ..tensors import bytes_of, digest, local, poison
from .timeouts import EXPIRED, Timeout

# Gets what each member sent, in rank order, and gives the values of the outputs.
Values = Callable[[list[memoryview]], Sequence[torch.Tensor]]

# A loop that does nothing but poll waits twice as long each time, in virtual time.
SHORTEST_POLL_SECONDS = 1e-3
LONGEST_POLL_SECONDS = 1.0
# derail counts nanoseconds in 64 bits, and a job may mean "never" by timedelta.max.
LONGEST_TIMEOUT_SECONDS = 1e9

# Whether outputs hold poison in flight, so that reading them too early changes the results.
poisons = False
_numbers = itertools.count(1)
_in_flight: dict[int, Work] = {}
# Those since the rank's last wait. Any reply may tell it that they have been read, so only until
# then is it surely too early to change their inputs.
_being_read: dict[int, Work] = {}


class Polling:
    # hub.requests after the last poll in vain.
    requests = -1
    seconds = 0.0


class Call(NamedTuple):
    operation: str
    # Members for which it differs have made different calls.
    signature: str = ""
    # The same, for what goes to each member and what is expected of it.
    sends: Sequence[str] = ()
    receives: Sequence[str] = ()


class Span(NamedTuple):
    """The memory of a tensor, with the gaps between its elements."""

    storage: int
    start: int
    end: int

    def meets(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end


@dataclass
class Channel:
    """Ranks that must make the same calls in the same order: a group, or a sender and receiver."""

    name: str
    ranks: list[int]
    posted: int = 0
    # By number, oldest first.
    in_flight: OrderedDict[int, Work] = field(default_factory=OrderedDict)
    # By storage: what they will write.
    writers: dict[int, dict[Span, Work]] = field(default_factory=dict)


def pack(parts: Iterable[memoryview]) -> list[hub.Buffer]:
    return [piece for part in parts for piece in (struct.pack("<Q", len(part)), part)]


def unpack(data: hub.Buffer) -> list[memoryview]:
    parts, rest = [], memoryview(data)
    while rest:
        end = 8 + struct.unpack_from("<Q", rest)[0]
        parts.append(rest[8:end])
        rest = rest[end:]
    return parts


def span_of(tensor: torch.Tensor) -> Span:
    storage = tensor.untyped_storage().data_ptr()
    start = storage + tensor.storage_offset() * tensor.element_size()
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return Span(storage, start, start + (last + 1) * tensor.element_size() * bool(tensor.numel()))


def check_inputs(works: Iterable[Work]) -> None:
    for work in list(works):
        if _being_read.pop(work.number, None) is not None and work.has_other_inputs():
            hub.ask("edited", number=work.number, input=True)


class Works(dist.Work):
    """Calls that are waited for as one."""

    source: int | None = None

    def __init__(self, works: Sequence[Work]) -> None:
        super().__init__()
        self.works = works
        self.results: list[torch.Tensor] = [each for work in works for each in work.results]

    def wait(self, timeout: Any = None) -> bool:
        return all(work.wait(timeout) for work in self.works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self.works)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return next(filter(None, (work.exception() for work in self.works)), None)

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self.results

    def synchronize(self) -> None:
        self.wait()

    def source_rank(self) -> int:
        if self.source is None:
            raise RuntimeError("sourceRank() may only be called on work objects of a recv")
        return self.source

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        # DDP waits for its futures in C++, where nothing could complete a lazy one.
        future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
        future.set_result(self.result())
        return future

    _source_rank = source_rank
    block_current_stream = synchronize


class Work(Works):
    def __init__(
        self,
        channel: Channel,
        call: Call,
        inputs: Sequence[torch.Tensor],
        outputs: Sequence[torch.Tensor],
        values: Values,
        timeout: Timeout,
        share_of: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        """Call it where torch functions are disabled. `share_of` gives what is sent of an input."""
        super().__init__([])
        self.channel, self.values, self.results = channel, values, list(outputs)
        self.operation, self.time_limit = call.operation, timeout
        self.error: Exception | None = None
        # The memory counts, whatever the job later binds its tensors to.
        self.inputs = [local(each) for each in inputs]
        self.outputs = [local(each).data for each in outputs]
        self.reads, self.writes = list(map(span_of, self.inputs)), list(map(span_of, self.outputs))
        self.follow_earlier_calls()
        sent = self.inputs if share_of is None else map(share_of, self.inputs)
        self.number = next(_numbers)
        hub.ask(
            "post",
            *pack(map(bytes_of, sent)),
            number=self.number,
            channel=channel.name,
            ranks=channel.ranks,
            stack=hub.stack(),
            **call._asdict(),
        )
        channel.posted += 1
        for tensor in self.outputs if poisons else []:
            poison(tensor)
        self.outputs_as_posted = digest(self.outputs)
        if self.reads and self.reads != self.writes:
            self.inputs_as_posted = digest(self.inputs)
            _being_read[self.number] = self
        for span in self.writes:
            channel.writers.setdefault(span.storage, {})[span] = self
        channel.in_flight[self.number] = _in_flight[self.number] = self

    def follow_earlier_calls(self) -> None:
        """NCCL orders two calls on one tensor, so the second sees the result of the first."""
        for span in self.reads + self.writes:
            for written, earlier in list(self.channel.writers.get(span.storage, {}).items()):
                if written.meets(span):
                    earlier.wait()
        storages = {span.storage for span in self.writes}
        readers = list(_being_read.values()) if poisons else []
        check_inputs(each for each in readers if any(s.storage in storages for s in each.reads))

    def has_other_inputs(self) -> bool:
        # FSDP frees them at once, and CUDA's allocator keeps the memory until the call has ended.
        is_kept = list(map(span_of, self.inputs)) == self.reads
        return is_kept and digest(self.inputs) != self.inputs_as_posted

    def ask(self, timeout: Timeout, asked_for: bool, collects: bool) -> bytearray:
        fields = {
            "seconds": min(timeout.seconds, LONGEST_TIMEOUT_SECONDS),
            "asked_for": asked_for,
            "collects": collects,
        }
        return hub.ask("wait", number=self.number, **fields, stack=hub.stack())

    def complete(self, asked_for: bool) -> None:
        if _in_flight.pop(self.number, None) is None:
            return
        del self.channel.in_flight[self.number]
        for span in self.writes:
            self.channel.writers.get(span.storage, {}).pop(span, None)
            if not self.channel.writers.get(span.storage):
                self.channel.writers.pop(span.storage, None)
        with torch._C.DisableTorchFunction():
            check_inputs(_being_read.values())
            reply = self.ask(self.time_limit, asked_for, collects=True)
            if reply == EXPIRED:
                self.error = self.time_limit.expire(self.operation)
                return
            if not reply:
                self.error = dist.DistBackendError(
                    "Connection closed by peer: a rank of this process group has died"
                )
                return
            if digest(self.outputs) != self.outputs_as_posted:
                hub.ask("edited", number=self.number, input=False)
            for output, values in zip(self.outputs, self.values(unpack(reply))):
                # One made in inference mode may be written only there.
                with torch.inference_mode(output.is_inference()):
                    output.copy_(values.view(output.shape))
        self.inputs = self.outputs = []

    def wait(self, timeout: Any = None) -> bool:
        if timeout and self.number in _in_flight:
            own = Timeout(timeout.total_seconds(), self.time_limit.is_nccl, is_of_wait=True)
            if own.is_nccl:
                self.time_limit = own
            elif self.ask(own, asked_for=False, collects=False) == EXPIRED:
                # Gloo's call goes on, and can be waited for again.
                raise own.expire(self.operation)
        # NCCL runs a group's calls in order, and ZeRO-3 relies on it.
        works = self.channel.in_flight.values()
        for work in list(itertools.takewhile(lambda each: each.number <= self.number, works)):
            work.complete(asked_for=work is self)
        if self.error is not None:
            raise self.error
        return True

    def is_completed(self) -> bool:
        if self.number not in _in_flight:
            return True
        longer = min(max(2 * Polling.seconds, SHORTEST_POLL_SECONDS), LONGEST_POLL_SECONDS)
        Polling.seconds = longer if hub.requests == Polling.requests else 0.0
        if not hub.ask("poll", number=self.number, seconds=Polling.seconds, stack=hub.stack()):
            Polling.requests = hub.requests
            return False
        # An error is for wait() to raise.
        with contextlib.suppress(dist.DistBackendError):
            self.wait()
        return True

    def exception(self) -> Exception | None:
        return self.error


def complete_all() -> None:
    for work in list(_in_flight.values()):
        work.wait()
