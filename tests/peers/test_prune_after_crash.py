"""Wherever a crash stops a real save, `ckpt prune --keep 1` leaves what its tool can resume."""

import json
import os
import shlex
import subprocess
import sys
from collections import Counter

import pytest


@pytest.mark.parametrize("tool", ["trainer", "dcp", "accelerate"])
def test_a_pruned_state_resumes(tool, root, derail, run_derail, tmp_path, inbox):
    out = tmp_path / "out"
    environment = os.environ | {
        "PYTHONPATH": f"{root / 'python'}:{root / 'fixtures/crash'}",
        "DERAIL": str(derail),
        "TOOL": tool,
        "SAVED": str(out),
    }
    script = [sys.executable, str(root / "tests/peers/prune_and_resume.py")]
    # So that every state has a good checkpoint to lose.
    subprocess.run([*script, "save", out], check=True, capture_output=True, env=environment)
    done = run_derail(
        *["crash", "--json", "--time", "20m", "--timeout", "10m"],
        *["--dir", out, "--out", tmp_path / "kept", "--persistent", "--check", shlex.join(script)],
        *["--", *script, "save", out],
        env=environment,
        cwd=tmp_path,
    )
    assert json.loads(done.stdout)["complete"]
    outcomes = Counter(inbox.take())
    print(dict(outcomes))
    assert outcomes["pruned, and resumed from 2"] > 0
    assert outcomes["resumed from 1"] > outcomes["excused"]
