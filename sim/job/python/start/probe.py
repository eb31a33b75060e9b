"""Tells sim/job/start/probe.cc of each Python that the command starts, and stops the ranks.

A rank is a process that a launcher has given a LOCAL_RANK, that joins a process group, or that
steps an optimizer.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import time
from typing import Any, NoReturn

from .. import patches
from ..device import count
from ..on_import import when_imported
from ..patches import Patch, constant
from ..sources import is_installed
from . import launchers, program

SETTINGS_VARIABLE = "DERAIL_PROBE"
PARENT_VARIABLE = "DERAIL_PARENT"
OWN_VARIABLES = (SETTINGS_VARIABLE, PARENT_VARIABLE, "DERAIL_PYTHONPATH")

_settings: dict[str, Any] = {}
# As this process was when it started.
_self: dict[str, Any] = {}


def tell(report: dict[str, Any]) -> None:
    with open(_settings["reports"], "wb") as pipe:
        fcntl.flock(pipe, fcntl.LOCK_EX)
        pipe.write(json.dumps(report, ensure_ascii=False).encode(errors="replace") + b"\n")


def tell_and_stop(report: dict[str, Any]) -> NoReturn:
    tell(report)
    while True:
        signal.pause()


def be_rank(rank: int, size: int) -> NoReturn:
    if str(os.getpid()) != _self["id"].split()[0]:
        text = (
            "the job trains in a process that it has forked, which derail cannot take for a rank. "
            'Use multiprocessing\'s start method "spawn"'
        )
        tell_and_stop({"refused": text})
    # Without a number, it expects a launcher's variables.
    rank, size = (rank, size) if min(rank, size) >= 0 else (0, 1)
    tell_and_stop({**_self, "rank": rank, "size": size, "gpus": count.gpus()})


def meet_on_one_machine(parameters: Any) -> Any:
    tell({**_self, "machines": parameters.min_nodes})
    return launchers.meet_alone(parameters)


PATCHES = [
    *launchers.LABELS,
    *launchers.on_joining(be_rank),
    *launchers.on_torchrun(meet_on_one_machine),
    # It trains alone, and only the probe shows such a process several GPUs.
    Patch("torch.nn:DataParallel.__init__", constant(lambda *_, **__: be_rank(0, 1))),
]


def prepare_torch(_: Any) -> None:
    from .. import hub
    from ..device import machine

    try:
        with hub.own_work():
            machine.install(_settings["gpu"])
            patches.apply(PATCHES)
            launchers.on_stepping(lambda: be_rank(0, 1))
    except hub.Refused as refusal:
        tell_and_stop({"refused": str(refusal)})


def if_text(value: str) -> str | None:
    return value if value == value.encode(errors="replace").decode() else None


def describe_self() -> dict[str, Any]:
    options, arguments = program.own_command()
    label = program.own_label(arguments)
    parent = os.environ.get(PARENT_VARIABLE, "")
    return {
        "id": f"{os.getpid()} {time.monotonic_ns()}",
        "parent": parent,
        "is_grandchild": parent.partition(" ")[0] not in (str(os.getppid()), str(os.getpid())),
        "is_installed": is_installed(arguments),
        "is_spawned": program.SPAWNED in arguments,
        "label": label,
        "python": [sys.executable, *options],
        "arguments": arguments,
        "directory": os.getcwd(),
        "variables": {
            name: if_text(value) for name, value in os.environ.items() if name not in OWN_VARIABLES
        },
    }


def main() -> None:
    _settings.update(json.loads(os.environ[SETTINGS_VARIABLE]))
    if not _settings["has_nproc"] and (visible := os.environ.get(count.VISIBLE)):
        os.environ[count.VARIABLE] = str(len(visible.strip(",").split(",")))
    _self.update(describe_self())
    local_rank = os.environ.get("LOCAL_RANK")
    # Helpers that a rank starts inherit its variables.
    is_helper = _self["arguments"][0] == "-c"
    if local_rank not in (None, _settings["local_rank"]) and not is_helper:
        numbers = [os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
        rank, local, size = (int(each) if each.isdigit() else 0 for each in numbers)
        own = os.environ.get("LOCAL_WORLD_SIZE", os.environ.get("LOCAL_SIZE", ""))
        if own.isdigit() and local < int(own) < size and size % int(own) == 0:
            # Its launcher starts the ranks of one machine.
            _self["machines"] = size // int(own)
            be_rank(local, int(own))
        if size > max(rank, local):
            be_rank(max(rank, local), size)
    tell(_self)
    os.environ[PARENT_VARIABLE] = _self["id"]
    patches.apply(launchers.LABELS)
    when_imported("torch", prepare_torch)
