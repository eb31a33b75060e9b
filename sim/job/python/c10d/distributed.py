"""Makes torch.distributed use derail's store and process group, whichever backend is asked for."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import hub
from ..patches import Patch, around, constant
from . import store
from .process_group import Group
from .work import Channel

_meetings = itertools.count()
# How often all ranks have made a default group. torch numbers its groups anew after each.
_worlds = 0


def rendezvous(
    original: Any, url: str, rank: int = -1, world_size: int = -1, **options: Any
) -> Iterator[Any]:
    """The ranks meet in derail, wherever the address points."""
    address = urlparse(url)
    if address.scheme not in ("env", "tcp", "file"):
        yield from original(url, rank, world_size, **options)
        return
    query = dict(parse_qsl(address.query))

    def given(value: int, name: str) -> int:
        variables = os.environ if address.scheme == "env" else {}
        text = value if value != -1 else query.get(name, variables.get(name.upper()))
        if text is None:
            missing = f"environment variable {name.upper()} expected, but not set"
            raise ValueError(
                f"Error initializing torch.distributed using {address.scheme}:// rendezvous: "
                + (missing if address.scheme == "env" else f"{name} parameter missing")
            )
        return int(text)

    rank, world_size = given(rank, "rank"), given(world_size, "world_size")
    is_alone = world_size < hub.ranks
    name = f"rendezvous {next(_meetings)}" + (f" of rank {hub.rank}" if is_alone else "")
    port = address.port or int(os.environ.get("MASTER_PORT") or 0)
    host = address.hostname or os.environ.get("MASTER_ADDR", "localhost")
    yield store.Store(name, dist.TCPStore, host=host, port=port), rank, world_size


def register(group: Group, backend: str, tag: str | None) -> None:
    world, name = c10d._world, group.group_name
    world.pg_map[group] = (backend, group.store)
    world.pg_names[group] = name
    world.pg_backend_config[group] = str(dist.BackendConfig(backend))
    world.pg_to_tag[group] = f"user:{tag}" if tag else f"ptd:{name}"
    for each in [world.pg_to_tag[group]] + ([] if tag else [""]):
        world.tags_to_pg.setdefault(each, []).append(group)
    c10d._register_process_group(name, group)


def members_of_world(rank: int, size: int) -> list[int]:
    """As derail numbers them. A rank may also make a world of its own."""
    if size != 1 and (rank, size) != (hub.rank, hub.ranks):
        raise hub.Refused(
            f"rank {hub.rank} of {hub.ranks} calls init_process_group as rank {rank} of {size}. "
            "derail starts the ranks itself: give their number with --nproc, and let the script "
            "read RANK and WORLD_SIZE"
        )
    return [hub.rank] if size == 1 else list(range(size))


def new_group(
    original: Any,
    size: int,
    index: int,
    ranks: list[int],
    backend: str,
    parent_store: Any,
    name: str,
    **options: Any,
) -> Any:
    if backend == "fake":
        # It reaches no other rank.
        return original(size, index, ranks, backend, parent_store, name, **options)
    tag = options.get("pg_tag")
    if tag and (existing := c10d._find_pg_by_ranks_and_tag(tag, ranks)):
        return existing, c10d._world.pg_map[existing][1]
    if ranks and dist.get_rank() not in ranks:
        return dist.GroupMember.NON_GROUP_MEMBER, None
    if backend == "mpi":
        raise hub.Refused('the backend "mpi" is not supported')
    everybody = members_of_world(dist.get_rank(), dist.get_world_size()) if ranks else []
    global _worlds
    _worlds += not ranks and size == hub.ranks
    group = Group(
        Channel(
            f"{name} of world {_worlds}",
            [everybody[each] for each in ranks] or members_of_world(index, size),
        ),
        index,
        dist.BackendConfig(backend).get_device_backend_map(),
        dist.PrefixStore(f"{name}/", parent_store),
        options["timeout"],
    )
    group.own_name = name
    group.description = options.get("group_desc") or group.description
    group.bound_device_id = options.get("device_id")
    register(group, backend, tag)
    return group, group.store


def split_group(
    parent_pg: Any = None,
    split_ranks: list[list[int]] | None = None,
    timeout: timedelta | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> Group | None:
    """That of older torch makes an NCCL group itself, and does not ask the parent."""
    if split_ranks is None:
        raise ValueError("split_ranks cannot be None")
    if not (device := dist.group.WORLD.bound_device_id):
        raise RuntimeError(
            "No device associated with the default pg, not safe to split any process groups"
        )
    parent = parent_pg or dist.group.WORLD
    own = next((sorted(ranks) for ranks in split_ranks if parent.rank() in ranks), [])
    group: Group | None = parent.split_group(own, timeout, group_desc=group_desc)
    if group is not None:
        group.bound_device_id = device
        register(group, c10d._world.pg_map[parent][0], None)
        members = [dist.get_global_rank(parent, each) for each in own]
        c10d._world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(members)}
    return group


C10D = "torch.distributed.distributed_c10d"
PRIVATE_NAMES = [
    "_find_pg_by_ranks_and_tag",
    "_register_process_group",
    "_world.pg_backend_config",
    "_world.pg_group_ranks",
    "_world.pg_map",
    "_world.pg_names",
    "_world.pg_to_tag",
    "_world.tags_to_pg",
]
SPLITTERS = [C10D, "torch.distributed", "torch.distributed.device_mesh"]
PATCHES = [
    Patch(f"{C10D}:_new_process_group_helper", around(new_group)),
    Patch(f"{C10D}:rendezvous", around(rendezvous)),
    Patch("torch.distributed:rendezvous", around(rendezvous)),
    *(
        Patch(f"{module}:split_group", constant(split_group))
        for module in ([] if hasattr(dist.ProcessGroup, "split_group") else SPLITTERS)
    ),
    # Newer torch gives each split group a recorder, which needs a backend in C++.
    Patch(f"{C10D}:_maybe_attach_flight_recorder", constant(constant(None)), adds=True),
    *store.PATCHES,
    *(Patch(f"{C10D}:{name}") for name in PRIVATE_NAMES),
]
