"""Virtual time, and threads that start one at a time."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from functools import partial
from typing import Any, Callable

from . import hub

# Scripts divide by elapsed time, so no two readings may be equal.
TICK_SECONDS = 1e-5

# Called in each new thread of a rank, before its own code.
thread_starters: list[Callable[[], Any]] = []


def install() -> None:
    real_time, real_sleep, real_monotonic = time.time, time.sleep, time.monotonic
    readings = itertools.count()
    slept = 0.0

    def now() -> float:
        if not hub.connected:
            return real_time()
        return hub.virtual_seconds() + TICK_SECONDS * next(readings)

    def sleep(seconds: float) -> None:
        nonlocal slept
        if not hub.connected or not seconds >= 0:
            return real_sleep(seconds)
        before = hub.virtual_seconds()
        hub.ask("sleep", seconds=min(float(seconds), 1e7), stack=hub.stack())
        if threading.current_thread() is threading.main_thread():
            slept += hub.virtual_seconds() - before
        return None

    # Like the originals, a partial does not become a method when a class holds it.
    time.time = partial(now)
    time.time_ns = partial(lambda: int(now() * 1e9))
    time.sleep = partial(sleep)
    # Timeouts of locks and pipes are real, and the standard library measures them with this.
    time.monotonic = partial(lambda: real_monotonic() + slept)


def hold_new_threads() -> None:
    """A new thread waits until the others have stopped, or its first steps would race with them."""
    rank_process, start_thread = os.getpid(), threading.Thread.start

    def origin() -> str:
        return getattr(threading.current_thread(), "derail_origin", "")

    def start_and_remember(self: Any) -> None:
        self.derail_origin = hub.stack() + origin()
        start_thread(self)

    def on_first_call(*_: Any) -> None:
        sys.setprofile(None)
        if os.getpid() == rank_process:
            hub.ask("thread", stack=origin())
        for start in thread_starters:
            start()

    threading.Thread.start = start_and_remember  # type: ignore[method-assign]
    threading.setprofile(on_first_call)
