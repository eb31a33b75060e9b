"""usage: VENV/bin/python try_tutorial.py PAGE. Follows the tutorial as its reader would.

| Block   | What is done with it                                                                |
| console | Each `$` line is run, and must print the lines under it, where `...` is any text.   |
| python  | It becomes the file last named before it. If that exists, it must have this text.   |
| diff    | It is applied to the file last named before it.                                     |
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"(.*?)^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Reader:
    def __init__(self, folder):
        self.folder = folder
        self.status = 0
        self.commands = 0

    def console(self, text):
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            printed = self.type(command)
            pattern = "".join(map(pattern_of, shown))
            assert re.fullmatch(pattern, printed), f"$ {step}\nBut it printed:\n{printed}"
            # A command that is to fail shows why.
            assert (self.status != 0) == ("FAILED" in step), f"{command}: {self.status}\n{printed}"

    def type(self, command):
        environment = {
            "PATH": f"{sys.prefix}/bin:/usr/bin:/bin",
            # The venv has the pinned packages already.
            "PIP_NO_INDEX": "1",
            # It halves derail's start.
            "PYTHONHASHSEED": "0",
        }
        done = subprocess.run(
            ["bash", "-c", f"(exit {self.status}); {command}"],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        self.status = done.returncode
        self.commands += 1
        return done.stdout

    def python(self, text, name):
        file = self.folder / name
        if not file.exists():
            file.write_text(text)
        assert file.read_text() == text, f"the page shows another {name} than the reader has"

    def diff(self, text, name):
        lines = text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        file = self.folder / name
        assert file.read_text().count(old) == 1, f"{name} does not have this once:\n{old}"
        file.write_text(file.read_text().replace(old, new))


def pattern_of(line):
    if line == "...":
        return r"(?:.*\n)*?"
    return ".*".join(map(re.escape, line.split("..."))) + r"\n"


def follow(page, reader):
    for prose, kind, text in BLOCK.findall(page):
        if kind == "console":
            reader.console(text)
        else:
            name = re.findall(r"`(\w+\.py)`", prose)[-1]
            {"python": reader.python, "diff": reader.diff}[kind](text, name)
    assert reader.commands == len(re.findall(r"^\$ ", page, re.MULTILINE)) > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        reader = Reader(Path(folder))
        follow(Path(sys.argv[1]).read_text(encoding="utf-8"), reader)
    print(f"try_tutorial: {reader.commands} commands ran from {sys.prefix}")
