"""Tells the data check of each sample that a loader gives, and of the draws that begin a pass."""

from __future__ import annotations

import inspect
import random
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Callable

import torch

from .. import hub
from ..patches import Patch, around, attribute
from ..tensors import MOST_NESTING, digest, generator_digests, observing
from .callers import is_a
from .indexes import note_batch
from .loaders import Pass, loaders, orderers_of, size_of
from .objects import attributes_of, parts_of


def columns_in(batch: Any, depth: int = 0) -> Iterator[Any]:
    """Tensors, arrays and lists of text, which have a row for each sample."""
    if isinstance(batch, torch.Tensor) or is_a(batch, "numpy", "ndarray"):
        yield from [batch] * (batch.ndim > 0)
    elif isinstance(batch, (list, tuple)) and batch and isinstance(batch[0], (str, bytes)):
        yield batch
    elif depth < MOST_NESTING:
        if not isinstance(batch, (list, tuple)):
            batch = (batch if isinstance(batch, Mapping) else attributes_of(batch)).values()
        for item in batch:
            yield from columns_in(item, depth + 1)


def rows_of(batch: Any, most: int) -> list[str]:
    """A digest of each sample. A batch that does not come apart counts as one."""

    def content(value: Any) -> Any:
        return value.tobytes() if hasattr(value, "tobytes") else value

    columns = list(columns_in(batch))
    if not columns:
        return []
    size = len(columns[0])
    if size > most:
        return [digest(map(content, columns))]
    columns = [each for each in columns if len(each) == size]
    return [digest(content(each[row]) for each in columns) for row in range(size)]


def stack_of(dataset: Any) -> str:
    """The line at which it makes a sample, and then the caller's."""
    is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
    method = getattr(type(dataset), "__iter__" if is_stream else "__getitem__")
    code = getattr(inspect.unwrap(method), "__code__", None)
    return (hub.frame_line(code, code.co_firstlineno) if code else "") + hub.stack()


def describe_loader(own: Pass) -> dict[str, Any]:
    loader = own.loader
    owns = [attributes_of(each) for each in orderers_of(loader)]
    shares = (each.get("num_replicas", each.get("num_processes")) for each in owns)
    return {
        "facts": own.facts,
        "dataset": id(loader.dataset),
        "name": type(loader.dataset).__name__,
        "size": 0 if own.facts["is_stream"] else size_of(loader.dataset),
        "workers": loader.num_workers,
        "splits": any(isinstance(each, int) and each > 1 for each in shares),
        "replaces": any(each.get("replacement") is True for each in owns),
        "stack": hub.stack(),
    }


@observing()
def tell(own: Pass, event: str, batch: Any = None, indexes: Any = ()) -> None:
    fields = describe_loader(own) if event == "begin" else {}
    if event == "batch":
        most = len(indexes) or own.loader.batch_size or 0
        fields = {"indexes": indexes, "rows": rows_of(batch, most)}
        note_batch(own, columns_in(batch), indexes)
    hub.ask("loader", event=event, number=own.number, **fields)


def next_draws(generator: Any) -> list[Any]:
    """Its state would not do: seeds that differ only past 32 bits give the same numbers."""
    return [torch.rand(4, generator=generator.clone_state(), device=generator.device)]


def generators_in(fetcher: Any) -> dict[str, tuple[Any, str]]:
    """By name: what tells whether it has been replaced or seeded, and its state."""
    found: dict[str, tuple[Any, str]] = {
        name: (seedings.get(name), state) for name, state in generator_digests().items()
    }
    found["torch"] = torch.initial_seed(), digest(next_draws(torch.default_generator))
    for each in parts_of([fetcher.dataset, fetcher.collate_fn]):
        if isinstance(each, torch.Generator):
            mark, state = each.initial_seed(), next_draws(each)
        elif isinstance(each, random.Random) and not isinstance(each, random.SystemRandom):
            mark, state = None, [each.getstate()]
        elif is_a(each, "numpy", "Generator") or is_a(each, "numpy", "RandomState"):
            mark, state = None, [each.__reduce__()[2] or each.bit_generator.state]
        else:
            continue
        found[f"its own {type(each).__name__} #{id(each)}"] = mark, digest(state)
    return found


def watch_first_fetch(fetch: Callable[..., Any], fetcher: Any, indexes: Any) -> Any:
    """In the process that makes the batch. Each worker has a new fetcher in each pass."""
    if fetcher in begun:
        return fetch(fetcher, indexes)
    begun.add(fetcher)
    with observing():
        before = generators_in(fetcher)
    batch = fetch(fetcher, indexes)
    with observing():
        worker = torch.utils.data.get_worker_info()
        for name, (mark, state) in generators_in(fetcher).items():
            # A dataset that seeds a generator for a sample means to make that sample again.
            if name in before and before[name][0] == mark and before[name][1] != state:
                hub.ask(
                    "loader",
                    event="draws",
                    dataset=id(fetcher.dataset),
                    worker=worker.id if worker else 0,
                    generator=name.partition(" #")[0],
                    state=before[name][1],
                    stack=stack_of(fetcher.dataset),
                )
    return batch


def count_seeding(name: str) -> Callable[..., Any]:
    def seed(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        seedings[name] = seedings.get(name, 0) + 1
        return call(*args, **kwargs)

    return seed


def install() -> None:
    loaders.listener = tell


seedings: dict[str, int] = {}
begun: weakref.WeakSet[Any] = weakref.WeakSet()
FETCHERS = "torch.utils.data._utils.fetch"
PATCHES = [
    Patch(f"{FETCHERS}:_MapDatasetFetcher.fetch", around(watch_first_fetch)),
    Patch(f"{FETCHERS}:_IterableDatasetFetcher.fetch", around(watch_first_fetch)),
    attribute(f"{FETCHERS}:_BaseDatasetFetcher.collate_fn"),
    *(Patch(f"{name}:seed", around(count_seeding(name))) for name in ("random", "numpy.random")),
]
