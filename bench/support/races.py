"""What the peers' scripts share: reading our figures, and keeping results for the chart."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

OURS = "derail"
FLOOR = "floor"


def our_rows(build_dir: str, program: str, pattern: str, **settings: str) -> list[dict[str, Any]]:
    """Runs the matching benchmarks, and exits if one finds its own result wrong."""
    command = [f"{build_dir}/bench/bench_{program}", f"--benchmark_filter={pattern}"]
    command.append("--benchmark_format=json")
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode != 0 or not done.stdout:
        sys.exit(f"bench_{program} failed on {pattern}:\n{done.stderr}")
    rows: list[dict[str, Any]] = json.loads(done.stdout)["benchmarks"]
    for row in rows:
        if row.get("error_occurred"):
            sys.exit(f"{row['name']}: {row['error_message']}")
    return rows


def keep_races(name: str, milliseconds: dict[str, dict[str, float]]) -> None:
    """Takes the time of each contender, by the title of its race."""
    if folder := os.environ.get("DERAIL_BENCH_RESULTS"):
        Path(folder, f"races_{name}.json").write_text(json.dumps(milliseconds, indent=1))


def kept_races(folder: Path) -> dict[str, dict[str, float]]:
    files = sorted(folder.glob("races_*.json"))
    return {title: race for file in files for title, race in json.loads(file.read_text()).items()}
