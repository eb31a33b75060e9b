"""What `derail run` refuses, and what it says it did not test."""

import json
import sys

import pytest

pytestmark = pytest.mark.short

TRAINS = """
import os, shutil, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def train(step):
    optimizer.zero_grad()
    model(torch.full((1, 2), step + 1.0)).sum().backward()
    optimizer.step()
"""
RESUMES = """
path = sys.argv[1] if sys.argv[1:] else "saves/none"
first = 0
if os.path.exists(path):
    first, weights = torch.load(path)
    model.load_state_dict(weights)
for step in range(first, 4):
    train(step)
    torch.save((step + 1, model.state_dict()), "saves/draft")
    os.replace("saves/draft", f"saves/step-{step + 1}.pt")
"""


@pytest.fixture
def run(run_derail, tmp_path, one_hash_seed):
    def run(script, *flags, status, arguments=()):
        (tmp_path / "job.py").write_text(TRAINS + script)
        command = [sys.executable, "job.py", *arguments]
        done = run_derail("run", *flags, "--", *command, status=status, cwd=tmp_path)
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("", "makes no update"),
        ("train(0)", "saves nothing"),
        ("train(0); torch.save(model, sys.argv[1] + '/a.pt'); train(1)", "never resumes"),
        ("torch.cuda.CUDAGraph()", "torch.cuda.CUDAGraph cannot run on the CPU"),
        ("torch.distributed.init_process_group('gloo', rank=0, world_size=4)", "--nproc"),
    ],
)
def test_no_verdict_says_why(run, script, words):
    assert words in run(script, "--only", "resume,preempt,schedule", status=2, arguments=["{}"])


@pytest.mark.parametrize(
    ("script", "flags", "words"),
    [
        ("", [], "makes no update"),
        ("model(torch.ones(2)).mul(0).backward(); optimizer.step()", [], "cannot measure how"),
        ("train(0); assert not sys.argv[1:]", ["--same-as", "x"], "other form"),
        ("", ["--same-as", ""], "leave the job as it is"),
    ],
)
def test_no_verdict_on_gradients_says_why(run, script, flags, words):
    assert words in run(script, "--only", "gradients", *flags, status=2)


def test_a_gradient_is_counted_once_however_its_backward_is_called(run):
    script = """
from torch.utils.checkpoint import checkpoint
bare = torch.zeros(2, requires_grad=True)
optimizer.add_param_group({"params": [bare]})
for step in range(3):
    x = torch.randn(4, 2) + bare
    torch.autograd.backward((model(x) * checkpoint(model, x * x, use_reentrant=True)).sum())
    optimizer.step()
    optimizer.zero_grad()
"""
    [row] = json.loads(run(script, "--only", "gradients", "--json", status=0))["gradients"]["rows"]
    assert (row["updates"], len(row["parameters"]), row["scale"]) == ([1, 2, 3], 3, [1, 1])


def test_no_time_is_too_short_for_the_gradients_check(run):
    assert "gradients held" in run("train(0); train(1)", "--time", "1ms", status=0)


def test_too_many_updates_are_not_a_matter_of_time(run):
    text = run("while True: train(0)", status=2)
    assert "more than 2000 updates" in text and "--job-timeout" not in text


def test_a_job_that_is_too_long_is_told_where_it_is(run):
    text = run("while True: pass", "--job-timeout", "2s", status=2)
    assert "too long" in text and "job.py:10" in text


def test_weights_that_stand_still_are_not_compared(run, tmp_path):
    (tmp_path / "saves").mkdir()
    script = "model.requires_grad_(); optimizer.param_groups[0]['lr'] = 0" + RESUMES
    flags = ["--dir", "saves", "--resume-args", "{latest}", "--only", "resume"]
    assert "stop changing its weights" in run(script, *flags, status=2)


def test_a_fixed_directory_stays_as_it_was(run, tmp_path):
    (tmp_path / "saves").mkdir()
    (tmp_path / "saves/notes").write_text("mine")
    flags = ["--dir", "saves", "--resume-args", "{latest}", "--json"]
    script = "shutil.move('saves/notes', 'saves/old') if os.path.exists('saves/notes') else 0"
    report = json.loads(run(script + RESUMES, *flags, status=0))
    assert [check["result"] for check in report["checks"][:4]] == [
        "held",
        "held",
        "not-applicable",
        "held",
    ]
    assert {file.name: file.read_text() for file in (tmp_path / "saves").iterdir()} == {
        "notes": "mine"
    }


def test_a_baseline_excuses_its_causes(run, tmp_path):
    (tmp_path / "saves").mkdir()
    script = RESUMES.replace("train(step)", "train(step - first)")
    flags = ["--dir", "saves", "--resume-args", "{latest}", "--runs", 2]
    assert "FAILED resume-data-differs" in run(script, *flags, status=1)
    run(script, *flags, "--write-baseline", "known.json", status=0)
    assert "known resume-data-differs" in run(script, *flags, "--baseline", "known.json", status=0)


def test_cuda_needs_a_gpu(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "sees no GPU" in run("train(0)", "--device", "cuda", status=2)
