"""usage: peer_gradients.py BUILD_DIR. What the gradients check costs on distilgpt2, on 2 ranks.

It downloads the model. The job itself measures its loop's time and a rank's peak memory.
"""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from socket import AF_UNIX, SOCK_DGRAM

from huggingface_hub import snapshot_download
from on_gloo import run_on_gloo

JOB = Path(__file__).resolve().with_name("distilgpt2.py")

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
model = snapshot_download("distilbert/distilgpt2", allow_patterns=["config.json", "*.safetensors"])
with tempfile.TemporaryDirectory() as folder, socket.socket(AF_UNIX, SOCK_DGRAM) as inbox:
    # Under derail the job's files are private.
    inbox.bind(f"{folder}/costs")
    job = [str(JOB), model, inbox.getsockname()]
    run_on_gloo(job, folder)
    derail = [f"{sys.argv[1]}/derail", "run", "--nproc", "2", "--only", "gradients"]
    flags = ["--job-timeout", "10m", "--out", folder]
    subprocess.run([*derail, *flags, "--", sys.executable, *job], check=True)
    # derail runs the job uninterrupted, at least twice, and then with the check.
    costs = []
    while select.select([inbox], [], [], 0)[0]:
        costs.append(json.loads(inbox.recv(1000)))
    on_gloo, *_, unchecked, checked = costs

for name, (seconds, mib) in {"on Gloo": on_gloo, "under derail": unchecked}.items():
    print(
        f"{name}: {seconds:.1f} s and {mib:.0f} MiB; with the check {checked[0]:.1f} s "
        f"({checked[0] / seconds:.2f}x) and {checked[1]:.0f} MiB ({checked[1] / mib:.2f}x)"
    )
