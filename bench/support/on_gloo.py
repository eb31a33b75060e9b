"""Runs a job on real Gloo, without derail."""

from __future__ import annotations

import subprocess
import sys

# torchrun's store listens on every address, so the job gets a network with only loopback in it.
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]


def run_on_gloo(job: list[str], folder: str) -> None:
    """`job` is a script and its arguments. It gets two ranks."""
    command = [*OWN_NETWORK, sys.executable, *TORCHRUN, "--nproc-per-node", "2", *job]
    subprocess.run(command, cwd=folder, check=True)
