"""derail.run and derail.replay. tests/package has them from the wheel, in the tutorial."""

import contextlib
import dataclasses
import inspect
import json
import os
import re
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
from small_jobs import FORGETS_OPTIMIZER, wait_until

PACKAGES = Path(__file__).resolve().parents[2] / "python"
sys.path.insert(0, str(PACKAGES))
import derail as api  # noqa: E402

pytestmark = pytest.mark.short

AWKWARD = ["a b", "", "it's", '"', "$HOME", "`id`", "; exit", "*", "\\", "a\\\nb", "é", "--", "[a]"]


@pytest.fixture(autouse=True)
def program(derail, monkeypatch, tmp_path):
    monkeypatch.setenv("DERAIL", str(derail))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fake_program(monkeypatch, tmp_path):
    def install(script):
        path = tmp_path / "fake"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("DERAIL", str(path))

    return install


@pytest.fixture
def words_of(fake_program, tmp_path):
    """What the program gets from a call."""

    def call(function, *arguments, **options):
        fake_program("printf '%s\\0' \"$@\" >words; exit 2")
        with pytest.raises(api.NoVerdict):
            function(*arguments, **options)
        return (tmp_path / "words").read_text().split("\0")[:-1]

    return call


@pytest.mark.parametrize("command", ["run", "replay"])
def test_each_option_of_the_command_line_is_a_keyword(command, run_derail, words_of):
    text = run_derail(command, "--help").stdout
    options = set(re.findall(r"^ {2}(?:-\w,)? {1,8}(--[\w-]+)", text, re.MULTILINE))
    function = getattr(api, command)
    keywords = list(inspect.signature(function).parameters.values())[1:]
    own = {"cwd", "env", "timeout"}
    keywords = {
        "--" + each.name.replace("_", "-"): each for each in keywords if each.name not in own
    }
    assert set(keywords) == options - {"--help", "--json"}
    for option, keyword in keywords.items():
        value, expected = (True, [option]) if keyword.default is False else ("7", [option, "7"])
        words = words_of(function, "x", **{keyword.name: value})
        assert words == [command, "--json", *expected, "--", "x"]


def test_values_become_words(words_of):
    options = {"resume_nproc": (1, 4), "only": ["resume", "data"], "skip": [], "seed": 0}
    words = words_of(api.run, "sh 'a b' $X; *", time=timedelta(minutes=2), out=Path("o"), **options)
    assert words[2:] == [
        *["--resume-nproc", "1,4", "--only", "resume,data", "--time", "120.0", "--seed", "0"],
        *["--out", "o", "--", "sh", "a b", "$X;", "*"],
    ]
    with pytest.raises(TypeError, match="found None"):
        api.run(["python", None])
    with pytest.raises(ValueError, match="cannot split"):
        api.run("python 'train.py")


def test_a_finding_is_typed_and_users_words_stay_as_they_are(job, monkeypatch, tmp_path):
    expected = json.dumps([AWKWARD, AWKWARD * 2])
    job.write(
        "import json\n"
        "assert sys.argv[1:] in json.loads(os.environ['WORDS']) and 'GONE' not in os.environ\n"
        "train('out', steps=6)",
        FORGETS_OPTIMIZER,
    )
    monkeypatch.setenv("GONE", "1")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    report = api.run(
        [sys.executable, Path("job.py"), *AWKWARD],
        resume_args=AWKWARD,
        only="resume",
        cwd=tmp_path,
        env={"WORDS": expected, "GONE": None},
    )
    assert not report and report.ok is False
    assert report.causes == {"resume-optimizer-differs"}
    assert (report.job.ranks, report.job.updates) == (1, 6)
    assert report.checks["resume"].result == "failed"
    (finding,) = report.findings
    assert json.loads(finding.file.read_text())["workload"]["resume_args"] == AWKWARD
    assert (finding.kept_in / "job-1/rank-0.log").is_file()
    assert finding.story and all(line in str(report) for line in finding.story)
    for typed, raw in [
        (report.job, report.raw["job"]),
        (finding, report.raw["violations"][0]),
        (report.checks["resume"], report.raw["checks"][0]),
    ]:
        assert {field.name for field in dataclasses.fields(typed)} == set(raw)


def test_a_finding_that_the_baseline_accepts_is_no_failure(job):
    job.write("train('out', steps=6)", FORGETS_OPTIMIZER)
    report = api.run([sys.executable, "job.py"], only="resume", write_baseline="known.json")
    assert report and report.ok is True and not report.causes
    assert [finding.known for finding in report.findings] == [True]
    assert "known resume-optimizer-differs" in str(report) and "FAILED" not in str(report)


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ([], {}, "a command is required"),
        ("python job.py", {"nproc": 0}, "--nproc: expected a whole number"),
        ("python job.py", {"only": []}, "--only is empty"),
        ("python job.py", {"cwd": "absent"}, "cannot start derail.*absent"),
        ([sys.executable, "absent.py"], {}, "absent.py: there is no such script"),
    ],
)
def test_bad_usage_raises(command, options, cause):
    with pytest.raises(api.NoVerdict, match=cause):
        api.run(command, **options)


def test_a_job_with_nothing_to_try_raises(one_hash_seed):
    with pytest.raises(api.NoVerdict, match="update") as raised:
        api.run([sys.executable, "-c", "pass"])
    assert raised.value.raw["violations"] == []


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exit 0", "exited with status 0, and gave no report"),
        ("echo {}; exit 2", "exited with status 2"),
        ("echo {}; kill -KILL $$", "killed by signal 9"),
    ],
)
def test_a_program_that_gives_no_report_raises(script, cause, fake_program):
    fake_program(script)
    with pytest.raises(api.NoVerdict, match=cause):
        api.run("x")


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setenv("DERAIL", "absent")
    with pytest.raises(api.NoVerdict, match="DERAIL is 'absent'"):
        api.run("x")
    monkeypatch.delenv("DERAIL")
    monkeypatch.setenv("PATH", "absent")
    with pytest.raises(api.NoVerdict, match="nor on PATH"):
        api.run("x")


def descendants(pid):
    try:
        lists = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return []
    return [each for child in " ".join(lists).split() for each in [child, *descendants(child)]]


def living(pids):
    """Their names, as "(tail)"."""
    names = []
    for pid in pids:
        with contextlib.suppress(OSError):
            _, name, state, *_ = Path(f"/proc/{pid}/stat").read_text().split()
            names += [name] if state != "Z" else []
    return names


# Each has a child that leaves the session, where a signal to a group would miss it.
RANK = """import subprocess
subprocess.Popen(["tail", "-f", "/dev/null"], start_new_session=True)
while True: pass"""
SHELL = ["sh", "-c", "setsid tail -f /dev/null & while :; do :; done"]
# It lives on after the call, so that its death is not what clears up.
CALLER = """import derail, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
try: derail.run({command!r}, timeout={timeout})
except BaseException as error: print(repr(error), flush=True)
sys.stdin.read()"""


@pytest.mark.parametrize(
    ("command", "timeout", "ending", "raised"),
    [
        ([sys.executable, "-c", RANK], None, signal.SIGINT, "KeyboardInterrupt"),
        (SHELL, None, signal.SIGKILL, ""),
        (SHELL, 3, None, "NoVerdict('derail run was stopped at its timeout of 3 s')"),
    ],
    ids=["ctrl-c", "killed", "timeout"],
)
def test_an_ended_call_leaves_no_process_and_no_file(
    command, timeout, ending, raised, one_hash_seed, tmp_path
):
    with subprocess.Popen(
        [sys.executable, "-c", CALLER.format(command=command, timeout=timeout)],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as caller:
        started = []
        try:
            wait_until(lambda: "(tail)" in living(descendants(caller.pid)))
            started = descendants(caller.pid)
            assert os.listdir(tmp_path)
            if ending:
                caller.send_signal(ending)
            # Well before derail itself would give the job up.
            deadline = time.monotonic() + 15
            while living(started) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert living(started) == []
            assert os.listdir(tmp_path) == []
            assert caller.stdout.readline().startswith(raised)
        finally:
            caller.kill()
            if living(started[:1]) == ["(derail)"]:
                os.kill(int(started[0]), signal.SIGKILL)


def test_a_program_that_ignores_sigterm_is_killed(fake_program, monkeypatch):
    monkeypatch.setattr("derail._program._GRACE_SECONDS", 0.1)
    fake_program("trap '' TERM; exec sleep 30")
    started = time.monotonic()
    with pytest.raises(api.NoVerdict, match="timeout"):
        api.run("x", timeout=0.5)
    assert time.monotonic() - started < 20 and "(sleep)" not in living(descendants(os.getpid()))


def test_a_check_of_derail_crash_does_not_import_the_rest():
    code = "from derail import serve; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in modules if name.startswith("derail.")] == ["derail._checks"]


def test_the_example_overwrites_nothing():
    command = [sys.executable, "-m", "derail.example", "a b"]
    assert "python 'a b/train.py'" in subprocess.check_output(command, text=True)
    copy = Path("a b/train.py")
    assert copy.read_text() == (PACKAGES / "derail/example/train.py").read_text()
    copy.write_text("mine")
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 2 and "a b/train.py: File exists" in again.stderr
    assert copy.read_text() == "mine"
