"""Reads the user's own files, to learn what a server can import before it forks a rank."""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

from . import shadowing
from .start.program import is_console_script

MOST_FILES = 500
# The installed packages and modules that are the job itself. A folder ends in a slash.
own_code: set[str] = set()


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Where code lies that is not the user's own."""
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    folders += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return tuple(sorted({os.path.join(folder, "") for folder in folders}))


def is_library(file: str) -> bool:
    return file.startswith((*library_folders(), "<frozen"))


def is_own(file: str) -> bool:
    return file.startswith(tuple(own_code))


def find_module(name: str) -> Path | None:
    """The file that -m would run. It imports nothing."""
    folders, parts, file = [os.getcwd(), *sys.path], name.split("."), None
    for part in [*parts, "__main__"]:
        if (spec := importlib.machinery.PathFinder.find_spec(part, folders)) is None:
            return None
        file, folders = spec.origin, list(spec.submodule_search_locations or [])
        if not folders:
            break
    return Path(file) if file else None


def main_file(arguments: list[str]) -> Path | None:
    if arguments[0] == "-m":
        return find_module(arguments[1])
    return Path(os.path.abspath(arguments[0])) if os.path.isfile(arguments[0]) else None


def is_installed(arguments: list[str]) -> bool:
    file = str(main_file(arguments))
    return is_library(file) or is_console_script(file)


def module_of(file: Path) -> tuple[str, ...]:
    """The parts of an installed file's path, from its library folder."""
    folders = [folder for folder in library_folders() if str(file).startswith(folder)]
    return file.relative_to(max(folders, key=len)).parts


def take_as_own(package: str) -> None:
    if spec := importlib.machinery.PathFinder.find_spec(package):
        folders = [os.path.join(each, "") for each in spec.submodule_search_locations or []]
        own_code.update(each for each in folders or [str(spec.origin)] if is_library(each))


def files_of(module: str, folders: list[str]) -> list[Path]:
    """The user's files that importing `module` from one of `folders` would run."""
    parts = module.split(".")
    stems = [Path(folder, *parts[: end + 1]) for folder in folders for end in range(len(parts))]
    files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py"))]
    return [file for file in files if file.is_file() and not is_library(str(file))]


def unconditional(body: list[ast.stmt], is_main: bool = False) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.Try, ast.With)) or (
            is_main and isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
        ):
            yield from unconditional(statement.body)
        else:
            yield statement


def sets_variable(statement: ast.stmt) -> bool:
    """Whether it is like os.environ["NAME"] = "value", which a later import may depend on."""
    names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    simple = isinstance(statement, (ast.Assign, ast.Expr))
    return simple and names == {"os"} and ast.unparse(statement).startswith("os.environ")


class Sources:
    def __init__(self, programs: list[list[str]], hints: list[str]) -> None:
        self.arguments = os.fsencode(" ".join(sum(programs, hints)))
        self.texts: dict[Path, bytes] = {}
        # In the order in which the job would run them.
        self.statements: list[ast.stmt] = []
        # How many of those come before the job puts a folder first on sys.path, if it does.
        self.before_shadowing: int | None = None
        for arguments in programs:
            self.read_program(arguments)
        before = self.statements[: self.before_shadowing or 0]
        shadowing.packages_in_doubt = packages_of(self.statements) - packages_of(before)

    def read_program(self, arguments: list[str]) -> None:
        if (main := main_file(arguments)) is None:
            return
        if is_library(str(main)):
            take_as_own(module_of(main)[0].removesuffix(".py"))
        first = files_of(arguments[1], sys.path) if arguments[0] == "-m" else []
        for file in [*first, main]:
            self.read(file, file == main)
        if is_console_script(str(main)):
            for statement in self.statements:
                package = (getattr(statement, "module", None) or "").partition(".")[0]
                if package and package not in ("importlib", "__future__"):
                    take_as_own(package)

    def read(self, file: Path, is_main: bool = False) -> None:
        if file in self.texts or len(self.texts) >= MOST_FILES:
            return
        self.texts[file] = file.read_bytes()
        try:
            body = ast.parse(self.texts[file]).body
        except (SyntaxError, ValueError):
            return  # The job will say so itself.
        for statement in unconditional(body, is_main):
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    self.follow(ast.Import([alias]), [alias.name], sys.path)
            elif isinstance(statement, ast.ImportFrom) and statement.level and is_own(str(file)):
                # Those in functions may be for other subcommands, and the first job will tell.
                if statement in body:
                    parts = [*module_of(file)[: -statement.level], statement.module or ""]
                    name = ".".join(parts).strip(".")
                    self.statements.append(ast.ImportFrom(name, statement.names, 0))
            elif isinstance(statement, ast.ImportFrom):
                package = f"{statement.module}." if statement.module else ""
                modules = [package + alias.name for alias in statement.names]
                relative = [str(file.joinpath(*[".."] * statement.level).resolve())]
                self.follow(statement, modules, relative if statement.level else sys.path)
            elif statement in body and sets_variable(statement):
                self.statements.append(statement)
            elif self.before_shadowing is None and shadowing.may_shadow(statement):
                self.before_shadowing = len(self.statements)

    def follow(self, statement: ast.stmt, modules: list[str], folders: list[str]) -> None:
        own = [file for module in modules for file in files_of(module, folders)]
        for file in own:
            self.read(file)
        if not own and not getattr(statement, "level", 0):
            self.statements.append(statement)

    def mention(self, *words: bytes) -> bool:
        texts = [self.arguments, *self.texts.values()]
        return any(word in text.lower() for text in texts for word in words)

    def early_statements(self) -> list[ast.stmt]:
        """The first job makes the others, and tells the servers what it has found."""
        return self.statements[: self.before_shadowing]

    def library_imports(self) -> list[Callable[[], Any]]:
        return [functools.partial(run_statement, each) for each in self.early_statements()]


def packages_of(statements: list[ast.stmt]) -> set[str]:
    modules = [each.names[0].name for each in statements if isinstance(each, ast.Import)]
    modules += [str(each.module) for each in statements if isinstance(each, ast.ImportFrom)]
    return {module.partition(".")[0] for module in modules}


def run_statement(statement: ast.stmt) -> None:
    module = ast.fix_missing_locations(ast.Module([statement], []))
    exec(compile(module, "<imports>", "exec"), {"os": os})
