"""What Gloo and NCCL do when a collective takes too long."""

from __future__ import annotations

import os
import signal
import sys
from typing import NamedTuple

import torch.distributed as dist

from .. import hub

# derail's reply to a wait. As in sim/job/collectives.cc.
EXPIRED = b"timeout"
BLOCKING_WAIT = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")


class Timeout(NamedTuple):
    seconds: float
    is_nccl: bool
    # Whether it was given to wait(), and is not the group's.
    is_of_wait: bool = False

    def expire(self, operation: str) -> Exception:
        """Does not return where NCCL's watchdog would end the process."""
        milliseconds = round(1000 * self.seconds)
        if not self.is_nccl:
            return RuntimeError(
                "Operation timed out!"
                if self.is_of_wait
                else f"Timed out waiting {milliseconds}ms for recv operation to complete"
            )
        text = (
            f"[Rank {hub.rank}] Watchdog caught collective operation timeout: {operation} ran for "
            f"{milliseconds} milliseconds before timing out."
        )
        if self.is_of_wait or any(os.environ.get(name) == "1" for name in BLOCKING_WAIT):
            error: Exception = dist.DistBackendError(text)
            return error
        print(text, file=sys.stderr, flush=True)
        # A real abort could leave a core dump.
        os._exit(128 + signal.SIGABRT)
