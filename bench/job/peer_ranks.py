"""usage: peer_ranks.py BUILD_DIR [RANKS...]. The time and memory of a tiny job on many ranks.

One worker makes runs in other orders, and starts every job. A run's time is that from the start of
the worker to derail's exit, for each run. Memory is the most by which the machine's use has grown:
anonymous and shared pages, mapped files, page tables and kernel stacks. The machine must be idle.
"""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

from plan_time import busy_seconds, has_workers

JOB = Path(__file__).resolve().with_name("tiny_ddp.py")
RANKS = [2, 8, 32, 64]
# So that each row starts about as many ranks.
RANKS_STARTED = 192
IN_USE = ("AnonPages", "Shmem", "Mapped", "PageTables", "KernelStack")


def mib_in_use() -> float:
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0][:-1] in IN_USE) / 1024


def measure(derail: Path, ranks: int) -> str:
    runs = min(max(RANKS_STARTED // ranks, 3), 30)
    flags = ["--only", "schedule", "--no-short-cuts", "--jobs", "1", "--runs", str(runs)]
    command = [str(derail), "run", "--nproc", str(ranks), *flags]
    launched, before, peak = time.monotonic(), mib_in_use(), 0.0
    search = subprocess.Popen([*command, "--", sys.executable, JOB, "{}"], stdout=subprocess.PIPE)
    started, busy = 0.0, 0.0
    while search.poll() is None:
        peak = max(peak, mib_in_use() - before)
        if not started and has_workers(search.pid):
            started, busy = time.monotonic(), busy_seconds()
        time.sleep(0.02)
    if search.returncode != 0:
        sys.exit(f"the search went wrong: {search.communicate()[0].decode()}")
    seconds, cpu_seconds = (time.monotonic() - started) / runs, (busy_seconds() - busy) / runs
    return (
        f"{ranks} ranks: {started - launched:.1f} s to start; a run takes {seconds:.2f} s and "
        f"{cpu_seconds:.2f} CPU seconds, {1000 * seconds / ranks:.0f} ms a rank; {peak:.0f} MiB"
    )


for count in map(int, sys.argv[2:] or RANKS):
    print(measure(Path(sys.argv[1], "derail"), count), flush=True)
