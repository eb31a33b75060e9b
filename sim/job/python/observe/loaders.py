"""Follows each pass over a DataLoader, and finds out which passes the job trains on."""

from __future__ import annotations

import contextlib
import itertools
import re
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from .. import hub
from ..patches import Patch, around
from ..tensors import digest, generator_digests, observing
from .callers import is_a
from .objects import attributes_of, parts_of

MOST_INDEXES = 4096
# A sampler may draw for the first batch, so only later ones show whether the dataset does.
BATCHES_THAT_SHOW_DRAWS = range(1, 3)
SHUFFLER = re.compile("Random(Batch)?Sampler|Shuffl|LengthGrouped")


@dataclass(eq=False)
class Pass:
    """From a loader's first batch to its last: an epoch, as a rule."""

    number: int
    loader: Any
    # As sim/job/loader_log.h has them in LoaderFacts.
    facts: dict[str, Any] = field(default_factory=dict)
    # Those that the sampler has given, for batches that have not come yet.
    requested: deque[list[str]] = field(default_factory=deque)
    # Those of the batches since the last step.
    delivered: list[str] = field(default_factory=list)
    batches: int = 0
    backwards_at_first_batch: int = 0
    is_trained_on: bool = False


def is_stream(loader: Any) -> bool:
    return isinstance(loader.dataset, torch.utils.data.IterableDataset)


def orderers_of(loader: Any) -> list[Any]:
    """The objects that decide the order of its samples."""
    if is_stream(loader):
        return list(parts_of(loader.dataset))
    return list(parts_of(loader._index_sampler, but=loader.dataset))


def shuffles(orderers: list[Any]) -> bool:
    told = [attributes_of(each).get("shuffle") for each in orderers]
    if any(each is True for each in told) or any(
        SHUFFLER.search(kind.__name__) for each in orderers for kind in type(each).__mro__
    ):
        return True
    has_epochs = any(
        isinstance(each, torch.utils.data.Sampler) and hasattr(type(each), "set_epoch")
        for each in orderers
    )
    return has_epochs and not any(each is False for each in told)


def size_of(dataset: Any) -> int:
    with contextlib.suppress(Exception):
        return len(dataset)
    return 0


def selection_of(dataset: Any) -> str:
    """Changes if a random split picks other samples."""
    subsets = (each for each in parts_of(dataset) if isinstance(each, torch.utils.data.Subset))
    return digest([size_of(dataset), *(each.indices for each in subsets)])


def facts_of(loader: Any) -> dict[str, Any]:
    orderers = orderers_of(loader)
    owns = [attributes_of(each) for each in orderers]
    epochs = (own.get("epoch", own.get("_epoch")) for own in owns)
    return {
        "selection": "" if is_stream(loader) else selection_of(loader.dataset),
        "epoch": next((each for each in epochs if isinstance(each, int)), -1),
        "is_stream": is_stream(loader),
        "shuffles": shuffles(orderers),
        "draws": False,
        "drops_last": bool(loader.drop_last or any(own.get("drop_last") for own in owns)),
        "is_stateful": is_a(loader, "torchdata", "StatefulDataLoader"),
    }


class Loaders:
    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        # Those that have given a batch since the last forward.
        self.fetched: list[Pass] = []
        self.backwards = 0
        # The last that the job has trained on.
        self.current: Pass | None = None
        # By id. They are kept, so that no other gets that id.
        self.trained_datasets: dict[int, Any] = {}
        # For the data check: gets a pass, what has happened in it, and the batch with its indexes.
        self.listener: Callable[..., None] = lambda *_: None

    def begin(
        self, call: Callable[..., Any], batches: Any, loader: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """An iterator with workers that persist makes one pass after another."""
        if hub.connected:
            self.passes[batches] = Pass(next(self.numbers), loader)
        return call(batches, loader, *args, **kwargs)

    def request(self, call: Callable[[Any], Any], batches: Any) -> Any:
        index = call(batches)
        if (own := self.passes.get(batches)) and not is_stream(own.loader):
            indexes = index if isinstance(index, list) else [index]
            with observing():
                own.requested.append([str(each) for each in indexes])
        return index

    def take(self, call: Callable[[Any], Any], batches: Any) -> Any:
        if (own := self.passes.get(batches)) is None:
            return call(batches)
        looks = own.batches in BATCHES_THAT_SHOW_DRAWS and not own.loader.num_workers
        before = generator_digests() if looks else None
        try:
            batch = call(batches)
        except StopIteration:
            self.listener(own, "end")
            raise
        with observing():
            self.count_batch(own, batch)
            own.facts["draws"] |= looks and generator_digests() != before
        return batch

    def count_batch(self, own: Pass, batch: Any) -> None:
        if not own.batches:
            own.facts, own.backwards_at_first_batch = facts_of(own.loader), self.backwards
            self.listener(own, "begin")
        own.batches += 1
        indexes = own.requested.popleft() if own.requested else []
        own.delivered = [*own.delivered, *indexes][-MOST_INDEXES:]
        self.listener(own, "batch", batch, indexes)
        if own not in self.fetched:
            self.fetched.append(own)
        # The forward that got its batch may have been a teacher's, or no module's.
        if self.backwards > own.backwards_at_first_batch:
            self.train_on(own)

    def reach_model(self) -> list[Pass]:
        """At each forward that no other has made. Gives the passes that feed it."""
        fetched, self.fetched = self.fetched, []
        return fetched

    def train_on(self, own: Pass) -> None:
        self.current = own
        if not own.is_trained_on:
            own.is_trained_on = True
            self.trained_datasets[id(own.loader.dataset)] = own.loader.dataset
            self.listener(own, "trained")

    def describe_step(self) -> dict[str, Any] | None:
        if (own := self.current) is None:
            return None
        indexes, own.delivered = own.delivered, []
        return {**own.facts, "pass": own.number, "indexes": indexes}


loaders = Loaders()
ITERATOR = "torch.utils.data.dataloader:_BaseDataLoaderIter"
PATCHES = [
    Patch(f"{ITERATOR}.__init__", around(loaders.begin)),
    Patch(f"{ITERATOR}._reset", around(loaders.begin)),
    Patch(f"{ITERATOR}._next_index", around(loaders.request)),
    Patch(f"{ITERATOR}.__next__", around(loaders.take)),
    Patch("torch.utils.data:DataLoader._index_sampler"),
]
