"""Finds and runs the derail program, which never outlives the call."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from derail._report import NoVerdict

_GRACE_SECONDS = 10
_PR_SET_PDEATHSIG = 1


def find_program() -> str:
    if named := os.environ.get("DERAIL"):
        if found := shutil.which(named):
            return os.path.abspath(found)
        raise NoVerdict(f"$DERAIL is {named!r}, which is no program. Correct it, or unset it.")
    # The wheel's own comes before PATH, since a venv need not be activated. pip puts it beside
    # the package with --target, and otherwise beside lib/python3.N/site-packages.
    packages = Path(os.path.abspath(__file__)).parents[1]
    for prefix in (packages, packages.parent.parent.parent):
        if (prefix / "libexec/derail").is_dir() and (prefix / "bin/derail").is_file():
            return str(prefix / "bin/derail")
    if found := shutil.which("derail"):
        return os.path.abspath(found)
    raise NoVerdict(
        f"the derail program is neither installed with {packages / 'derail'} nor on PATH. "
        "Install derail's wheel, or set $DERAIL to the program."
    )


def call(
    command: str,
    arguments: Sequence[str],
    cwd: Path,
    env: dict[str, str],
    timeout: float | None,
) -> tuple[dict[str, Any], bool]:
    """Returns the command's JSON and whether it passed. Raises unless it exits with 0 or 1."""
    __tracebackhide__ = True
    try:
        process = subprocess.Popen(
            [find_program(), command, "--json", *arguments],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            preexec_fn=_end_with_this_process(),
        )
    except OSError as error:
        raise NoVerdict(f"cannot start derail: {error}") from None
    with process:
        try:
            printed, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise NoVerdict(f"derail {command} was stopped at its timeout of {timeout} s") from None
        finally:
            _stop(process)
    return _read_answer(command, process.returncode, printed)


def _read_answer(command: str, status: int, printed: bytes) -> tuple[dict[str, Any], bool]:
    __tracebackhide__ = True
    try:
        answer = json.loads(printed)
    except ValueError:
        answer = None
    if isinstance(answer, dict):
        if "error" in answer:
            raise NoVerdict(answer["error"], answer)
        if status in (0, 1):
            return answer, status == 0
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    raise NoVerdict(f"derail {command} {how}, and gave no report. Its stderr may say why.")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """After SIGTERM, derail clears up before it exits. After SIGKILL, its jobs still die."""
    if process.poll() is not None:
        return
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_GRACE_SECONDS)
    finally:
        process.kill()
        process.wait()


def _end_with_this_process() -> Callable[[], None]:
    """For ends that run no `finally`: SIGTERM, SIGKILL, or pytest-timeout's `os._exit`."""
    # Looked up before the fork, after which another thread may hold the loader's lock.
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        if os.getppid() != parent:
            os._exit(2)

    return in_child
