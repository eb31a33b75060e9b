"""The findings of docs/crash.md, against the published packages."""

import json
import shlex
import subprocess
import sys

import pytest


@pytest.fixture
def crash(root, run_derail, tmp_path, monkeypatch):
    """Crash-tests a program of fixtures/crash, and gives the violations by cause."""
    monkeypatch.setenv("PYTHONPATH", str(root / "python"))
    fixtures = root / "fixtures/crash"

    def run(program, check, *flags, arguments=(), status, runs_before=0):
        command = [sys.executable, fixtures / program, tmp_path / "out", *arguments]
        for _ in range(runs_before):
            subprocess.run(command, check=True, capture_output=True)
        if check:
            checker = shlex.join([sys.executable, str(fixtures / check)])
            flags = [*flags, "--persistent", "--check", checker]
        limits = ["--time", "10m", "--timeout", "10m"]
        places = ["--dir", tmp_path / "out", "--out", tmp_path / "kept"]
        done = run_derail(
            "crash", "--json", *limits, *places, *flags, "--", *command, status=status
        )
        report = json.loads(done.stdout)
        assert report["complete"] and report["states_tried"] > 3
        causes = {}
        for violation in report["violations"]:
            causes.setdefault(violation["cause"], []).append(violation)
        return causes

    return run


def paths(violations):
    return {path for violation in violations for path in violation["paths"]}


@pytest.mark.short
@pytest.mark.parametrize("left_out", [[], ["file"], ["directory"]], ids=str)
def test_each_fsync_of_a_plain_save_is_needed(crash, left_out):
    found = crash("plain_save.py", "plain_check.py", arguments=left_out, status=len(left_out))
    assert list(found) == [f"{each}-not-synced" for each in left_out]


@pytest.mark.short
@pytest.mark.parametrize("flags", [[], ["--inject", "ENOSPC"]], ids=str)
@pytest.mark.parametrize(("words", "status"), [("saved step", 0), ("wrote", 2)])
def test_a_check_that_finds_no_announcement_gives_no_pass(
    root, run_derail, tmp_path, monkeypatch, flags, words, status
):
    monkeypatch.setenv("PYTHONPATH", f"{root}/python:{root}/fixtures/crash")
    program = tmp_path / "save.py"
    source = (root / "fixtures/crash/plain_save.py").read_text()
    program.write_text(source.replace("saved step", words))
    check = shlex.join([sys.executable, str(root / "fixtures/crash/plain_check.py")]) + " {}"
    options = ["--json", "--dir", tmp_path / "out", "--check", check, *flags]
    command = [sys.executable, program, "{}" if flags else tmp_path / "out"]
    done = run_derail("crash", *options, "--", *command, status=status)
    assert ("pattern=" in json.loads(done.stdout).get("error", "")) == (status == 2)


@pytest.mark.short
def test_torch_save_in_place_loses_the_file(crash, root):
    found = crash("torch_save.py", "torch_check.py", "--model", "kill", status=1)
    [violation] = found["overwritten-in-place"]
    assert (root / violation["directory"] / "model.pt").stat().st_size == 0


def test_dcp_and_then_deleting_loses_both(crash):
    found = crash("dcp_save.py", "dcp_check.py", status=1, runs_before=1)
    assert set(found) == {"file-not-synced", "directory-not-synced"}
    assert paths(found["file-not-synced"]) == {"step-2/.metadata"}
    assert "deletes step-1/" in found["file-not-synced"][0]["headline"]


def test_trainer_resumes_from_a_partial_directory(crash):
    found = crash("trainer_save.py", "trainer_check.py", "--model", "kill", status=1)
    assert paths(found["visible-before-complete"]) == {"checkpoint-1", "checkpoint-2"}


def test_the_built_in_check_sees_that_too(crash):
    assert "visible-before-complete" in crash("trainer_save.py", None, "--model", "kill", status=1)


def test_deepspeed_rewrites_latest_and_syncs_nothing(crash):
    found = crash("deepspeed_save.py", "deepspeed_check.py", status=1)
    assert paths(found["overwritten-in-place"]) == {"latest"}
    assert "global_step2/mp_rank_00_model_states.pt" in paths(found["file-not-synced"])
    assert "directory-not-synced" in found


@pytest.mark.parametrize("name", ["torch", "dcp", "trainer", "deepspeed"])
def test_the_corrected_program_passes(crash, name):
    crash(f"{name}_save_fixed.py", f"{name}_check.py", status=0, runs_before=int(name == "dcp"))
