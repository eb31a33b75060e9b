"""Libraries import others in mid-run, for seconds. The first job tells the servers which."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import socket
import sys

from .early_imports import Import, LeavesTrace, Share, import_early
from .shadowing import file_of
from .sources import is_library, is_own

# They belong to one job, or differ between a rank's servers.
UNTOLD_VARIABLES = ("TMPDIR", "PYTHONHASHSEED", "TORCHELASTIC_ERROR_FILE", "DERAIL_")


class Watcher:
    def __init__(self, servers: list[str]) -> None:
        self.servers = servers
        self.known = set(sys.modules)
        self.variables = dict(os.environ)

    def tell_servers(self) -> None:
        files = {
            name: file
            for name in list(sys.modules)
            if name not in self.known and not name.startswith("__") and (file := file_of(name))
        }
        # The job's own last, so that those which must be left to it hold nothing else back.
        modules = sorted(
            (name for name, file in files.items() if is_library(file)),
            key=lambda name: is_own(files[name]),
        )
        # An import may read a variable that the job had set before it.
        variables = {
            name: os.environ.get(name)
            for name in {*os.environ, *self.variables}
            if os.environ.get(name) != self.variables.get(name)
            and not name.startswith(UNTOLD_VARIABLES)
        }
        local = {
            name: file for name, file in files.items() if "." not in name and not is_library(file)
        }
        told = {"modules": modules, "variables": variables, "local": local}
        message = json.dumps(told).encode() + b"\n"
        for server in self.servers:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(server)
                connection.sendall(message)


def import_modules(modules: list[str]) -> None:
    for module in modules:
        # If the job needs it, the job will meet the same error.
        with contextlib.suppress(Exception):
            importlib.import_module(module)


def imports_of(modules: list[str]) -> list[Import]:
    """One for each package."""
    packages: dict[str, list[str]] = {}
    for module in modules:
        packages.setdefault(module.partition(".")[0], []).append(module)
    return [functools.partial(import_modules, each) for each in packages.values()]


def import_as_the_job_did(action: Import, local: dict[str, str]) -> None:
    """A library that imports a package which the job has replaced is left to each job."""
    absent = [name for name in local if name not in sys.modules]
    action()
    if any(name in sys.modules and file_of(name) != local[name] for name in absent):
        raise LeavesTrace


def import_all(
    modules: list[str],
    variables: dict[str, str | None],
    local: dict[str, str],
    rank: int,
    share: Share,
    scratch: str,
) -> None:
    """`local` has the file of each package that the job has found outside the installed ones."""
    missing = [name for name in modules if name not in sys.modules]
    imports = [
        functools.partial(import_as_the_job_did, each, local) for each in imports_of(missing)
    ]
    import_early(imports, share, scratch, (rank, variables))
