"""A job may put a folder first on sys.path, and so replace a package that is installed.

A server must not import the installed one for it. Where one has, the job is refused, since derail
would test another program.
"""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder

from . import hub

# The packages that the job may import after it has changed sys.path.
packages_in_doubt: set[str] = set()


def may_shadow(statement: ast.stmt) -> bool:
    """Whether it changes sys.path, other than at its end."""

    def is_path(node: ast.AST) -> bool:
        return isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path"

    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute) and node.attr == "insert" and is_path(node.value):
            return True
        if isinstance(node, ast.Assign) and any(
            is_path(part) for target in node.targets for part in ast.walk(target)
        ):
            return True
    return False


def file_of(name: str) -> str | None:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


@contextlib.contextmanager
def refusing_shadowed_packages() -> Iterator[None]:
    """Around a job. It also catches changes of sys.path that the job's source does not show."""
    path = set(sys.path)
    files = {name: file for name in sorted(packages_in_doubt) if (file := file_of(name))}
    try:
        yield
    finally:
        if added := [each for each in sys.path if each not in path]:
            for name, file in files.items():
                spec = PathFinder.find_spec(name, added) and PathFinder.find_spec(name)
                if spec and spec.origin and not os.path.samefile(spec.origin, file):
                    raise hub.Refused(
                        f"the job changes sys.path, so that `import {name}` finds {spec.origin}. "
                        f"But derail had imported {file} before the job started. Put that "
                        "package's parent folder in PYTHONPATH"
                    )
