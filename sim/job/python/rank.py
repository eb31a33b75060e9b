"""The life of one rank, in a process that its server has just forked."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import gc
import json
import os
import random
import signal
import socket
import sys
import tempfile
import threading
from typing import Any, Callable, NoReturn

import torch

from . import clock, hub, patches, shadowing
from .c10d import work
from .late_imports import Watcher
from .observe import gradients, samples
from .observe.steps import observer
from .patch_table import TABLE
from .settings import merging
from .start import child, endings, guard, host, program
from .start.handover import Handover

PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
PR_SET_PTRACER = 0x59616D61
SECCOMP_MODE_FILTER = 2


class FilterProgram(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


def prctl(option: int, first: int, second: Any = 0) -> bool:
    library = ctypes.CDLL(None)
    second = ctypes.c_ulong(second) if isinstance(second, int) else ctypes.byref(second)
    zero = ctypes.c_ulong(0)
    return bool(library.prctl(option, ctypes.c_ulong(first), second, zero, zero) == 0)


def submit_to_tracer(connection: socket.socket, order: dict[str, Any]) -> None:
    os.access(hub.RELEASE_PATH, os.F_OK)
    os.setpgid(0, 0)
    # Only where Yama is on, which lets a process trace nothing but its descendants.
    prctl(PR_SET_PTRACER, order["tracer"])
    connection.sendall(f"{os.getpid()}\n".encode())
    if not connection.recv(1):
        os._exit(1)
    connection.close()
    code = bytes.fromhex(order["filter"])
    program = FilterProgram(len(code) // 8, code)
    if not prctl(PR_SET_NO_NEW_PRIVS, 1) or not prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program):
        os._exit(1)
    hub.connected = True


def redirect(path: str, flags: int, *descriptors: int) -> None:
    opened = os.open(path, flags, 0o600)
    for descriptor in descriptors:
        os.dup2(opened, descriptor)
    os.close(opened)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def run_job(find_command: Callable[[], list[str] | None]) -> int:
    try:
        if (arguments := find_command()) is not None:
            with shadowing.refusing_shadowed_packages():
                program.run(arguments)
    except SystemExit as error:
        if not error.code:
            return 0
        endings.report(error)
        return error.code if isinstance(error.code, int) else 1
    except BaseException as error:
        endings.report(error)
        return 1
    return 0


def finalize() -> None:
    """What Python does at its end, less the slow teardown of every module."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    sys.modules["__main__"].__dict__.clear()
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def run_parent(seed: int, arguments: list[str]) -> NoReturn:
    seed_generators(seed)
    status = run_job(lambda: arguments)
    finalize()
    os._exit(status)


def forced_variables(order: dict[str, Any], job: dict[str, Any]) -> dict[str, str]:
    for_children = {
        **{key: order[key] for key in ("stacks", "seed", "temporary", "host")},
        "rank": hub.rank,
        "ranks": hub.ranks,
        "gpu": job["gpu"],
        "stand_ins": order["start"]["stand_ins"],
    }
    return {
        **job["forced"],
        **({"HOSTNAME": order["host"]} if order["host"] else {}),
        "TMPDIR": order["temporary"],
        "DERAIL_PYTHONPATH": job["injected"],
        child.SETTINGS_VARIABLE: json.dumps(for_children),
    }


def take_command(handover: Handover) -> list[str] | None:
    arguments = handover.take_command()
    if "TORCHELASTIC_ERROR_FILE" in os.environ:
        os.environ["TORCHELASTIC_ERROR_FILE"] = f"{os.environ['TMPDIR']}/error-{hub.rank}.json"
    return arguments


def observe(asked: dict[str, Any]) -> None:
    """As sim::job::Observation has it."""
    if asked["samples"]:
        patches.apply(TABLE["data check"])
        samples.install()
    if asked["gradients"]:
        patches.apply(TABLE["gradients check"])
        observer.accountant = gradients.install(asked["gathers"], asked["states"], asked["form"])
    if asked["snapshots"]:
        patches.apply(TABLE["outputs check"])
    if (form := asked["form"]) is None:
        return
    patches.apply(TABLE["a form that is compared"])
    if not form["clips"]:
        patches.apply(TABLE["a form without clipping"])
    if form["merged"] > 1:
        merging.factor, merging.micro_batch = form["merged"], form["micro_batch"]
        patches.apply(TABLE["a form without accumulation"])


def live(
    connection: socket.socket, order: dict[str, Any], job: dict[str, Any], watcher: Watcher | None
) -> NoReturn:
    forced = forced_variables(order, job)
    os.environ.update(forced)
    tempfile.tempdir = None
    host.take_name(order["host"])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    redirect(os.devnull, os.O_RDONLY, 0)
    redirect(order["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 1, 2)
    child.write_stacks_to(order["stacks"])
    submit_to_tracer(connection, order)
    guard.rank_process, guard.expects_launch = os.getpid(), bool(order["start"]["stand_ins"])
    guard.is_guess = order["start"]["is_guess"]
    handover = Handover(order["start"], order["arguments"], forced, order["meeting_place"])
    hub.ask("thread")
    handover.start_parent(functools.partial(run_parent, order["seed"] + 1))
    if handover.listener is not None:
        endings.leave = handover.leave
        patches.apply(TABLE["a rank that the job starts"])
    work.poisons = order["observation"]["poison"]
    clock.hold_new_threads()
    for start in clock.thread_starters:
        start()
    observe(order["observation"])
    seed_generators(order["seed"])
    status = run_job(functools.partial(take_command, handover))
    if watcher is not None and os.getpid() == guard.rank_process:
        watcher.tell_servers()
    finalize()
    handover.leave(status)
