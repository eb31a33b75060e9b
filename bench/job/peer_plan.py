"""usage: peer_plan.py BUILD_DIR [ddp|trainer|slow-start]. The time of a whole search.

Each time is that of the plan of resume, preempt and schedule, from the start of the workers to
derail's exit. CPU time is the whole machine's, since nobody waits for a rank. So it must be idle.
"""

from __future__ import annotations

import sys
from pathlib import Path

from plan_time import plan

JOBS = {
    "ddp": "fixtures/run/train_ddp.py",
    "trainer": "fixtures/run/train_trainer.py",
    "slow-start": "bench/job/slow_start.py",
}
CHECKS = ("--only", "resume,preempt,schedule")

for name in sys.argv[2:] or JOBS:
    took = plan(Path(sys.argv[1], "derail"), JOBS[name], *CHECKS)
    print(
        f"{name}: {took.runs} runs in {took.seconds:.1f} s ({took.cpu_seconds:.1f} CPU s)",
        flush=True,
    )
