"""Imports in a server what its ranks would import, unless that leaves a trace.

An import that writes a file or calls a server is part of what the job does, so each job must make
it. Only trying tells. So a copy of the server tries, and takes its place if all went well.

One server does that for all ranks, until an import reads a variable in which they differ. At that
moment it forks into one for each.
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable, NoReturn, Optional

from . import patches
from .shadowing import file_of
from .sources import is_own
from .start.program import set_variables
from .start.stand_in import open_descriptors

Import = Callable[[], Any]
Changes = Mapping[str, Optional[str]]
# Added to a rank's number, in the byte that tells how its imports went.
FAILED, MUST_SPLIT_FIRST = 64, 128


class LeavesTrace(BaseException):
    pass


class Share:
    """The ranks that this process serves."""

    def __init__(self, variables: dict[int, Changes]) -> None:
        # By rank: those that only some have. They are set once a process has one rank.
        self.variables = variables
        self.keep(set(variables))

    def keep(self, ranks: set[int]) -> None:
        self.ranks = sorted(ranks)
        if len(ranks) == 1:
            set_variables(self.variables[self.ranks[0]])

    def differing(self) -> set[str]:
        return {name for rank in self.ranks for name in self.variables[rank]}


@contextlib.contextmanager
def watching_variables(names: set[str], on_read: Callable[[], None]) -> Iterator[None]:
    """Calls `on_read` once, before the first look at one of them."""
    plain: Any = type(os.environ)

    def notice() -> None:
        if threading.current_thread() is threading.main_thread():
            os.environ.__class__ = plain
            on_read()

    class Watched(plain):
        def __getitem__(self, name: str) -> Any:
            if name in names:
                notice()
            return plain.__getitem__(self, name)

        def __iter__(self) -> Any:
            notice()
            return plain.__iter__(self)

    if names:
        os.environ.__class__ = Watched
    try:
        yield
    finally:
        os.environ.__class__ = plain


class Arguments(list[str]):
    """sys.argv in a server. It lacks what some jobs add, so the job's own code may not parse it."""

    is_parsed = False

    def notice(self) -> None:
        reader = sys._getframe(2).f_code.co_filename
        self.is_parsed |= is_own(reader) or reader.endswith("/argparse.py")

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self.notice()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.notice()
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        self.notice()
        return super().__contains__(word)


def random_state() -> Any:
    numpy = sys.modules["numpy"].random.get_state() if "numpy" in sys.modules else (0, b"")
    torch = sys.modules["torch"].get_rng_state().tolist()
    return random.getstate(), torch, bytes(numpy[1]), numpy[2:]


def own_modules() -> set[str]:
    return {file for name in list(sys.modules) if (file := file_of(name)) and is_own(file)}


def make_import(action: Import) -> None:
    state, own = random_state(), own_modules()
    # If the job needs it, the job will meet the same error.
    with contextlib.suppress(Exception):
        action()
    # Each rank is seeded anew, which would undo the job's own seeds and draws.
    if random_state() != state and own_modules() != own:
        raise LeavesTrace
    # A rank tells of a patch that is missing, if the job does make the import.
    if patches.missing or getattr(sys.argv, "is_parsed", False):
        raise LeavesTrace


class Trial:
    """In the copy. `asker` is a rank and what it had set, if the imports are those of its job."""

    def __init__(
        self, share: Share, scratch: str, tell: int, asker: tuple[int, Changes] | None
    ) -> None:
        self.share, self.scratch, self.tell, self.asker = share, scratch, tell, asker
        self.traces: list[str] = []
        self.to_restore: Changes = {}
        self.descriptors = open_descriptors()
        self.begin_group()

    def begin_group(self) -> None:
        # derail gives each process group a private copy, and makes this folder at its first change.
        os.setpgid(0, 0)
        self.traces.append(f"{self.scratch}/imports-{os.getpid()}")

    def take_askers_variables(self) -> None:
        if self.asker is not None:
            self.to_restore = {name: os.environ.get(name) for name in self.asker[1]}
            set_variables(self.asker[1])

    def split(self) -> None:
        if self.asker is None and open_descriptors() != self.descriptors:
            # The forks would each read a part of a file that the import has open.
            self.give_up(MUST_SPLIT_FIRST)
        own = self.share.ranks[0] if self.asker is None else self.asker[0]
        for other in [rank for rank in self.share.ranks if rank != own]:
            if self.asker is not None:
                os.write(self.tell, bytes([other + FAILED]))
            elif os.fork() == 0:
                own = other
                self.begin_group()
                break
        self.share.keep({own})
        self.take_askers_variables()

    def give_up(self, verdict: int) -> NoReturn:
        os.write(self.tell, bytes(rank + verdict for rank in self.share.ranks))
        os._exit(0)

    def run(self, imports: Sequence[Import]) -> None:
        watched = self.share.differing() | set(self.asker[1] if self.asker else ())
        if len(self.share.ranks) == 1:
            watched = set()
            self.take_askers_variables()
        try:
            with watching_variables(watched, self.split):
                for each in imports:
                    self.descriptors = open_descriptors()
                    make_import(each)
                    if any(map(os.path.exists, self.traces)):
                        raise LeavesTrace
        except BaseException:
            self.give_up(FAILED)
        set_variables(self.to_restore)
        os.write(self.tell, bytes(self.share.ranks))
        os.close(self.tell)


def try_in_copy(
    imports: Sequence[Import],
    share: Share,
    scratch: str,
    asker: tuple[int, Changes] | None,
    splits_first: bool = False,
) -> bool:
    """Returns True in each copy that has taken ranks over, and False here if any are left."""
    verdicts, tell = os.pipe()
    if os.fork() == 0:
        os.close(verdicts)
        trial = Trial(share, scratch, tell, asker)
        if splits_first:
            trial.split()
        trial.run(imports)
        return True
    os.close(tell)
    with open(verdicts, "rb") as pipe:
        told = set(pipe.read(len(share.ranks)))
    if share.ranks[0] + MUST_SPLIT_FIRST in told:
        return try_in_copy(imports, share, scratch, asker, splits_first=True)
    if not (left := set(share.ranks) - told):
        os._exit(0)
    share.keep(left)
    return False


def import_early(
    imports: Sequence[Import], share: Share, scratch: str, asker: tuple[int, Changes] | None = None
) -> None:
    if imports and not try_in_copy(imports, share, scratch, asker) and len(imports) > 1:
        for each in imports:
            if asker is None or asker[0] in share.ranks:
                try_in_copy([each], share, scratch, asker)
