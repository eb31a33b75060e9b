"""Changes the tree in $TREE at random, in every way and by every path, and keeps what it saw.

A test installs this as a package that does a part of that when it is imported.
"""

import ctypes
import mmap
import os
import random
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

tree = os.environ["TREE"]
draw = random.Random(int(os.environ["SEED"]))
seen = []


def any_path():
    top = draw.choice(
        ["saves", f"{tree}/saves", "alias", "beside/../saves", "saves/a/..", "beside"]
    )
    return "/".join([top, *draw.choices("abc", k=draw.choice([1, 1, 2]))])


def from_inside(path):
    os.chdir(os.path.dirname(path))
    try:
        Path(os.path.basename(path)).write_text("inside")
        return os.getcwd(), sorted(os.listdir(".."))
    finally:
        os.chdir(tree)


def with_descriptor(path, flags, use):
    descriptor = os.open(path, flags)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)


def through_mapping(descriptor):
    os.ftruncate(descriptor, 4)
    with mmap.mmap(descriptor, 4) as mapped:
        mapped[:2] = b"mm"


def in_database(path):
    with sqlite3.connect(path + ".db") as database:
        database.execute("create table if not exists runs (number)")
        database.execute("insert into runs values (?)", [draw.random()])
    rows = database.execute("select * from runs").fetchall()
    database.close()
    return rows


def from_temporary(path):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "staged").write_text("staged")
        os.replace(Path(folder, "staged"), path)


def exchange(path):
    here, swap = -100, 2
    return ctypes.CDLL(None).renameat2(here, path.encode(), here, any_path().encode(), swap)


def in_child(command):
    return lambda path: (
        subprocess.run(["sh", "-c", command, path, any_path()], capture_output=True).returncode
    )


CHANGES = [
    lambda path: Path(path).write_text(str(draw.random())),
    lambda path: with_descriptor(path, os.O_WRONLY | os.O_APPEND, lambda d: os.write(d, b"more")),
    lambda path: with_descriptor(path, os.O_RDWR, through_mapping),
    lambda path: with_descriptor(path, os.O_RDONLY, lambda d: os.fchmod(d, 0o750)),
    lambda path: with_descriptor(path, os.O_RDONLY, os.utime),
    lambda path: with_descriptor(
        os.path.dirname(path), os.O_RDONLY, lambda d: os.unlink(os.path.basename(path), dir_fd=d)
    ),
    lambda path: os.truncate(path, 2),
    lambda path: os.rename(path, any_path()),
    lambda path: os.rename(path, any_path()),
    lambda path: os.link(any_path(), path),
    lambda path: os.symlink(draw.choice(["a", f"{tree}/beside", f"{tree}/beside/c"]), path),
    lambda path: os.chmod(path, 0o700),
    lambda path: shutil.copyfile(any_path(), path),
    os.makedirs,
    os.makedirs,
    os.unlink,
    os.rmdir,
    os.path.realpath,
    shutil.rmtree,
    from_inside,
    in_database,
    from_temporary,
    exchange,
    in_child('rm -rf "$0"'),
    in_child('mv -T "$0" "$1"'),
    in_child('echo child >> "$0"'),
]


def describe(folder):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        mode = entry.stat(follow_symlinks=False).st_mode
        if entry.is_symlink():
            yield entry.path, os.readlink(entry.path)
        elif entry.is_dir():
            yield entry.path, mode
            yield from describe(entry.path)
        else:
            yield entry.path, mode, Path(entry.path).read_bytes()[:40]


def change(times):
    for _ in range(times):
        try:
            seen.append(draw.choice(CHANGES)(any_path()))
        except (OSError, sqlite3.Error) as error:
            # Where a call is wrong in two ways, POSIX allows either error.
            seen.append(isinstance(error, OSError))
        seen.append(list(describe(".")))


change(20)
