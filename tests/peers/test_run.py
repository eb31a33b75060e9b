"""`derail run` on the jobs of fixtures/run, in the real frameworks."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

JOBS = Path(__file__).resolve().parents[2] / "fixtures/run"
LIGHTNING = ("pytorch-lightning==2.6.6", "torchmetrics==1.9.0", "lightning-utilities==0.15.3")
CORRECT = [
    "ddp",
    "ddp --workers 2",
    "fsdp",
    "fsdp --async-save",
    *(f"deepspeed --stage {stage}" for stage in range(4)),
    "accelerate",
    "accelerate_rotating",
    "trainer",
    "lightning",
]

sys.path.append(str(JOBS))
import fixes  # noqa: E402, F401
import twins  # noqa: E402


def short_if_among(names, *short):
    return [pytest.param(name, marks=[pytest.mark.short] * (name in short)) for name in names]


@pytest.fixture
def command_of(python_with):
    """The command of a correct job, as "fsdp --async-save", less its --out."""

    def command(job):
        name, *options = job.split()
        python = python_with(*LIGHTNING) if name == "lightning" else sys.executable
        return [python, JOBS / f"train_{name}.py", *options]

    return command


@pytest.fixture
def search(run_derail, tmp_path):
    def run(command, *flags, status, ranks=2):
        flags = ["--json", "--nproc", ranks, *flags]
        done = run_derail("run", *flags, "--", *command, "--out", "{}", status=status, cwd=tmp_path)
        return json.loads(done.stdout)

    return run


def causes(report):
    return {violation["cause"]: violation for violation in report["violations"]}


def assert_green(report, runs):
    assert report["runs"] == runs and not report["violations"]
    assert [check["result"] for check in report["checks"][:4]] == ["held"] * 4


@pytest.mark.parametrize("job", [*CORRECT, "gpu", "gan"])
def test_a_correct_job_is_green(search, command_of, job):
    assert_green(search(command_of(job), "--runs", 200, status=0), 200)


@pytest.mark.short
@pytest.mark.parametrize("job", ["ddp", "fsdp --async-save", "trainer", "gpu", "gan"])
def test_a_correct_job_is_green_at_first(search, command_of, job):
    assert_green(search(command_of(job), "--runs", 10, status=0), 10)


ON_OTHER_VERSIONS = ["fsdp --async-save", "gpu", "gan"]


# On Python 3.14 a loader's workers import the script anew, for which these have no guard.
@pytest.mark.parametrize("job", ["ddp", *ON_OTHER_VERSIONS])
def test_a_correct_job_is_green_on_the_newest_torch(search, command_of, python_with, job):
    assert_green(search([python_with("newest"), *command_of(job)[1:]], "--runs", 10, status=0), 10)


@pytest.mark.parametrize("job", short_if_among(["ddp --workers 1", *ON_OTHER_VERSIONS], "gpu"))
def test_the_oldest_torch_shows_only_its_own_fault(search, command_of, python_with, job):
    # Its torch.save does not report a failure of the last write.
    expected = set() if "fsdp" in job else {"error-ignored"}
    command = [python_with("oldest"), *command_of(job)[1:]]
    assert set(causes(search(command, "--runs", 10, status=len(expected)))) == expected


@pytest.mark.parametrize(
    ("job", "edits"),
    [
        ("trainer", {"use_cpu=True": "bf16=True, tf32=True, ddp_backend='nccl'"}),
        ("accelerate", {"cpu=True": "mixed_precision='bf16'"}),
        (
            "lightning",
            {'"cpu"': '"gpu", precision="16-mixed"', "int(os.environ": "[0, 1] or (os.environ"},
        ),
    ],
)
def test_a_framework_that_is_asked_for_gpus_runs_on_the_cpu(
    search, command_of, tmp_path, job, edits
):
    twins.write_twin(twins.Twin("", edits, f"train_{job}.py"), tmp_path)
    assert_green(search([command_of(job)[0], "train.py"], "--runs", 8, status=0), 8)


@contextlib.contextmanager
def busy_cores():
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@pytest.mark.parametrize("name", short_if_among(twins.TWINS, "waits-on-one-rank", "missing-wait"))
def test_a_twin_shows_its_cause_and_that_replays(search, run_derail, tmp_path, name):
    twin = twins.TWINS[name]
    twins.write_twin(twin, tmp_path)
    runs = 40 if twin.cause in ("job-fails", "result-differs", "error-ignored") else 8
    found = causes(search([sys.executable, "train.py"], "--runs", runs, status=1))
    # Without the barrier, a checkpoint can also lack a file.
    assert set(found) - {twin.cause} <= ({"restart-fails"} if name == "missing-barrier" else set())
    story = found[twin.cause]["story"]
    assert "train.py:" in "\n".join(story)
    with busy_cores():
        files = [found[twin.cause]["file"]] * 20
        done = run_derail("replay", "--json", *files, status=1, cwd=tmp_path)
    replays = json.loads(done.stdout)["scenarios"]
    assert [(each["story"], each["notes"]) for each in replays] == [(story, [])] * 20


def test_the_twins_show_every_cause(root):
    table = ""
    for page in ("run", "run-gradients", "run-data", "run-outputs", "run-same-as"):
        manual = (root / f"docs/{page}.md").read_text()
        table += manual[manual.index("## Causes") : manual.index("### How")]
    documented = {line.split("`")[1] for line in table.splitlines() if line.startswith("| `")}
    assert {twin.cause for twin in twins.ALL.values()} == documented


@pytest.mark.parametrize("name", twins.STOCK)
def test_a_framework_shows_its_own_fault(search, python_with, tmp_path, name):
    twin = twins.STOCK[name]
    twins.write_twin(twin, tmp_path)
    python = python_with(*LIGHTNING) if "lightning" in name else sys.executable
    assert twin.cause in causes(
        search([python, "train.py"], "--runs", 22, *twin.flags, status=1, ranks=twin.ranks)
    )


def test_an_older_accelerate_skips_into_the_wrong_epoch(search, python_with):
    job = JOBS / "train_accelerate.py"
    flags = ["--only", "resume", "--runs", 4]
    report = search([python_with("accelerate==1.14.0"), job], *flags, status=1)
    assert set(causes(report)) == {"resume-data-differs"}
    search([python_with("accelerate==1.15.0"), job], *flags, status=0)


@pytest.mark.short
def test_power_loss_needs_fsyncs(search, tmp_path):
    flags = ["--model", "power", "--only", "preempt", "--runs", 24]
    twins.write_twin(twins.Twin("", {}), tmp_path)
    report = search([sys.executable, "train.py"], *flags, status=1)
    assert all("loses power" in "\n".join(found["story"]) for found in report["violations"])
    twins.write_twin(twins.Twin("", twins.FSYNCS), tmp_path)
    report = search([sys.executable, "train.py"], *flags, status=0)
    assert report["checks"][1]["tried"]["power failure"] > 3


def test_a_save_at_sigterm_that_the_ranks_do_not_agree_on(search, tmp_path):
    edits = {
        "dist.all_reduce(stops)": "pass",
        "        break": "        dist.barrier()\n        break",
    }
    twins.write_twin(twins.Twin("", edits, "train_gan.py"), tmp_path)
    report = search([sys.executable, "train.py"], "--only", "preempt", "--runs", 80, status=1)
    assert "gets SIGTERM" in "\n".join(causes(report)["collective-mismatch"]["story"])


def test_a_background_save_whose_result_nobody_asks_for(search, tmp_path):
    twins.write_twin(twins.Twin("", {"saving.result()": "pass"}, "train_fsdp.py"), tmp_path)
    job = [sys.executable, "train.py", "--async-save"]
    found = causes(search(job, "--only", "preempt", "--runs", 6, status=1))
    assert "train.py:" in found["error-ignored"]["story"][0]


# A thread of Gloo's that frees a tensor while Python finalizes aborts the rank. So a script that
# has run to its end exits before that, in the handler that atexit calls last.
WITHOUT_FINALIZING = """
import atexit, os, runpy, sys
ended = False
atexit.register(lambda: ended and (sys.stdout.flush(), os._exit(0)))
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
ended = True
"""

# ZeRO-3 waits for only the last of several all-gathers. That is enough on NCCL and in derail, but
# Gloo's two threads may finish them in another order, and the job then trains on unwritten memory.
GATHERS_IN_ORDER = """
import torch.distributed as dist
start = dist.all_gather_into_tensor
def gather(*arguments, **options):
    work = start(*arguments, **options)
    if work is not None:
        work.wait()
    return work
dist.all_gather_into_tensor = gather
"""


def on_gloo(command, ranks, tmp_path, prelude=""):
    """As torchrun would, but that has its store listen on every address."""
    from torch.distributed import TCPStore

    command = [command[0], "-c", prelude + WITHOUT_FINALIZING, *command[1:]]
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    store = TCPStore(*address, is_master=True, master_listen_fd=listener.detach())
    variables = {
        **os.environ,
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks)),
        "MASTER_ADDR": store.host,
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "DS_ACCELERATOR": "cpu",
    }
    processes = [
        subprocess.Popen(command, cwd=tmp_path, env={**variables, "RANK": rank, "LOCAL_RANK": rank})
        for rank in map(str, range(ranks))
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("job", short_if_among(CORRECT, "ddp"))
def test_final_weights_equal_those_on_gloo(search, command_of, tmp_path, inbox, monkeypatch, job):
    # A GPU would draw other dropout masks.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    prelude = GATHERS_IN_ORDER if job == "deepspeed --stage 3" else ""
    on_gloo([*command_of(job), "--out", tmp_path / "out"], 2, tmp_path, prelude)
    expected = set(inbox.take())
    search(command_of(job), "--only", "schedule", "--runs", 1, status=0)
    assert len(expected) == 2 and all("0x" in each for each in expected)
    assert set(inbox.take()) == expected


@pytest.mark.short
def test_the_report_opens_on_an_overview(search, browser, tmp_path):
    twins.write_twin(twins.TWINS["forgets-the-scheduler"], tmp_path)
    search([sys.executable, "train.py"], "--runs", 2, "--html", "page.html", status=1)
    browser.get((tmp_path / "page.html").as_uri())
    assert not browser.find_element("tag name", "main").is_displayed()
    browser.find_element("link text", "resume: resume-lr-differs").click()
    deadline = time.monotonic() + 30
    while not browser.find_element("id", "comparison").is_displayed():
        assert time.monotonic() < deadline
    assert browser.find_elements("css selector", "#comparison td.wrong")
