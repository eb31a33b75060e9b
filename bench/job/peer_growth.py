"""usage: peer_growth.py BUILD_DIR [DIMENSION...]. How a run grows when its job grows tenfold.

Each figure is for the two ranks without their imports, plus derail's own processes. With the
gradients check, those count until the verdict.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from socket import AF_UNIX, SOCK_DGRAM

from on_gloo import run_on_gloo

JOB = Path(__file__).resolve().with_name("sized_ddp.py")
OURS = Path(sys.argv[1], "derail").resolve()
GROWTH = 10
# In each job, the thing that grows is most of the work.
LEAST = {"updates": 4, "files": 0, "tensors": 2, "rows": 8}
SMALL = {"updates": 100, "files": 200, "tensors": 200, "rows": 8000}


class Usage:
    """Of derail and its workers. The ranks and their servers run another program."""

    def __init__(self) -> None:
        self.seconds: dict[int, float] = {}
        self.peak_mib = 0.0
        # When, the CPU seconds until then, and the peak until then.
        self.samples: list[tuple[float, float, float]] = []

    def look_at(self, process: int) -> None:
        folder = Path(f"/proc/{process}")
        with contextlib.suppress(OSError, IndexError):
            if (folder / "exe").resolve() != OURS:
                return
            ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
            self.seconds[process] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            peak_kib = int((folder / "status").read_text().split("VmHWM:")[1].split()[0])
            self.peak_mib = max(self.peak_mib, peak_kib / 1024)
            for child in (folder / f"task/{process}/children").read_text().split():
                self.look_at(int(child))

    def follow(self, search: subprocess.Popen[bytes]) -> None:
        while search.poll() is None:
            self.look_at(search.pid)
            self.samples.append((os.times().elapsed, sum(self.seconds.values()), self.peak_mib))
            time.sleep(0.05)

    def between(self, start: float, end: float) -> tuple[float, float]:
        first = max(sample for sample in self.samples if sample[0] <= start)
        last = next((sample for sample in self.samples if sample[0] >= end), self.samples[-1])
        return last[1] - first[1], last[2] - self.samples[0][2]


def costs_of(sizes: dict[str, int]) -> dict[str, tuple[float, float]]:
    """CPU seconds and MiB, for each way to run the job."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(AF_UNIX, SOCK_DGRAM) as inbox:
        # Under derail the job's files are private.
        inbox.bind(f"{folder}/costs")
        job = [str(JOB), *map(str, sizes.values()), inbox.getsockname()]
        flags = ["--nproc", "2", "--only", "gradients", "--job-timeout", "10m"]
        command = [str(OURS), "run", *flags, "--", sys.executable, *job]
        search, usage = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), Usage()
        usage.follow(search)
        if search.returncode != 0:
            sys.exit(f"derail exits with {search.returncode} on {sizes}")
        run_on_gloo(job, folder)
        jobs = []
        while select.select([inbox], [], [], 0)[0]:
            jobs.append(json.loads(inbox.recv(1000)))
    # derail runs the job uninterrupted first, and last with the check.
    plain, *_, checked, on_gloo = jobs
    ways = {
        "on Gloo": (on_gloo, (0.0, 0.0)),
        "under derail": (plain, usage.between(*plain[:2])),
        "with the check": (checked, usage.between(checked[0], math.inf)),
    }
    return {way: (2 * rank[2] + own[0], 2 * rank[3] + own[1]) for way, (rank, own) in ways.items()}


os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
for dimension in sys.argv[2:] or SMALL:
    sizes = SMALL[dimension], GROWTH * SMALL[dimension]
    print(f"From {sizes[0]} to {sizes[1]} {dimension}", flush=True)
    small, large = (costs_of({**LEAST, dimension: size}) for size in sizes)
    for way, (seconds, mib) in large.items():
        before = small[way]
        print(
            f"  {way}: {before[0]:.2f} to {seconds:.2f} CPU seconds ({seconds / before[0]:.1f}x), "
            f"{before[1]:.0f} to {mib:.0f} MiB ({mib / before[1]:.1f}x)"
        )
