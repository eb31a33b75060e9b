"""Races the passes of passes.cc against TorchEasyRec's method: glob, sort, shutil.rmtree.

usage: peer_tzrec.py BUILD_DIR [memory|disk]

The method is restated here, on one thread, because importing tzrec needs torchrec and fbgemm. It
runs on a directory of the shape that sample.cc makes, just after derail's pass of the same kind.
"""

from __future__ import annotations

import glob
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from races import FLOOR, OURS, keep_races, our_rows

CHECKPOINTS, FILES_PER_CHECKPOINT, KEPT = 1000, 64, 5
EVAL_FILE = "train_eval_result_v2.txt"
PLACES = {"memory": "/dev/shm", "disk": tempfile.gettempdir()}


def make_sample(model_dir: Path) -> None:
    steps = range(1, CHECKPOINTS + 1)
    for step in steps:
        folder = model_dir / f"model.ckpt-{step}" / "model"
        folder.mkdir(parents=True)
        for rank in range(FILES_PER_CHECKPOINT):
            (folder / f"__{rank}_0.distcp").write_bytes(b"x" * 1024)
    lines = (json.dumps({"global_step": step, "auc": 1 / step}) + "\n" for step in steps)
    (model_dir / EVAL_FILE).write_text("".join(lines))
    subprocess.run(["sync", "--file-system", model_dir], check=True)


def step_of(path: str) -> int:
    return int(os.path.basename(os.path.normpath(path)).rsplit("-", 1)[-1])


def best_step(model_dir: Path) -> int:
    with open(model_dir / EVAL_FILE) as lines:
        scores: dict[int, float] = {
            row["global_step"]: row["auc"] for row in map(json.loads, lines)
        }
    return max(scores, key=lambda step: scores[step])


def prune(model_dir: Path, keep: int, keep_best: bool) -> None:
    # The trailing separator makes glob keep only directories.
    paths = glob.glob(os.path.join(model_dir, "model.ckpt-*" + os.sep))
    if len(paths) <= keep:
        return
    paths.sort(key=step_of)
    best = best_step(model_dir) if keep_best else None
    for path in paths[:-keep]:
        if step_of(path) != best:
            shutil.rmtree(path)


def baseline_ms(model_dir: Path, keep: int, keep_best: bool, repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        prune(model_dir, keep, keep_best)
        seconds.append(time.perf_counter() - start)
    expected = {*range(CHECKPOINTS - keep + 1, CHECKPOINTS + 1), *([1] if keep_best else [])}
    if {step_of(str(path)) for path in model_dir.glob("model.ckpt-*")} != expected:
        sys.exit("the baseline left the wrong checkpoints")
    return 1e3 * statistics.median(seconds)


def main() -> None:
    cases = [
        ("idle_pass", CHECKPOINTS, False, 50),
        ("pass_that_evaluates", CHECKPOINTS - 1, True, 50),
        ("big_delete", KEPT, False, 1),
    ]
    print(f"{'':20} {'derail ms':>10} {'tzrec ms':>10} {'ratio':>6} {'floor ms':>10}")
    races = {}
    for place in sys.argv[2:] or PLACES:
        with tempfile.TemporaryDirectory(prefix="derail-bench-", dir=PLACES[place]) as directory:
            make_sample(Path(directory))
            for name, keep, keep_best, repeats in cases:
                (figures,) = our_rows(sys.argv[1], "prune", f"^{name}/{place}")
                ours = figures["median_ms"]
                theirs = baseline_ms(Path(directory), keep, keep_best, repeats)
                floor = "rm_rf" if "rm_rf_ms" in figures else "readdir"
                print(
                    f"{name:20} {ours:10.2f} {theirs:10.2f} {theirs / ours:6.1f} "
                    f"{figures[floor + '_ms']:10.2f} ({floor})  {figures['label']}",
                    flush=True,
                )
                races[f"{name.replace('_', ' ').capitalize()}, {place}"] = {
                    OURS: ours,
                    "TorchEasyRec's method": theirs,
                    "rm -rf" if floor == "rm_rf" else FLOOR: figures[floor + "_ms"],
                }
    keep_races("prune", races)


if __name__ == "__main__":
    main()
