"""Calls each public function of torch.distributed and of its stores, on 3 ranks.

It sends what each gave to the Unix socket $INBOX, with the functions that it does not know.
"""

import contextlib
import inspect
import json
import os
import socket
import sys
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

warnings.simplefilter("ignore")
FOLDER, PORT = sys.argv[1], int(sys.argv[2])
SHORT = timedelta(milliseconds=50)
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
after, before = (rank + 1) % size, (rank - 1) % size
seen = {}


def record(name, call):
    try:
        result = call()
    except Exception as error:
        is_lacking = any(words in str(error).lower() for words in ("support", "cannot use"))
        result = "unsupported" if is_lacking else type(error).__name__
    seen.setdefault(name, []).append(repr(result))


def check(name, use, owner=dist, label=""):
    """`use` gets the function, if this torch has it."""
    kinds = [kind for kind in (dist.Store, dist.ProcessGroup) if isinstance(owner, kind)]
    if hasattr(kinds[0] if kinds else owner, name):
        record(label + name, lambda: use(getattr(owner, name)))


def own(count=2 * size, dtype=torch.float32):
    return (torch.arange(count) + 10 * rank + 1).to(dtype)


def zeros(count=2 * size):
    return torch.zeros(count)


def several(make=zeros):
    return [make() for _ in range(size)]


def parts():
    return [own() * (each + 1) for each in range(size)]


def into(output, *more, **options):
    """For a function whose first argument is its output."""
    return lambda function: (function(output, *more, **options), output)


def described(group):
    if not isinstance(group, dist.ProcessGroup):
        return group
    dist.all_reduce(total := own(), group=group)
    names = group.name(), group._get_backend_name(), group.group_name, group.group_desc
    devices = sorted(device.type for device in group._device_types)
    return group.rank(), dist.get_process_group_ranks(group), total, devices, names


def barriers():
    """These go first: now and then, Gloo's barrier raises the error of the call before it."""
    check("barrier", lambda barrier: (barrier(), barrier(async_op=True).wait()))
    check("monitored_barrier", lambda barrier: barrier())


def reductions():
    for name in ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
        dtype = torch.int64 if name.startswith("B") else torch.float32
        check("all_reduce", into(own(dtype=dtype), getattr(dist.ReduceOp, name)), label=f"{name} ")
    for dtype in (torch.bool, torch.uint8, torch.bfloat16, torch.complex64, torch.float8_e4m3fn):
        check("all_reduce", into(own(dtype=dtype)))
    check("all_reduce", into(own(dtype=torch.int64), dist.ReduceOp.AVG), label="whole AVG ")
    check("all_reduce", into(torch.tensor([4e4]).half(), dist.ReduceOp.AVG), label="large AVG ")
    check("all_reduce", into(zeros(0)))
    check("all_reduce", into(own().view(2, -1).t()))
    check("all_reduce", into(functional.all_reduce(own(), "sum", dist.group.WORLD)))
    check("all_reduce_coalesced", into([own(), own(1)]))
    # What it leaves on the other ranks is not defined.
    check("reduce", lambda reduce: into(own(), 1)(reduce) if rank == 1 else reduce(own(), 1))
    check("reduce_scatter", into(zeros(), parts()))
    for name in ("reduce_scatter_tensor", "reduce_scatter_single"):
        check(name, into(zeros(2), own()))


def moves():
    check("broadcast", into(own(), 1))
    check("all_gather", into(several(), own()))
    check("all_gather_coalesced", into(several(lambda: [zeros(), zeros(1)]), [own(), own(1)]))
    for name in ("all_gather_into_tensor", "all_gather_single"):
        check(name, into(zeros(2 * size), own(2)))
    rows = several() if rank == 2 else None
    check("gather", lambda gather: (gather(own(), rows, 2), rows))
    for name in ("gather_into_tensor", "gather_single"):
        whole = zeros(2 * size) if rank == 2 else None
        check(name, lambda gather, whole=whole: (gather(own(2), whole, 2), whole))
    check("scatter", into(zeros(), parts() if rank == 1 else None, 1))
    check("all_to_all", into(several(), parts()))
    check("all_to_all_single", into(zeros(), own()))
    check("all_to_all_single", into(zeros(size * rank), own(3), [rank] * size, [0, 1, 2]))
    check("all_to_all_single", into(zeros(4), own(4)))


def objects():
    check("all_gather_object", into([None] * size, {"rank": rank}))
    check("broadcast_object_list", into([rank, "text" * rank], 2))
    check("scatter_object_list", into([None], ["a", ["b"], 3], 0))
    found = [None] * size if rank == 0 else None
    check("gather_object", lambda gather: (gather(str(rank), found), found))
    check("send_object_list", lambda send: rank == 0 and send([1, "two"], 1))
    check("recv_object_list", lambda recv: rank == 1 and into([None, None], 0)(recv))


def pairs():
    check("send", lambda send: rank == 0 and send(own(), 2))
    check("recv", lambda recv: rank == 2 and into(zeros(), 0)(recv))
    sending = [dist.isend(own() + tag, after, tag=tag) for tag in (1, 2)]
    for tag in (2, 1):
        got = zeros()
        check("irecv", lambda recv, got=got, tag=tag: (recv(got, before, tag=tag).wait(), got))
    record("isend", lambda: [work.wait() for work in sending])
    batch = [dist.P2POp(dist.isend, own(), after), dist.P2POp(dist.irecv, got := zeros(), before)]
    check("batch_isend_irecv", lambda start: ([work.wait() for work in start(batch)], got))


def handles():
    work = dist.all_reduce(own(), async_op=True)
    while not work.is_completed():
        pass
    record("Work", lambda: (work.wait(), work.result(), work.get_future().wait()))
    with dist._coalescing_manager():
        tensors = [own(), own(1)]
        for tensor in tensors:
            dist.all_reduce(tensor)
    record("coalescing", lambda: tensors)
    world = dist.group.WORLD
    record("functional", lambda: functional.all_gather_tensor(own(), 0, world) + 0)
    record("functional", lambda: functional.reduce_scatter_tensor(own(), "sum", 0, world) + 0)
    record("functional", lambda: functional.all_to_all_single(own(), None, None, world) + 0)
    record("functional", lambda: functional.broadcast(own(), 1, world) + 0)


def groups():
    ends = dist.new_group([0, 2], group_desc="the ends")
    record("new_group", lambda: [described(ends), described(dist.group.WORLD)])
    # torch names this one by chance: "undefined" once any plug-in has been imported.
    record("new_group", lambda: described(dist.new_group(backend="cpu:gloo"))[:-1])
    if rank != 1:
        check("broadcast", into(own(), 2, ends))
    check("new_subgroups", lambda make: described(make(1)[0]))
    check("new_subgroups_by_enumeration", lambda make: described(make([[0], [1, 2]])[0]))
    check("split_group", lambda split: described(split(split_ranks=[[0], [1, 2]])))
    check("shrink_group", lambda shrink: shrink([1]))
    check("init_device_mesh", lambda make: make("cpu", (size, 1)).get_group(0).size())
    check("get_global_rank", lambda find: rank != 1 and find(ends, 1))
    check("get_group_rank", lambda find: rank != 1 and find(ends, 2))
    check("get_process_group_ranks", lambda find: find(dist.group.WORLD))
    check("get_backend_impl", lambda find: find().name())
    check("set_timeout", lambda change: change(timedelta(minutes=1)))
    check("_set_pg_timeout", lambda change: change(timedelta(minutes=2)), dist.distributed_c10d)
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    record("_get_backend", lambda: (backend.name(), backend.rank(), backend.options._timeout))
    check("get_group_store", lambda find: find().add(f"own {rank}", 2), dist.group.WORLD)
    check("destroy_process_group", lambda destroy: (destroy(ends), dist.get_pg_count()))


def settings():
    for name in (
        *("get_backend", "get_backend_config", "get_debug_level", "get_node_local_rank"),
        *("get_pg_count", "get_rank", "get_world_size", "is_available", "is_initialized"),
        *("is_torchelastic_launched", "set_debug_level_from_env"),
        *(f"is_{backend}_available" for backend in ("gloo", "mpi", "nccl", "ucc", "xccl")),
    ):
        check(name, lambda function: function())
    check("get_default_backend_for_device", lambda find: find("cpu"))
    check("is_backend_available", lambda function: function("gloo"))
    check("set_debug_level", lambda change: change(dist.DebugLevel.OFF))
    check("supports_complex", lambda function: function(dist.ReduceOp.MAX))
    check("breakpoint", lambda stop: stop(skip=1))
    with dist.record_comm("name") if hasattr(dist, "record_comm") else contextlib.nullcontext():
        record("record_comm", lambda: into(own())(dist.all_reduce))
    check("register_rendezvous_handler", lambda add: add("own", lambda url, **_: iter([url])))
    check("rendezvous", lambda meet: next(meet("own://here")))
    check("rendezvous", lambda meet: next(meet(f"file://{FOLDER}/meet", rank, size))[1:])
    check("rendezvous", lambda meet: next(meet("tcp://127.0.0.1:1")))


def use_store(label, store, has_queues=True):
    """Only rank 0 changes keys that are its own, so that no result depends on an order."""

    def use(name, *arguments):
        check(name, lambda method: method(*arguments), store, label)

    if rank == 0:
        count = store.num_keys()
        use("set", "a", "1")
        use("set", "empty", b"")
        use("add", "a", 2)
        use("append", "b", "x")
        use("append", "b", b"\0y")
        for key, expected in (("c", "old"), ("c", ""), ("c", "other"), ("c", "new")):
            use("compare_set", key, expected, "new" if expected != "new" else "newer")
        use("multi_set", ["d", "e"], ["4", "5"])
        use("multi_get", ["a", "b", "c", "d", "empty"])
        use("delete_key", "d")
        use("delete_key", "d")
        use("check", ["a", "d"])
        use("check", ["a", "empty"])
        use("has_extended_api") if has_queues else None
        check("num_keys", lambda method: method() - count, store, label)
        check(
            "list_keys", lambda keys: sorted(key for key in keys() if len(key) == 1), store, label
        )
        check("clone", lambda clone: clone().get("a"), store, label)
    if rank == 0 and has_queues:
        use("wait", ["d"], SHORT)
        use("queue_push", "queue", "first")
        use("queue_push", "queue", "second")
        use("queue_len", "queue")
        use("check", ["queue"])
        for blocks in (True, False, False):
            use("queue_pop", "queue", blocks)
        use("set_timeout", SHORT)
        use("get", "d")
        record(label + "timeout", lambda: store.timeout)
        use("set_timeout", timedelta(minutes=5))
    dist.barrier()
    store.set(f"from {rank}", str(rank))
    use("wait", [f"from {each}" for each in range(size)])
    use("get", f"from {after}")
    use("barrier", "all", size)
    kinds = (dist.Store, dist.TCPStore, dist.FileStore, dist.PrefixStore)
    record(label + "kind", lambda: [isinstance(store, kind) for kind in kinds])
    dist.barrier()


def stores():
    # By itself it would listen on every interface.
    listener = socket.create_server(("127.0.0.1", PORT)).detach() if rank == 0 else None
    # Older torch takes a listener only without libuv, and has no queues, which need that.
    options = {"master_listen_fd": listener, "use_libuv": hasattr(dist.Store, "queue_push")}
    tcp = dist.TCPStore("127.0.0.1", PORT, size, is_master=rank == 0, **options)
    dist.barrier()
    use_store("Store.", tcp)
    use_store("prefixed ", prefixed := dist.PrefixStore("under", tcp))
    use_store("the group's ", dist.distributed_c10d._get_default_store())
    use_store("in a file ", dist.FileStore(f"{FOLDER}/store", size), has_queues=False)
    record("TCPStore", lambda: (tcp.host, tcp.port, prefixed.underlying_store.get("under/a")))
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group("gloo", store=prefixed, rank=rank, world_size=size)
    record("init_process_group", lambda: described(dist.group.WORLD))
    dist.barrier()


def unknown(owner, label=""):
    names = [name for name in dir(owner) if not name.startswith("_") and name != "reduce_op"]
    functions = [label + name for name in names if inspect.isroutine(getattr(owner, name))]
    return sorted(set(functions) - set(seen))


dist.init_process_group("gloo")
for part in (barriers, reductions, moves, objects, pairs, handles, groups, settings, stores):
    part()
if rank == 0:
    seen["unknown"] = unknown(dist) + unknown(dist.Store, "Store.")
with socket.socket(socket.AF_UNIX) as inbox:
    inbox.connect(os.environ["INBOX"])
    inbox.sendall(json.dumps({f"rank {rank}: {name}": seen[name] for name in seen}).encode())
dist.destroy_process_group()
