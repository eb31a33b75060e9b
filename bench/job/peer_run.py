"""usage: peer_run.py BUILD_DIR [speed|memory]. What a run of a 2-rank job costs.

CPU time is the whole machine's, since nobody waits for a rank. So the machine must be idle.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from plan_time import ROOT, busy_seconds

DDP = "fixtures/run/train_ddp.py"
TIMED_RUNS = {"bench/job/tiny_ddp.py": 100, DDP: 100, "fixtures/run/train_trainer.py": 50}
MEMORY_RUNS = 1000
DERAIL = Path(sys.argv[1], "derail")


def start(job: str, runs: int, *flags: str) -> subprocess.Popen[bytes]:
    # Each run of this check is one uninterrupted job.
    command = [str(DERAIL), "run", "--nproc", "2", "--only", "schedule", "--json"]
    command += ["--runs", str(runs), *flags, "--", sys.executable, str(ROOT / job), "--out", "{}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def finish(search: subprocess.Popen[bytes], runs: int) -> None:
    report = json.loads(search.communicate()[0])
    if search.returncode != 0 or report["runs"] != runs:
        sys.exit(f"the search went wrong: {report}")


def cpu_seconds(job: str, runs: int) -> float:
    before = busy_seconds()
    finish(start(job, runs, "--jobs", "1", "--no-short-cuts"), runs)
    return busy_seconds() - before


def resident_mib(process: int, depth: int = 2) -> float:
    """Of derail, its workers and the servers. Ranks come and go, one level further down."""
    try:
        pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    except OSError:
        return 0
    below = sum(resident_mib(int(child), depth - 1) for child in children) if depth else 0
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20 + below


def speed() -> None:
    for job, runs in TIMED_RUNS.items():
        first = cpu_seconds(job, 1)
        rate = runs / (cpu_seconds(job, runs + 1) - first)
        print(f"{job}: {rate:.2f} runs a CPU second, after {first:.1f} CPU seconds to start")


def memory() -> None:
    search, samples = start(DDP, MEMORY_RUNS), []
    while search.poll() is None:
        samples.append(resident_mib(search.pid))
        time.sleep(1)
    finish(search, MEMORY_RUNS)
    shown = [f"{samples[len(samples) * share // 100]:.1f}" for share in (15, 50, 95)]
    print(f"MiB resident at 15%, 50% and 95% of {MEMORY_RUNS} runs: {', '.join(shown)}")


for part in sys.argv[2:] or ["speed", "memory"]:
    {"speed": speed, "memory": memory}[part]()
