"""The verdicts of known_bugs.py, and that its table in the manual is what bugs.py records."""

import re
from pathlib import Path

import pytest
from known_bugs import BUGS, Conform, Finding, Outcome, Run, Trial, problems_of, write_job

pytestmark = pytest.mark.short

TRIAL = Trial(Conform(), "hang", "SIGTERM")
THE_BUG = Finding("hang", "job 1 gets SIGTERM")


def outcome(*findings, seconds=1, cpu_seconds=1, **others):
    return Outcome(list(findings), seconds, cpu_seconds, Path("folder"), **others)


@pytest.mark.parametrize(
    ("faulty", "fixed", "problem"),
    [
        (outcome(), None, "missed"),
        (outcome(Finding("hang", "another story")), None, "missed"),
        (outcome(Finding("hangs-too", THE_BUG.text)), None, "missed"),
        (outcome(THE_BUG), outcome(THE_BUG), "shows in the fixed release"),
        (outcome(THE_BUG), outcome(error="status 2"), "status 2"),
        (outcome(THE_BUG), outcome(checks_not_run={"same-as"}), "no same-as check"),
        (outcome(THE_BUG, seconds=130, cpu_seconds=125), None, "more than 120 s"),
    ],
)
def test_what_fails(faulty, fixed, problem):
    (text,) = problems_of(TRIAL, faulty, fixed)
    assert problem in text


def test_what_passes():
    on_a_busy_machine = outcome(THE_BUG, seconds=130, cpu_seconds=50)
    assert not problems_of(TRIAL, on_a_busy_machine, outcome(Finding("restart-fails", "")))
    assert not problems_of(TRIAL._replace(found=False), outcome(), None)


def test_each_job_can_be_written(tmp_path):
    for command in (trial.command for bug in BUGS for trial in bug.trials):
        if isinstance(command, Run):
            write_job(command.script, tmp_path)


def test_the_manual_records_the_same(root):
    manual = (root / "docs/known-bugs.md").read_text()
    results = manual[: manual.index("## The misses")]
    rows = dict(re.findall(r"^\| `([a-z0-9-]+)` \|(.*)", results, re.M))
    assert list(rows) == [bug.name for bug in BUGS]
    for bug in BUGS:
        faulty, fixed, said = (cell.strip() for cell in rows[bug.name].split("|")[-4:-1])
        assert faulty == bug.faulty[0].partition("==")[2]
        assert fixed == (bug.fixed[0].partition("==")[2] if bug.fixed else "")
        causes = re.findall("`(.*?)`", said)
        found = [trial for trial in bug.trials if trial.found]
        assert len(causes) == len(found), bug.name
        assert all(re.fullmatch(trial.cause, cause) for trial, cause in zip(found, causes))
