"""`derail run` on other numbers of ranks, on several machines, and with timeouts."""

import json
import sys

import pytest
from small_jobs import causes, results
from test_run import JOBS, short_if_among
from test_run_cluster import free_port, ranks  # noqa: F401
from test_run_launch import RANK, TELLS, command  # noqa: F401

ON_LOCAL_DISKS = {"ddp": [], "fsdp": ["--whole"], "trainer": ["--on-each-node"]}


@pytest.fixture
def elastic(run_derail, tmp_path, one_hash_seed):
    def run(job, *flags):
        name, *options = job.split()
        line = [sys.executable, JOBS / f"train_elastic_{name}.py", "--out", "{}", *options]
        done = run_derail("run", "--json", "--nproc", 2, *flags, "--", *line, cwd=tmp_path)
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("job", short_if_among(["ddp", "fsdp", "fsdp --whole", "trainer"], "fsdp"))
def test_a_correct_job_resumes_on_one_rank_and_on_four(elastic, job):
    report = elastic(job, "--only", "resume-nproc", "--resume-nproc", "1,4")
    assert results(report)["resume-nproc"] == "held"
    compared = [
        [each[key] for key in ("ranks", "saved_after", "parameters", "samples", "updates")]
        for each in report["resume_nproc"]
    ]
    rests = [[3, 4, 8, 9], [6, 4, 16, 6], [9, 4, 24, 3]]
    assert compared == [[count, *rest] for count in (1, 4) for rest in rests]


@pytest.mark.parametrize("options", ["", "--drop-last"])
def test_padding_and_a_dropped_batch_are_no_findings(elastic, options):
    job = f"ddp --samples 29 --rank-batch 3 {options}"
    report = elastic(job, "--only", "resume-nproc", "--resume-nproc", "1,3,4")
    assert results(report)["resume-nproc"] == "held"
    assert sum(each["samples"] for each in report["resume_nproc"]) > 50


STATEFUL = """import os, torch, torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler
dist.init_process_group("gloo"); torch.manual_seed(0)
data, net = torch.randn(48, 8), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
loader = StatefulDataLoader(data, 4, sampler=StatefulDistributedSampler(data))
parts = [net, torch.optim.AdamW(net.parameters()), loader]
for part, state in zip(parts, torch.load("last.pt") if os.path.exists("last.pt") else []):
    part.load_state_dict(state)
for step, batch in enumerate(loader):
    parts[1].zero_grad(); net(batch).square().mean().backward(); parts[1].step()
    if step == 1 and dist.get_rank() == 0:
        torch.save([part.state_dict() for part in parts], "draft"); os.replace("draft", "last.pt")
"""


def test_a_stateful_loader_keeps_its_place_only_on_as_many_ranks(
    run_derail, python_with, tmp_path, one_hash_seed
):
    (tmp_path / "job.py").write_text(STATEFUL)
    python = python_with("torchdata==0.11.0", "requests==2.34.2", "charset-normalizer==3.5.3")
    flags = ["--json", "--nproc", 2, "--only", "resume-nproc", "--resume-nproc", "1,2"]
    done = run_derail("run", *flags, "--", python, "job.py", status=1, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert causes(report) == {"resume-data-differs"}
    assert "is resumed on 1 rank" in report["violations"][0]["explanation"]
    assert [each["samples"] for each in report["resume_nproc"]] == [0, 32]


@pytest.mark.parametrize("storage", ["shared", "nfs", "local"])
@pytest.mark.parametrize("job", ON_LOCAL_DISKS)
def test_a_correct_job_is_green_on_two_machines(elastic, job, storage):
    options = ON_LOCAL_DISKS[job] if storage == "local" else []
    report = elastic(" ".join([job, *options]), "--nodes", 2, "--storage", storage, "--runs", 40)
    assert (report["job"]["nodes"], report["job"]["storage"]) == (2, storage)
    assert [check["result"] for check in report["checks"][:4]] == ["held"] * 4


TELLS_MACHINE = """import platform, tempfile
places = [tempfile.gettempdir(), "/dev/shm", sys.argv[2]]
def look():
    seen = [sorted(n for n in os.listdir(place) if n.startswith("mark-")) for place in places]
    host = socket.gethostname()
    socket.gethostbyname(host); socket.socket().bind((host, 0))
    names = {host, platform.node(), os.uname().nodename, socket.getfqdn()}
    tell("machine", rank=dist.get_rank(), seen=seen, names=list(names),
         gpus=torch.cuda.device_count())
real_barrier = dist.barrier
def barrier():
    dist.barrier = real_barrier
    for place in places: open(f"{place}/mark-{dist.get_rank()}", "w").close()
    real_barrier(); look()
dist.barrier = barrier
work()
"""
ON_OWN_GPU = RANK.replace(".cuda(rank)", '.cuda(int(os.environ["LOCAL_RANK"]))').replace(
    "step == 2 and rank == 0", 'step == 2 and os.environ["LOCAL_RANK"] == "0"'
)


@pytest.mark.parametrize(
    "line",
    short_if_among(
        [
            "torchrun --nnodes 2 --nproc-per-node 2 train.py",
            "accelerate launch --multi_gpu --num_machines 2 --num_processes 4 --machine_rank 0 "
            "--main_process_ip 127.0.0.1 --main_process_port 29500 train.py",
            "bash run.sh",
        ],
        "torchrun --nnodes 2 --nproc-per-node 2 train.py",
    ),
)
def test_each_machine_has_its_own_ranks_name_and_folders(command, monkeypatch, line):  # noqa: F811
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    command.write("train.py", TELLS + ON_OWN_GPU + TELLS_MACHINE)
    command.write("run.sh", 'torchrun --nnodes 2 --nproc-per-node 2 train.py "$@"')
    flags = ["--storage", "local", "--only", "resume", "--runs", 1]
    report = command.run(line + " --out {}", *flags, "--resume-args", "--resume {latest}")
    assert "4 ranks on 2 machines with local disks" in report["job"]["summary"]
    names = {}
    for each in (each for each in command.told if each["what"] == "machine"):
        machine, local = divmod(each["rank"], 2)
        variables = [each["env"][name] for name in ("GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
        assert variables == [str(machine), str(local), "2"] and each["gpus"] == 2
        assert each["seen"] == [[f"mark-{2 * machine}", f"mark-{2 * machine + 1}"]] * 3
        [name] = each["names"]
        assert names.setdefault(name, machine) == machine
    # Those of the first job, and of restarts.
    assert len(names) >= 4


def test_a_kill_takes_one_machine(run_derail, tmp_path, inbox):
    (tmp_path / "job.py").write_text(
        TELLS + ON_OWN_GPU.replace('os.environ["LOCAL_RANK"] == "0"', "rank == 0")
        + "try: work()\nexcept dist.DistBackendError: tell('survives', rank=dist.get_rank()); raise"
    )  # fmt: skip
    workload = {"command": [sys.executable, "job.py", "--out", "{}"], "nproc": 4, "nodes": 2}
    fault = {"task": "machine 1", "during": "job 1 update 3", "effect": "kill"}
    scenario = {"derail_scenario": 2, "suite": "job", "workload": workload, "faults": [fault]}
    (tmp_path / "kill.json").write_text(json.dumps(scenario))
    run_derail("replay", "kill.json", cwd=tmp_path)
    told = map(json.loads, inbox.take())
    assert {each["rank"] for each in told if each["what"] == "survives"} == {0, 1}


@pytest.mark.short
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nproc 3 --nodes 2", "3 ranks cannot be split evenly among 2 machines"),
        ("--nproc 2 --storage nfs", "only on several machines"),
        ("--nproc 2 --nodes 2 --storage local --model power", "power of local disks"),
        ("--resume-nproc 1,x", '"x" is no number from 1 to 64'),
        ("--resume-nproc 65", '"65" is no number'),
        ("--only resume-nproc", "needs --resume-nproc"),
    ],
)
def test_options_that_make_no_sense_are_refused(job, flags, words):
    job.write("")
    assert words in job.text(*flags.split(), status=2)


def test_ranks_that_the_job_cannot_have_are_no_finding_and_no_pass(job):
    job.write('assert os.environ.get("WORLD_SIZE") != "3"\ntrain(f"out/{os.getenv(\'RANK\')}")')
    said = job.text("--only", "resume-nproc", "--resume-nproc", 3, "--runs", 1, status=2)
    assert "does not finish even without a checkpoint" in said


def test_many_ranks_get_the_same_reductions(ranks, inbox):  # noqa: F811
    script = """dist.init_process_group("nccl"); update()
for op in ("SUM", "AVG", "MAX", "MIN"):
    values = torch.tensor([rank, 2.0**rank]); dist.all_reduce(values, getattr(dist.ReduceOp, op))
    tell(f"{op} {[round(each, 2) for each in values.tolist()]}")
dist.all_reduce(torch.empty(0))
"""
    ranks(script, runs=1, count=11)
    expected = {"SUM [55.0, 2047.0]", "AVG [5.0, 186.09]", "MAX [10.0, 1024.0]", "MIN [0.0, 1.0]"}
    assert set(inbox.take()) == expected


TIMES_OUT = """dist.init_process_group("{backend}", timeout=datetime.timedelta(seconds={seconds}))
update(); began = time.monotonic()
if rank == 0: time.sleep(100)
try: {call}
except Exception as error:
    tell(f"{{rank}} {{time.monotonic() - began:.0f}} {{type(error).__name__}}: {{error}}")
"""
WAITS = "dist.barrier(async_op=True).wait(datetime.timedelta(seconds=40))"
CLOSED = "0 100 DistBackendError: Connection closed"


@pytest.mark.parametrize(
    ("backend", "seconds", "call", "expected"),
    [
        ("gloo", 101, "dist.barrier()", []),
        pytest.param(
            "gloo",
            60,
            "dist.barrier()",
            [CLOSED, "1 60 RuntimeError: Timed out waiting 60000ms"],
            marks=pytest.mark.short,
        ),
        ("gloo", 600, WAITS, ["1 40 RuntimeError: Operation timed out!"]),
        ("nccl", 600, WAITS, [CLOSED, "1 40 DistBackendError: [Rank 1] Watchdog caught"]),
        (
            "gloo",
            600,
            "dist.monitored_barrier(timeout=datetime.timedelta(seconds=9))",
            [CLOSED, "1 9 RuntimeError"],
        ),
    ],
)
def test_a_timeout_raises_in_virtual_time(ranks, inbox, backend, seconds, call, expected):  # noqa: F811
    ranks(TIMES_OUT.format(backend=backend, seconds=seconds, call=call), runs=1)
    told = sorted(set(inbox.take()))
    assert [text[: len(start)] for text, start in zip(told, expected, strict=True)] == expected


def test_nccls_watchdog_ends_the_rank(ranks, inbox):  # noqa: F811
    report = ranks(TIMES_OUT.format(backend="nccl", seconds=60, call="dist.barrier()"), status=1)
    assert causes(report) == {"hang"} and not inbox.take()
    assert "rank 1 times out after 60 s in barrier" in report["violations"][0]["explanation"]


TICKS = "threading.Thread(target=lambda: [time.sleep(30) for _ in range(50)]).start()"


@pytest.mark.parametrize(
    "work",
    [
        "[time.sleep(0.01) for _ in range(300)]",
        "[update(lambda grad: None) for _ in range(70)]; time.sleep(0.01)",
        f"{TICKS}; threading.Event().wait(0.5)",
    ],
)
def test_time_that_derail_makes_up_expires_nothing(ranks, work):  # noqa: F811
    script = TIMES_OUT.format(backend="nccl", seconds=60, call="dist.barrier()")
    ranks(script.replace("time.sleep(100)", work), "--no-short-cuts", runs=1)


def test_a_job_can_make_its_group_anew_after_a_timeout(ranks, inbox):  # noqa: F811
    script = TIMES_OUT.format(backend="gloo", seconds=60, call="dist.barrier()")
    ranks(script + 'dist.destroy_process_group(); dist.init_process_group("gloo"); update()')


def test_a_rank_that_tries_for_ever_hangs(ranks):  # noqa: F811
    script = """dist.init_process_group("gloo"); update()
work = dist.barrier(async_op=True) if rank else None
while work:
    try: work.wait(datetime.timedelta(seconds=1))
    except RuntimeError: pass
"""
    assert causes(ranks(script, status=1)) == {"hang"}


def test_reading_an_old_file_at_the_end_throws_no_update_away(job):
    job.write('train("out", keep=9); open("out/ckpt-0003.pt", "rb").read()')
    report = job.search("--only", "resume-nproc", "--resume-nproc", 1, status=0)
    assert [each["updates"] for each in report["resume_nproc"]] == [6, 3]


SKIPS = """import os, torch
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)).cuda()
parts = [net, torch.optim.AdamW(net.parameters()), scaler := torch.amp.GradScaler()]
*states, done = torch.load("last.pt") if os.path.exists("last.pt") else [0]
for part, state in zip(parts, states): part.load_state_dict(state)
for step in range(done + 1, 7):
    rows = torch.randn(4, 4, generator=torch.Generator().manual_seed(step)).cuda()
    loss = net(rows).square().mean() * (1e38 if step == 3 else 1)
    parts[1].zero_grad(); scaler.scale(loss).backward(); scaler.step(parts[1]); scaler.update()
    if step == 3:
        torch.save([*(part.state_dict() for part in parts), step], "draft")
        os.replace("draft", "last.pt")
"""


def test_a_skipped_step_before_the_save_is_no_finding(job):
    job.write(SKIPS)
    [restart] = job.search("--only", "resume-nproc", "--resume-nproc", 1, status=0)["resume_nproc"]
    assert restart["parameters"] == 4 and "is skipped" in restart["not_tested"][0]


def test_saves_that_derail_does_not_follow_are_no_pass(job):
    job.write('train("out", steps=110)', {"step % 3": "step % 105"})
    said = job.text("--only", "resume-nproc", "--resume-nproc", 1, status=2)
    assert "only saves after more updates than derail follows" in said
