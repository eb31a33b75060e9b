"""Builds the benchmarks of this checkout and of a commit, and runs them in turns."""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
# With fewer, all would too often fall on one side by chance. With six, 3% do; with twelve, 0.05%.
LEAST_ROUNDS_FOR_A_VERDICT = 6


def fail(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr)
    sys.exit(2)


def check_out(commit: str) -> Path:
    """A copy with a build folder of its own, which is kept for the next time."""
    git = ["git", "-C", str(ROOT)]
    resolve = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}"]
    name = subprocess.run([*git, *resolve], capture_output=True, text=True).stdout.strip()
    if not name:
        fail(f"'{commit}' is no commit of {ROOT}")
    folder = ROOT / "build-against" / name[:12]
    if not (folder / ".complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output([*git, "archive", name])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        (folder / ".complete").touch()
    return folder


def programs_of(checkout: Path) -> set[str]:
    lists = checkout / "bench/CMakeLists.txt"
    text = lists.read_text() if lists.exists() else ""
    return set(re.findall(r"^ *derail_benchmark\((\w+)", text, re.MULTILINE))


def names_in(program: Path, pattern: str) -> list[str]:
    flags = ["--benchmark_list_tests", f"--benchmark_filter={pattern}"]
    done = subprocess.run([program, *flags], capture_output=True, text=True)
    if done.returncode != 0:
        fail(f"{program} does not start: {done.stderr}")
    return done.stdout.splitlines()


def seconds_of(program: Path, name: str) -> float | None:
    """None if it skipped itself, as those for a GPU may."""
    flags = [f"--benchmark_filter=^{name}$", "--benchmark_format=json"]
    done = subprocess.run([program, *flags], capture_output=True, text=True)
    row = json.loads(done.stdout)["benchmarks"][0] if done.returncode == 0 else {}
    if not row or row.get("error_occurred"):
        sys.exit(f"bench: {name} failed in {program}: {row.get('error_message', done.stderr)}")
    return None if row.get("skipped") else row["real_time"] * SECONDS_IN[row["time_unit"]]


def ratios_of(old: Path, new: Path, name: str, rounds: int) -> list[float]:
    ratios = []
    for index in range(rounds):
        # Each goes first in every other round, so that a drift of the machine favours neither.
        seconds = {each: seconds_of(each, name) for each in (old, new)[:: -1 if index % 2 else 1]}
        before, after = seconds[old], seconds[new]
        if not before or not after:
            return []
        ratios.append(after / before)
    return ratios


def all_agree(ratios: list[float]) -> bool:
    return len(ratios) >= LEAST_ROUNDS_FOR_A_VERDICT and (min(ratios) > 1 or max(ratios) < 1)


def verdict_on(ratios: list[float]) -> str:
    if len(ratios) < LEAST_ROUNDS_FOR_A_VERDICT:
        return "too few rounds to tell"
    return "within noise" if not all_agree(ratios) else "SLOWER" if ratios[0] > 1 else "faster"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench --against", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("words", nargs="*", help="only the programs with one of these in the name")
    parser.add_argument("--rounds", type=int, default=LEAST_ROUNDS_FOR_A_VERDICT)
    parser.add_argument("--benchmark_filter", default="-^long_", help="a regular expression")
    options = parser.parse_intermixed_args()
    if options.rounds < 1:
        fail("--rounds must be 1 or more")
    checkouts = (check_out(options.commit), ROOT)
    programs = [
        f"bench_{name}"
        for name in sorted(programs_of(checkouts[0]) & programs_of(ROOT))
        if any(word in name for word in options.words or [""])
    ]
    if not programs:
        fail("the two have no such benchmark program in common")
    for checkout in checkouts:
        if subprocess.run([checkout / "dev", "build", *programs], stdout=sys.stderr).returncode:
            fail(f"{checkout} does not build")

    print(
        f"Time now over time at {options.commit}: median (range) of {options.rounds} rounds or more"
    )
    compared = 0
    for program in programs:
        old, new = (checkout / "build/bench" / program for checkout in checkouts)
        known = names_in(old, options.benchmark_filter)
        for name in names_in(new, options.benchmark_filter):
            ratios = ratios_of(old, new, name, options.rounds) if name in known else []
            if all_agree(ratios):
                # Among dozens of benchmarks, one or two agree by chance.
                ratios += ratios_of(old, new, name, options.rounds)
            result = "skipped" if name in known else "new, so not compared"
            if ratios:
                compared += 1
                spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
                result = f"{statistics.median(ratios):.2f} {spread}  {verdict_on(ratios)}"
            shown = re.sub(r"/(iterations:\d+|manual_time|real_time)", "", name)
            print(f"{shown:48} {result}", flush=True)
    if compared == 0:
        fail("nothing was compared")


if __name__ == "__main__":
    main()
