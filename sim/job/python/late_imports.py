"""Libraries import others in mid-run, for seconds. The first rank tells its server which."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import socket
import sys

from .early_imports import Import, import_early
from .sources import is_library


class Watcher:
    def __init__(self, server: str) -> None:
        self.server = server
        self.known = set(sys.modules)

    def tell_server(self) -> None:
        modules = [
            name
            for name, module in list(sys.modules.items())
            if name not in self.known
            and is_library(str(getattr(module, "__dict__", {}).get("__file__")))
        ]
        # The job's own will be gone.
        environment = {name: value for name, value in os.environ.items() if name != "TMPDIR"}
        message = {"modules": modules, "environment": environment}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.server)
            connection.sendall(json.dumps(message).encode() + b"\n")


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


def import_all(modules: list[str], environment: dict[str, str], scratch: str) -> None:
    """An import may read a variable that the job had set before it."""
    changed = {name: os.environ.get(name) for name in environment}
    changed = {name: old for name, old in changed.items() if old != environment[name]}
    os.environ.update(environment)
    import_early(imports_of(modules), scratch)
    for name, old in changed.items():
        if old is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = old
