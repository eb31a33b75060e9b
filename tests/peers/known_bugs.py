"""Tries derail on the bugs of fixtures/known-bugs/bugs.py, and prints which it finds.

The status is 1 if a bug that is recorded as found is missed, if a fixed release shows its bug, if
conform is too slow, or if derail could not run a job.
"""

import argparse
import functools
import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from conftest import ROOT, pinned

JOBS = ROOT / "fixtures/known-bugs"
sys.path += [str(JOBS), str(ROOT / "fixtures/run")]

import twins  # noqa: E402
from bugs import BUGS  # noqa: E402
from releases import Pins  # noqa: E402
from trials import Bug, Conform, Finding, Run, Trial  # noqa: E402

DERAIL = Path(os.environ.get("DERAIL", ROOT / "build/derail")).resolve()
RESULTS = ROOT / "build/known-bugs"
MOST_CONFORM_SECONDS = 120


class Outcome(NamedTuple):
    findings: list[Finding]
    seconds: float
    # Only of conform, since `derail run` does not wait for all its processes.
    cpu_seconds: float | None
    folder: Path
    # Why derail gave no verdict, if it gave none.
    error: str = ""
    checks_not_run: frozenset[str] = frozenset()

    @property
    def times(self) -> str:
        cpu = "" if self.cpu_seconds is None else f", {self.cpu_seconds:.0f} CPU s"
        return f"{self.seconds:.0f} s{cpu}"


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def write_job(script: str, folder: Path) -> None:
    twin = twins.STOCK.get(script) or twins.Twin("", {}, str(JOBS / script))
    twins.write_twin(twin, folder)
    shutil.copy(JOBS / "tiny_llama.py", folder)


def findings_of(report: dict[str, Any]) -> list[Finding]:
    of_run = [
        Finding(found["cause"], "\n".join(found["story"])) for found in report.get("violations", [])
    ]
    of_conform = [
        Finding(found["name"], "stages {stages}: {symptoms} in {ops}".format_map(found))
        for found in report.get("findings", [])
    ]
    return of_run + of_conform


@functools.cache
def run_derail(command: Run | Conform, pins: Pins, flags: tuple[str, ...]) -> Outcome:
    """Bugs that share a command share one run of it."""
    words = command.words(str(pinned(*pins)), flags)
    folder = RESULTS / re.sub(r"[^\w.]+", "-", f"{pins[0]} {command}").strip("-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if isinstance(command, Run):
        write_job(command.script, folder)
    (folder / "command").write_text(shlex.join([str(DERAIL), *words]) + "\n")
    start, cpu_at_start = time.monotonic(), cpu_seconds_of_children()
    done = subprocess.run([DERAIL, *words], capture_output=True, text=True, cwd=folder)
    cpu_seconds = cpu_seconds_of_children() - cpu_at_start
    times = time.monotonic() - start, cpu_seconds if isinstance(command, Conform) else None
    (folder / "report.json").write_text(done.stdout)
    (folder / "stderr").write_text(done.stderr)
    if done.returncode not in (0, 1):
        return Outcome([], *times, folder, f"derail ends with status {done.returncode}")
    report = json.loads(done.stdout)
    not_run = (check["name"] for check in report.get("checks", []) if check["result"] == "not-run")
    return Outcome(findings_of(report), *times, folder, checks_not_run=frozenset(not_run))


def run_fixed(bug: Bug, command: Run | Conform, flags: tuple[str, ...]) -> Outcome | None:
    if bug.fixing_option and isinstance(command, Run):
        arguments = f"{command.arguments} {bug.fixing_option}"
        return run_derail(command._replace(arguments=arguments), bug.faulty, flags)
    return run_derail(command, bug.fixed, flags) if bug.fixed else None


def problems_of(trial: Trial, faulty: Outcome, fixed: Outcome | None) -> list[str]:
    problems = [f"{each.error}: {each.folder}" for each in (faulty, fixed) if each and each.error]
    if trial.found and not trial.match(faulty.findings):
        problems.append(f"recorded as found, but missed: {faulty.folder}")
    # On a busy machine, the CPU time is the better guide to what an idle one would take.
    if min(faulty.seconds, faulty.cpu_seconds or 0) > MOST_CONFORM_SECONDS:
        problems.append(f"takes more than {MOST_CONFORM_SECONDS} s")
    if fixed and trial.match(fixed.findings):
        problems.append(f"shows in the fixed release: {fixed.folder}")
    if fixed and (skipped := fixed.checks_not_run - faulty.checks_not_run):
        problems.append(f"the fixed release gets no {min(skipped)} check: {fixed.folder}")
    return problems


def try_bug(bug: Bug, trial: Trial, options: argparse.Namespace) -> tuple[bool, list[str]]:
    """Prints what came of one trial. Gives whether it found the bug, and what is amiss."""
    flags = ("--jobs", str(options.jobs)) if options.jobs else ()
    faulty = run_derail(trial.command, bug.faulty, flags)
    found = trial.match(faulty.findings)
    # Silence on the fixed release means nothing where derail is silent on the faulty one too.
    fixed = run_fixed(bug, trial.command, flags) if found else None
    problems = problems_of(trial, faulty, fixed)

    result = f"found   {found.cause}" if found else "missed"
    print(f"{bug.name}   {bug.faulty[0]}   derail {trial.command.name}")
    print(f"  {result}   {faulty.times}")
    if found and options.stories:
        print("    " + found.text.replace("\n", "\n    "))
    if fixed and not problems:
        print(f"  not with {bug.fixing_option or bug.fixed[0]}   {fixed.times}")
    if found and not fixed:
        print("  no fixed release is known")
    if found and not trial.found:
        print("  recorded as missed: update bugs.py and docs/known-bugs.md")
    for problem in problems:
        print(f"  FAILED {problem}")
    sys.stdout.flush()
    return bool(found), problems


def main() -> int:
    parser = argparse.ArgumentParser("./dev test peers known-bugs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a bug, or the start of names")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--stories", action="store_true", help="print what derail says of each")
    parser.add_argument("--jobs", type=int, help="goes to derail run")
    options = parser.parse_args()
    for name in options.names:
        if not any(bug.name.startswith(name) for bug in BUGS):
            parser.error(f"no bug's name starts with {name}; --list prints them")
    chosen = [bug for bug in BUGS if bug.name.startswith(tuple(options.names or [""]))]
    if options.list:
        print(*(bug.name for bug in chosen), sep="\n")
        return 0

    found, failed = set(), set()
    for bug in chosen:
        for trial in bug.trials:
            is_found, problems = try_bug(bug, trial, options)
            if is_found:
                found.add(bug.name)
            if problems:
                failed.add(bug.name)
    print(f"\n{len(found)} of {len(chosen)} bugs found. The jobs and reports are in {RESULTS}.")
    if failed:
        print("FAILED", *sorted(failed))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
