"""Tells derail why a rank fails, also where multiprocessing would keep that to itself."""

from __future__ import annotations

import os
import re
import sys
import traceback
from typing import Any, Callable, NoReturn

from .. import hub
from ..patches import Patch, around, constant
from . import guard

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))

# Ends this process, as Handover.leave does.
leave: Callable[[int], NoReturn] = os._exit
# The process that has told of its failure. What follows from that is not its cause.
_told_by: int | None = None


def report(error: BaseException) -> None:
    global _told_by
    if _told_by == os.getpid():
        return
    _told_by = os.getpid()
    # mp.spawn and Hydra turn an exception into an exit.
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        error = error.__context__ or error
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    hub.ask(
        "refused" if isinstance(error, hub.Refused) else "fails",
        text=printable(str(error) if isinstance(error, hub.Refused) else described(error)),
        stack="".join(hub.frame_line(frame.f_code, line) for frame, line in frames),
    )
    if not isinstance(error, (hub.Refused, SystemExit)):
        start = error.__traceback__
        while start and start.tb_frame.f_code.co_filename.startswith(OWN_FOLDER):
            start = start.tb_next
        sys.excepthook(type(error), error.with_traceback(start), start)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def printable(text: str) -> str:
    # An error that is passed on from a worker or a peer has its cause in its last line.
    _, newline, last = text.rstrip().rpartition("\n")
    short = text[:2000] + (newline + last[:2000] if newline and len(text) > 2000 else "")
    without_colours = re.sub(r"\x1b\[[0-9;]*m", "", short)
    return without_colours.encode(errors="backslashreplace").decode()


def run_and_report(run: Callable[[Any], None], process: Any) -> None:
    try:
        run(process)
    except BaseException as error:
        if os.getpid() == guard.rank_process and getattr(error, "code", True):
            report(error)
        raise


PATCHES = [
    Patch("multiprocessing.process:BaseProcess.run", around(run_and_report)),
    Patch("os:_exit", constant(lambda status: leave(status))),
    # It would get a signal when its server gives way to a copy.
    Patch("torch.multiprocessing.spawn:_prctl_pr_set_pdeathsig", constant(constant(None))),
]
