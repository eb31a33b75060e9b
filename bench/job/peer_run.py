"""usage: peer_run.py BUILD_DIR [speed|memory|isolation]. What a run of a 2-rank job costs.

CPU time is the whole machine's, since nobody waits for a rank. So the machine must be idle.
"""

from __future__ import annotations

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DDP = "fixtures/run/train_ddp.py"
TIMED_RUNS = {"bench/job/tiny_ddp.py": 100, DDP: 100, "fixtures/run/train_trainer.py": 50}
MEMORY_RUNS = 1000
OURS = Path(sys.argv[1], "derail")
# The last commit whose jobs had no private copy.
BEFORE_ISOLATION = "811321f"
ISOLATION_RUNS = {DDP: 40, "fixtures/run/train_trainer.py": 20}
ISOLATION_ROUNDS = 3


def start(job: str, runs: int, *flags: str, derail: Path = OURS) -> subprocess.Popen[bytes]:
    # Each run of this check is one uninterrupted job.
    command = [str(derail), "run", "--nproc", "2", "--only", "schedule", "--json"]
    command += ["--runs", str(runs), *flags, "--", sys.executable, str(ROOT / job), "--out", "{}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def finish(search: subprocess.Popen[bytes], runs: int) -> None:
    report = json.loads(search.communicate()[0])
    if search.returncode != 0 or report["runs"] != runs:
        sys.exit(f"the search went wrong: {report}")


def busy_seconds() -> float:
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(job: str, runs: int, derail: Path = OURS) -> float:
    # The older build has no short cuts to turn off.
    flags = ["--jobs", "1", *["--no-short-cuts"] * (derail == OURS)]
    before = busy_seconds()
    finish(start(job, runs, *flags, derail=derail), runs)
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


def isolation() -> None:
    """What the private copy adds to a run and to the start, beside a build that has none."""
    sys.path.append(str(ROOT / "bench/tools"))
    checkout = importlib.import_module("against").check_out(BEFORE_ISOLATION)
    subprocess.run([checkout / "dev", "build", "derail"], stdout=sys.stderr, check=True)
    builds = (checkout / "build/derail", OURS)
    for job, runs in ISOLATION_RUNS.items():
        starts: dict[Path, list[float]] = {build: [] for build in builds}
        each_run: dict[Path, list[float]] = {build: [] for build in builds}
        for index in range(ISOLATION_ROUNDS):
            for build in builds[:: -1 if index % 2 else 1]:
                starts[build].append(cpu_seconds(job, 1, build))
                each_run[build].append(
                    (cpu_seconds(job, runs + 1, build) - starts[build][-1]) / runs
                )
        for name, seconds in (("a run", each_run), ("the start", starts)):
            before, now = (statistics.median(seconds[build]) for build in builds)
            ratios = sorted(new / old for old, new in zip(*seconds.values()))
            print(
                f"{job}, {name}: {now:.3f} CPU seconds, and {before:.3f} with no private copy: "
                f"{now / before:.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )


def memory() -> None:
    search, samples = start(DDP, MEMORY_RUNS), []
    while search.poll() is None:
        samples.append(resident_mib(search.pid))
        time.sleep(1)
    finish(search, MEMORY_RUNS)
    shown = [f"{samples[len(samples) * share // 100]:.1f}" for share in (15, 50, 95)]
    print(f"MiB resident at 15%, 50% and 95% of {MEMORY_RUNS} runs: {', '.join(shown)}")


for part in sys.argv[2:] or ["speed", "memory", "isolation"]:
    {"speed": speed, "memory": memory, "isolation": isolation}[part]()
