"""How a rank comes by its command in a job: from derail, or from a stand-in."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import sys
from typing import Any, Callable, NoReturn

from .. import hub
from . import guard, program, stand_in
from .stand_in import FREE_DESCRIPTORS

_exit = os._exit
SLEEP = """import sys, time
units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
for word in sys.argv[1:]:
    time.sleep(float(word[:-1]) * units[word[-1]] if word[-1] in units else float(word))
"""


def make_sleep_virtual(folder: str) -> None:
    """A script's `sleep` would take real time, and a long one would look like a hang."""
    os.mkdir(folder)
    with open(f"{folder}/sleep", "w") as file:
        file.write(f"#!{sys.executable}\n{SLEEP}")
    os.chmod(file.name, 0o700)
    os.environ["PATH"] = f"{folder}:{os.environ.get('PATH', os.defpath)}"


def moved_up(descriptor: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FREE_DESCRIPTORS.stop)
    os.close(descriptor)
    return moved


def through_launcher(seen: list[str], given: list[str], own: list[str]) -> list[str]:
    """A rank's arguments for its launcher's `given` ones. For `seen`, it got `own`."""
    passed = len(os.path.commonprefix([seen[::-1], own[::-1]]))
    kept = len(seen) - passed

    def without_numbers(words: list[str]) -> list[str]:
        # Scripts often draw a port.
        return [re.sub(r"\d+", "", word) for word in words[:kept]]

    if without_numbers(seen) != without_numbers(given):
        raise hub.Refused(
            f"the job gives {os.path.basename(seen[0])} other options than it did at first: "
            f"{' '.join(given[1:])}. derail runs a launcher only once, so only what that passes on "
            "to its ranks may change"
        )
    return own[: len(own) - passed] + given[kept:]


class Handover:
    """`start` is that of sim/job/servers.cc. `forced` are the variables that no job may change.

    `folder` is the TMPDIR of the first machine, on which the stand-ins run.
    """

    def __init__(
        self, start: dict[str, Any], added: list[str], forced: dict[str, str], folder: str
    ) -> None:
        self.start, self.added, self.forced, self.folder = start, added, forced, folder
        self.process = os.getpid()
        self.connection: socket.socket | None = None
        self.keeper: int | None = None
        self.listener = socket.socket(socket.AF_UNIX) if "stand_in" in start else None
        # Before the first gate, so that all listen once any goes on.
        if self.listener is not None:
            self.listener.bind(self.address_of(hub.rank))
            self.listener.listen()

    def address_of(self, rank: int) -> str:
        return stand_in.address_of(self.folder, rank)

    def dismiss_ranks(self) -> None:
        """Those that the job has not started end with 0."""
        for rank in range(hub.ranks) if self.start["stand_ins"] else []:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect_ex(self.address_of(rank))

    def start_parent(self, run_python: Callable[[list[str]], NoReturn]) -> None:
        """It belongs to rank 0, under a process that only waits for its end."""
        if (parent := self.start.get("parent")) is None:
            return
        if keeper := os.fork():
            self.keeper = keeper
            return
        if self.listener is not None:
            self.listener.close()
        if child := os.fork():
            status = wait_for(child)
            self.dismiss_ranks()
            _exit(status)
        guard.rank_process = None
        os.chdir(parent["directory"])
        program.set_variables({**parent["changes"], **self.forced})
        command = parent["arguments"] + self.added
        if not self.start["has_shell"]:
            run_python(command)
        make_sleep_virtual(f"{self.forced['TMPDIR']}/derail-bin")
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(command[0], command)

    def take_command(self) -> list[str] | None:
        """Also takes its variables and directory. None if the job does not start this rank."""
        if self.listener is None:
            os.chdir(self.start["directory"])
            return [*self.start["arguments"], *self.added]
        if (given := self.receive(self.listener)) is None:
            return None
        seen = self.start["stand_in"]
        arguments, variables = given["arguments"], given["variables"]
        is_unchanged = arguments == seen["arguments"] and program.SPAWNED not in arguments
        if self.added and is_unchanged and self.added[-1] not in variables.values():
            raise hub.Refused(
                f"the command does not pass `{' '.join(self.added)}` on to its ranks. In a shell "
                'script, end their line with "$@"'
            )
        # What the server's imports have set stays.
        program.set_variables(dict.fromkeys(seen["names"]))
        program.set_variables({**variables, **seen["changes"], **self.forced})
        stays = seen["directory"] == self.start["directory"]
        os.chdir(given["directory"] if stays else self.start["directory"])
        if seen["is_launcher"]:
            return through_launcher(seen["arguments"], arguments, self.start["arguments"])
        return list(arguments)

    def receive(self, listener: socket.socket) -> Any:
        with listener:
            self.connection = socket.socket(fileno=moved_up(listener.accept()[0].detach()))
            os.unlink(self.address_of(hub.rank))
        first, descriptors, _, _ = socket.recv_fds(self.connection, 1, len(FREE_DESCRIPTORS))
        if not first:
            return None
        with self.connection.makefile("rb") as lines:
            given = json.loads(lines.readline())
        for descriptor, number in zip(list(map(moved_up, descriptors)), given["descriptors"]):
            if number not in FREE_DESCRIPTORS:
                raise hub.Refused(f"a rank's parent has over {FREE_DESCRIPTORS.stop} open files")
            os.dup2(descriptor, number)
            os.close(descriptor)
        return given

    def leave(self, status: int) -> NoReturn:
        """In the place of os._exit."""
        if status != 0 or os.getpid() != self.process:
            _exit(status)
        if self.connection is None:
            self.dismiss_ranks()
        else:
            with contextlib.suppress(OSError):
                self.connection.send(stand_in.SUCCESS, socket.MSG_NOSIGNAL)
        if self.keeper is not None:
            # The parent may wait for the end of a pipe.
            os.closerange(FREE_DESCRIPTORS.start, hub.STACKS_DESCRIPTOR)
            with contextlib.suppress(ChildProcessError):
                status = wait_for(self.keeper)
        _exit(status)


def wait_for(child: int) -> int:
    """Its status, as a shell gives it."""
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status
