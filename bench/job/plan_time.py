"""Times one whole plan of `derail run` on 2 ranks, from the start of its workers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
HASH_SEEDS = 2


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    runs: int


def busy_seconds() -> float:
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def has_workers(process: int) -> bool:
    """Until then its children are those of the servers, one for each hash seed."""
    return len(Path(f"/proc/{process}/task/{process}/children").read_text().split()) > HASH_SEEDS


def plan(derail: Path, job: str, *flags: str) -> Cost:
    command = [str(derail), "run", "--nproc", "2", "--json"]
    command += [*flags, "--", sys.executable, str(ROOT / job), "--out", "{}"]
    search = subprocess.Popen(command, stdout=subprocess.PIPE)
    while search.poll() is None and not has_workers(search.pid):
        time.sleep(0.01)
    started, busy = time.monotonic(), busy_seconds()
    report = search.communicate()[0]
    if search.returncode != 0:
        sys.exit(f"the search went wrong: {report.decode()}")
    seconds, cpu_seconds, found = (
        time.monotonic() - started,
        busy_seconds() - busy,
        json.loads(report),
    )
    planned = sum(check["planned"] for check in found["checks"])
    if planned != found["runs"]:
        sys.exit(f"{derail} has made {found['runs']} runs, and planned {planned}")
    return Cost(seconds, cpu_seconds, planned)
