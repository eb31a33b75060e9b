"""usage: peer_checks.py BUILD_DIR [ddp|exports|trainer]. What judging data, files and forms costs.

It times the whole plan with and without the data, outputs and same-as checks, in turns, from the
start of the workers to derail's exit. The machine must be idle.
"""

from __future__ import annotations

import statistics
import sys
from pathlib import Path

from plan_time import plan

JOBS = {
    "ddp": "fixtures/run/train_ddp.py",
    "exports": "fixtures/run/train_exports.py",
    "trainer": "fixtures/run/train_trainer.py",
}
ROUNDS = 2

derail = Path(sys.argv[1], "derail")
for name in sys.argv[2:] or JOBS:
    rounds = [
        [plan(derail, JOBS[name], *flags) for flags in ([], ["--skip", "data,outputs,same-as"])]
        for _ in range(ROUNDS)
    ]
    every, fewer = (statistics.mean(each.seconds for each in column) for column in zip(*rounds))
    print(
        f"{name}: {rounds[0][0].runs} runs in {every:.1f} s, and {rounds[0][1].runs} in "
        f"{fewer:.1f} s without those checks: {every / fewer:.2f} times as long",
        flush=True,
    )
