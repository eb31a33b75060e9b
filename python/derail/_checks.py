"""The check's side of `derail crash`: what the program had said, and the persistent protocol."""

import os
import re
import sys
import traceback
from pathlib import Path
from typing import Callable

_SAVED_STEP = r"saved step (\d+)"


def announced_step(pattern: str = _SAVED_STEP) -> int:
    """The highest step that the program had said was saved by the time of the crash, or 0.

    `pattern` finds such a line in the program's output, and its first group is the step.
    """
    return max(_announced_steps(pattern), default=0)


def require_announced(step: int, pattern: str = _SAVED_STEP) -> None:
    """Raises if `step`, from which a restart would resume, is older than announced_step().

    If `pattern` matches nothing in the whole run's output, `derail crash` gives no pass.
    """
    steps = _announced_steps(pattern)
    if not steps and (mark := os.environ.get("DERAIL_NO_ANNOUNCEMENT")):
        # Only derail knows whether this state is the last.
        Path(mark).touch()
    announced = max(steps, default=0)
    if step < announced:
        raise RuntimeError(f"step {announced} was announced, but step {step} resumes")


def _announced_steps(pattern: str) -> list[int]:
    printed = Path(os.environ.get("DERAIL_OUTPUT", os.devnull)).read_text(errors="replace")
    return [int(match[1]) for match in re.finditer(pattern, printed)]


def serve(check: Callable[[Path], object]) -> None:
    """Checks the directory on the command line, or else serves `derail crash --persistent`.

    A state has failed if `check` raises, exits with a status other than 0, or returns False.
    """
    if len(sys.argv) > 1:
        _run(check, Path(sys.argv[1]))
        return
    # Answers get stdout to themselves, or an "ok" that the check prints would pass the state.
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as answers:
        os.dup2(2, 1)
        for line in sys.stdin.buffer:
            answer = _answer(check, Path(os.fsdecode(line.rstrip(b"\n"))))
            # An import may have left a line unfinished.
            print(f"\n{answer}", file=answers, flush=True)


def _run(check: Callable[[Path], object], state: Path) -> None:
    try:
        passed = check(state)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
        return
    if passed is False:
        raise RuntimeError("the check returned False")


def _answer(check: Callable[[Path], object], state: Path) -> str:
    try:
        _run(check, state)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # torch's CheckpointException is no Exception.
        traceback.print_exc()
        return f"fail {type(error).__name__}: {' '.join(str(error).split())}"
    return "ok"
