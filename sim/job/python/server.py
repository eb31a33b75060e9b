"""Does a job's imports once, then forks a rank for each connection."""

from __future__ import annotations

import gc
import importlib
import io
import json
import os
import select
import signal
import socket
import sys
import weakref
from typing import Any, NoReturn

from . import clock, hub, late_imports, patches, sources
from .early_imports import Arguments, Share, import_early
from .start import guard, host, launchers, program
from .start.stand_in import FREE_DESCRIPTORS

WARMING_STEPS = 10
# torch imports these on the first step of an optimizer, a DataLoader or a checkpoint.
SHARED_BY_RANKS = ["torch._dynamo", "torch.distributed.checkpoint", "numpy.random"]
# Descriptors that only hold a place, until a rank is forked.
_reserved: list[int] = []


def warm_up() -> None:
    """torch sets much up on first use, which each rank would otherwise do anew."""
    import torch

    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(WARMING_STEPS):
        layer(torch.ones(2, 2)).sum().backward()
        optimizer.step()
        torch.save(optimizer.state_dict(), io.BytesIO())


def keep_operators_at_exit() -> None:
    """To unregister torch's operators would be a fifth of what a small rank costs."""
    from torch.library import Library

    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        if (found := finalizer.peek()) and isinstance(found[0], Library):
            finalizer.atexit = False


def prepare(on_gpu: bool) -> None:
    """What the servers of all ranks share."""
    from .device import machine
    from .observe import steps
    from .patch_table import TABLE

    machine.install(on_gpu)
    for each in late_imports.imports_of(SHARED_BY_RANKS):
        each()
    patches.apply(TABLE["every job"])
    patches.verify([*TABLE["gradients check"], *TABLE["data check"]])
    if not on_gpu:
        warm_up()
    steps.install()
    launchers.on_stepping(guard.steps)


class Server:
    """`job` is that of sim/job/servers.cc."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.ranks = {each["rank"]: each for each in job["ranks"]}
        self.share = Share({rank: each["variables"] for rank, each in self.ranks.items()})
        # The path of a socket may be only 107 bytes long.
        self.folder = os.open(job["scratch"], os.O_PATH)
        self.listeners: dict[socket.socket, tuple[str, int]] = {}

    def address(self, kind: str, index: int, rank: int) -> str:
        return f"/proc/self/fd/{self.folder}/{kind}-{index}-{rank}"

    def do_imports(self, found: sources.Sources) -> None:
        from .adapters import ADAPTERS

        late = [name for adapter in ADAPTERS for name in adapter.imported_late]
        imports = found.library_imports()
        if found.before_shadowing is None:
            mentioned = [name for name in late if found.mention(name.encode())]
            imports += late_imports.imports_of(mentioned)
        import_early(imports, self.share, self.job["scratch"])

    def listen(self, announce: int) -> None:
        for kind in ("modules", "orders"):
            for rank in self.share.ranks:
                listener = socket.socket(socket.AF_UNIX)
                listener.bind(self.address(kind, self.job["index"], rank))
                listener.listen(1024)
                self.listeners[listener] = kind, rank
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        sys.stdout.flush()
        keep_operators_at_exit()
        gc.freeze()
        told = {"libraries": sources.library_folders(), "own": sorted(sources.own_code)}
        for _ in self.share.ranks:
            os.write(announce, json.dumps(told).encode() + b"\n")
        os.close(announce)

    def next_listener(self) -> socket.socket:
        """Modules come first, so that all jobs but the first find the same ones imported."""
        own = [each for each, (_, rank) in self.listeners.items() if rank in self.share.ranks]
        ready = select.select(own, [], [])[0]
        return min(ready, key=self.listeners.__getitem__)

    def serve(self) -> NoReturn:
        while True:
            listener = self.next_listener()
            kind, rank = self.listeners[listener]
            with listener.accept()[0] as connection:
                with connection.makefile("rb") as lines:
                    line = lines.readline()
                if not line.endswith(b"\n"):
                    continue
                message = json.loads(line)
                if kind == "modules":
                    scratch = self.job["scratch"]
                    late_imports.import_all(**message, rank=rank, share=self.share, scratch=scratch)
                    gc.freeze()
                    continue
                if "reads" in message:
                    if os.fork() == 0:
                        from .saved import reader

                        reader.answer(connection, message["reads"])
                    continue
                told = self.ranks[rank].pop("tells", [])
                if os.fork() == 0:
                    self.become(rank, connection, message, told)

    def become(
        self, index: int, connection: socket.socket, order: dict[str, Any], told: list[int]
    ) -> NoReturn:
        from . import rank

        for listener in self.listeners:
            listener.close()
        for descriptor in _reserved:
            os.close(descriptor)
        self.share.keep({index})
        program.set_variables(order["variables"])
        hub.rank, hub.ranks = index, order["size"]
        servers = [self.address("modules", each, index) for each in told]
        rank.live(connection, order, self.job, late_imports.Watcher(servers) if told else None)


def reserve_descriptors() -> None:
    while (taken := os.open(os.devnull, os.O_RDONLY)) in FREE_DESCRIPTORS:
        _reserved.append(taken)
    os.close(taken)


def main(job: dict[str, Any]) -> None:
    reserve_descriptors()
    announce = os.dup(1)
    os.dup2(2, 1)
    program.set_variables(dict.fromkeys(job["unset"]))
    programs = [each["arguments"] for each in job["ranks"]]
    sys.path[:] = [each for each in sys.path if each not in (job["scratch"], "")]
    program.path.set_for(programs[0])
    # Where the parent writes the ranks' script in each job, the job's own code is the parent's.
    is_generated = "parent" in job and sources.main_file(programs[0]) is None
    found = sources.Sources([job["parent"]] if is_generated else programs, job["hints"])
    # Before torch, whose modules take these functions by name.
    patches.apply([*clock.PATCHES, *host.PATCHES])
    importlib.import_module("torch")
    try:
        with hub.own_work():
            prepare(job["gpu"])
            for module in (".rank", ".saved.reader"):
                importlib.import_module(module, __package__)
    except hub.Refused as refusal:
        os.write(announce, f"derail refuses: {' '.join(str(refusal).split())}\n".encode())
        sys.exit(1)
    sys.argv = Arguments(program.argv_of(programs[0]))
    if os.fork() == 0:
        server = Server(job)
        server.do_imports(found)
        server.listen(announce)
        server.serve()
    os.close(announce)

    # All servers end with this process, and this input ends with derail.
    sys.stdin.buffer.read()
    os._exit(0)
