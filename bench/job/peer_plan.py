"""usage: peer_plan.py BUILD_DIR [ddp|trainer|slow-start]. The whole plan, beside an older derail's.

Each time is that of the plan of resume, preempt and schedule, from the start of the workers to
derail's exit. CPU time is the whole machine's, since nobody waits for a rank. So it must be idle.
"""

from __future__ import annotations

import importlib
import subprocess
import sys
from pathlib import Path

from plan_time import ROOT, plan

JOBS = {
    "ddp": "fixtures/run/train_ddp.py",
    "trainer": "fixtures/run/train_trainer.py",
    "slow-start": "bench/job/slow_start.py",
}
CHECKS = ("--only", "resume,preempt,schedule")
# The last release that started every job.
BEFORE_SHORT_CUTS = "811321f"


def main() -> None:
    sys.path.append(str(ROOT / "bench/tools"))
    checkout = importlib.import_module("against").check_out(BEFORE_SHORT_CUTS)
    subprocess.run([checkout / "dev", "build", "derail"], stdout=sys.stderr, check=True)
    for name in sys.argv[2:] or JOBS:
        now = plan(Path(sys.argv[1], "derail"), JOBS[name], *CHECKS, servers=2)
        # By default it would stop after 45 s.
        before = plan(
            checkout / "build/derail", JOBS[name], *CHECKS, "--runs", str(now.runs), servers=1
        )
        print(
            f"{name}: {now.runs} runs in {now.seconds:.1f} s ({now.cpu_seconds:.1f} CPU s), and "
            f"{before.runs} in {before.seconds:.1f} s ({before.cpu_seconds:.1f} CPU s) at "
            f"{BEFORE_SHORT_CUTS}: {now.seconds / before.seconds:.2f} of the time, "
            f"{now.cpu_seconds / before.cpu_seconds:.2f} of the CPU time",
            flush=True,
        )


main()
