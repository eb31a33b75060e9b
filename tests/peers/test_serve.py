"""The Python package's side of the protocol of `derail crash --persistent`."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.short

CHECK = """
import os, sys
from derail import require_announced, serve

class NoException(BaseException): ...

def check(out):
    print("ok")
    os.system("echo ok")
    if out.name == "base": raise NoException("two\\nlines")
    if out.name == "exit0": sys.exit(0)
    if out.name == "exit3": sys.exit(3)
    if out.name == "false": return False
    if out.name == "old": require_announced(9)
    if out.name == "own": require_announced(9, r"wrote (\\d+)")

print("loading", end="")
serve(check)
"""

ANSWERS = {
    "base": "fail NoException: two lines",
    "exit0": "ok",
    "exit3": "fail SystemExit: 3",
    "false": "fail RuntimeError: the check returned False",
    "old": "fail RuntimeError: step 10 was announced, but step 9 resumes",
    "own": "ok",
    "good": "ok",
}


@pytest.fixture
def run_check(root, tmp_path):
    output = tmp_path / "output"
    output.write_bytes(b"saved step 10\n\xff wrote 9\nsaved step 2\n")
    environment = os.environ | {"PYTHONPATH": str(root / "python"), "DERAIL_OUTPUT": str(output)}

    def run(*arguments, paths=""):
        command = [sys.executable, "-c", CHECK, *arguments]
        return subprocess.run(command, input=paths, env=environment, capture_output=True, text=True)

    return run


def test_each_state_gets_one_answer_whatever_the_check_raises_or_prints(run_check):
    done = run_check(paths="".join(f"{name}\n" for name in ANSWERS))
    assert [line for line in done.stdout.splitlines() if line] == ["loading", *ANSWERS.values()]
    assert done.returncode == 0


@pytest.mark.parametrize("name", ANSWERS)
def test_a_single_state_gets_the_same_verdict(run_check, name):
    assert (run_check(name).returncode == 0) == (ANSWERS[name] == "ok")
