"""A search that takes jobs from its memo finds what one finds that starts them all."""

import json
import sys

import pytest
from test_run import short_if_among, twins

END = "toy.keep_weights(model)"
RESUME = "step = resume()"
# Both ranks come to a gate here, so either may go on first.
RACE = 'dist.barrier(); (args.out / "absent").exists()\n'

# In each, a rank learns something that is no reply at a gate. The memo must not take the run in
# which it learns that for the one in which it does not.
HIDDEN_INPUTS = {
    "a file in TMPDIR": twins.Twin(
        "job-fails",
        {
            RESUME: RACE + "import os; flag = Path(os.environ['TMPDIR'], 'flag')\n"
            f"flag.touch() if rank == 1 else flag.stat()\n{RESUME}"
        },
        flags=("--only", "schedule"),
    ),
    "a listing of TMPDIR": twins.Twin(
        "job-fails",
        {
            RESUME: RACE + "import os; temporary = Path(os.environ['TMPDIR'])\n"
            "(temporary / 'flag').touch() if rank == 1 else next(temporary.glob('fl*'))\n" + RESUME
        },
        flags=("--only", "schedule"),
    ),
    "a lock": twins.Twin(
        "job-fails",
        {
            END: RACE + "import fcntl\nwith open(args.out / 'lock', 'a') as lock:\n"
            "    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB); (args.out / 'absent').exists()"
        },
        flags=("--only", "schedule"),
    ),
    "the order of two file times": twins.Twin(
        "job-fails",
        {
            END: RACE + "(args.out / f'done-{rank}').write_text('done'); dist.barrier()\n"
            "first, second = ((args.out / f'done-{n}').stat().st_mtime_ns for n in (0, 1))\n"
            "assert first < second"
        },
        flags=("--only", "schedule"),
    ),
    "the order of two touches": twins.Twin(
        "job-fails",
        {
            END: "done = [args.out / f'done-{n}' for n in (0, 1)]; done[rank].write_text('done')\n"
            + RACE
            + "done[rank].touch(); dist.barrier()\n"
            "assert done[0].stat().st_mtime_ns < done[1].stat().st_mtime_ns"
        },
        flags=("--only", "schedule"),
    ),
    "who has made a folder": twins.Twin(
        "job-fails",
        {
            END: RACE + "try: (args.out / 'mine').mkdir(exist_ok=rank == 1)\n"
            "finally: (args.out / 'absent').exists()"
        },
        flags=("--only", "schedule"),
    ),
    "a write through a mapping": twins.Twin(
        "restart-fails",
        {
            RESUME: f"{RESUME}\nimport numpy; path = args.out / f'cursor-{{rank}}'\n"
            "if not path.exists() or not path.stat().st_size: path.write_bytes(bytes(8))\n"
            "cursor = numpy.memmap(path, numpy.int64, 'r+')\n"
            "assert cursor[0] <= step + 1; cursor[0] = step",
            "        step += 1": "        step += 1; cursor[0] = step",
        },
        flags=("--only", "preempt"),
    ),
    "a handler of SIGTERM": twins.Twin(
        "progress-lost",
        {
            RESUME: "import signal\n"
            f"signal.signal(signal.SIGTERM, lambda *_: rank or shutil.rmtree(args.out))\n{RESUME}"
        },
        flags=("--only", "preempt"),
    ),
}

# The fixture's restarts list their folder, and so differ anyway. This job's look at one file.
ONE_FILE = """import os, torch
torch.manual_seed(0)
net = torch.nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
def load(path="ckpt.pt"):
    if not os.path.exists(path): return 0
    state = torch.load(path); net.load_state_dict(state["net"]); return state["step"]
def save(step, path="ckpt.pt"):
    with open("part", "wb") as file: torch.save({"net": net.state_dict(), "step": step}, file)
    os.rename("part", path)
def train(done, save=save, each=lambda: None):
    for step in range(done + 1, 10):
        opt.zero_grad(); net(torch.ones(2)).pow(2).sum().backward(); opt.step(); each()
        if step % 3 == 0: save(step)
"""
HIDDEN_FROM_ONE_FILE = {
    "a file that no uninterrupted run has": """
assert not os.path.exists("failed")
try: train(load())
except (OSError, RuntimeError): open("failed", "w").close(); raise
""",
    "where a symlink leads": """
def save_twice(step):
    save(step, f"ckpt-{step}.pt"); save(step)
    if os.path.lexists("link"): os.remove("link")
    os.symlink(f"ckpt-{step}.pt", "link"); os.rename("link", "latest")
done = load()
assert load("latest") in (0, done)
train(load(), save_twice)
""",
    "the size of a log": """
done, log = load(), open("log", "ab", 0)
assert done != 3 or log.tell() == done
if not done: log.truncate(0)
train(done, each=lambda: log.write(b"."))
""",
    "a file in a renamed folder": """
import torch.distributed as dist
dist.init_process_group("gloo"); train(0, save=id)
if dist.get_rank() == 0: os.mkdir("mark"); os.mkdir("stage"); open("stage/model", "w").close()
dist.barrier(); os.path.exists("mark")
if dist.get_rank() == 1: os.rename("stage", "final")
else: assert not os.path.exists("final/model")
""",
}


@pytest.fixture
def search(run_derail, tmp_path):
    def run(twin, *flags, status=1):
        twins.write_twin(twin, tmp_path)
        flags = ["--json", "--nproc", twin.ranks, *(twin.flags or ("--skip", "gradients")), *flags]
        command = [sys.executable, "train.py", "--out", "{}"]
        done = run_derail("run", *flags, "--", *command, status=status, cwd=tmp_path)
        return json.loads(done.stdout)

    return run


def assert_same_findings(search, twin, *flags):
    quick, plain = search(twin, *flags), search(twin, "--no-short-cuts", *flags)
    assert twin.cause in {violation["cause"] for violation in plain["violations"]}
    assert quick["violations"] == plain["violations"]
    assert quick["checks"] == plain["checks"]
    assert quick["not_tested"] == plain["not_tested"]
    assert plain["jobs"] == {"all": quick["jobs"]["all"], "not_started": 0}
    return quick["jobs"]


@pytest.mark.parametrize("name", twins.TWINS)
def test_the_whole_plan_finds_the_same_in_each_twin(search, name):
    jobs = assert_same_findings(search, twins.TWINS[name])
    # If the uninterrupted job shows the fault, that is the whole plan.
    assert jobs["not_started"] > 0 or jobs["all"] == 1


@pytest.mark.parametrize("name", short_if_among(HIDDEN_INPUTS, "a file in TMPDIR"))
def test_what_ranks_learn_in_other_ways_is_not_lost(search, name):
    twin = HIDDEN_INPUTS[name]
    assert_same_findings(search, twin, "--runs", 12 if "schedule" in twin.flags else 40)


@pytest.mark.parametrize("name", HIDDEN_FROM_ONE_FILE)
def test_runs_that_differ_in_one_hidden_thing_are_told_apart(run_derail, tmp_path, name):
    script = HIDDEN_FROM_ONE_FILE[name]
    (tmp_path / "job.py").write_text(ONE_FILE + script)
    flags = ["--nproc", 2, "--only", "schedule"] if "dist" in script else ["--skip", "gradients"]

    def findings(*more):
        words = ["run", "--json", "--jobs", 1, "--runs", 16, *flags, *more, "--", sys.executable]
        return json.loads(run_derail(*words, "job.py", status=1, cwd=tmp_path).stdout)["violations"]

    assert findings() == findings("--no-short-cuts")


@pytest.mark.short
def test_most_jobs_of_a_plan_are_not_started(search):
    jobs = search(twins.Twin("", {}), "--jobs", 1, status=0)["jobs"]
    assert jobs["not_started"] > 0.8 * jobs["all"]
