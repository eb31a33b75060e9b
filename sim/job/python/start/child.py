"""Gives a Python that a job starts the clock, the GPUs and the seeds that its ranks have."""

from __future__ import annotations

import faulthandler
import functools
import json
import os
import random
import signal
import zlib
from typing import Any

from . import program, stand_in

# What a rank tells its children.
SETTINGS_VARIABLE = "DERAIL_CHILD"


def write_stacks_to(path: str) -> None:
    from .. import hub

    opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(opened, hub.STACKS_DESCRIPTOR)
    os.close(opened)
    # A process without the handler ignores this signal.
    faulthandler.register(signal.SIGURG, hub.STACKS_DESCRIPTOR, all_threads=False)


def prepare_torch(on_gpu: bool, seed: int, torch: Any) -> None:
    from .. import hub, patches
    from ..device import machine
    from ..patch_table import TABLE
    from . import guard, launchers

    with hub.own_work():
        machine.install(on_gpu)
        patches.apply(TABLE["a child of a rank"])
        launchers.on_stepping(guard.steps)
        torch.manual_seed(seed)


def prepare(settings: dict[str, Any], seed: int) -> None:
    # Not at the top, since a stand-in needs none of it.
    from .. import clock, hub, patches
    from ..on_import import when_imported
    from . import guard, host, launchers

    host.take_name(settings["host"])
    hub.connected, hub.rank, hub.ranks = True, settings["rank"], settings["ranks"]
    guard.expects_launch = bool(settings["stand_ins"])
    write_stacks_to(settings["stacks"])
    patches.apply([*clock.PATCHES, *host.PATCHES, *launchers.LABELS])
    random.seed(seed)
    when_imported("numpy.random", lambda module: module.seed(seed))
    when_imported("torch", functools.partial(prepare_torch, settings["gpu"], seed))


def main() -> None:
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    _, arguments = program.own_command()
    label = program.own_label(arguments)
    if ranks := stand_in.ranks_for(label, arguments, settings["stand_ins"]):
        stand_in.hand_over(ranks, arguments, settings["temporary"])
    words = [label] if program.SPAWNED in arguments else arguments
    name = " ".join(words).replace(settings["temporary"], "")
    prepare(settings, zlib.crc32(os.fsencode(name), settings["seed"]))
