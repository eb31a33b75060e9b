"""usage: file_calls.py SEED REPORT. Changes the folder `saves` at random, by every kind of path."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

draw = random.Random(int(sys.argv[1]))
home, lines = os.getcwd(), []


def any_path():
    top = draw.choice(["saves", f"{home}/saves", "alias", "beside/../saves", "saves/a/.."])
    return "/".join([top, *draw.choices("abc", k=draw.choice([1, 1, 2]))])


def from_inside(path):
    os.chdir(os.path.dirname(path))
    try:
        Path(os.path.basename(path)).write_text("inside")
    finally:
        os.chdir(home)


def by_descriptor(path):
    os.unlink(os.path.basename(path), dir_fd=os.open(os.path.dirname(path), os.O_RDONLY))


CHANGES = [
    lambda path: Path(path).write_text(str(draw.random())),
    lambda path: os.truncate(path, 2),
    lambda path: os.rename(path, any_path()),
    lambda path: os.link(any_path(), path),
    lambda path: os.chmod(path, 0o700),
    lambda path: subprocess.run(["rm", "-rf", path], capture_output=True),
    os.makedirs,
    os.makedirs,
    os.unlink,
    shutil.rmtree,
    from_inside,
    by_descriptor,
]
for _ in range(400):
    try:
        draw.choice(CHANGES)(any_path())
    except OSError:
        # Where both paths of a call are wrong, POSIX allows either's error.
        lines.append("failed")
    files = sorted(Path("saves").rglob("*"))
    lines.append(str([(str(file), file.is_file() and file.read_text()) for file in files]))
Path(sys.argv[2]).write_text("\n".join(lines))
