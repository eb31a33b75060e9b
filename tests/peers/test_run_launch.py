"""`derail run` on commands as people type them, and on the processes that a job starts."""

import json
import os
import sys
from pathlib import Path

import pytest
from small_jobs import TRAINS, causes, results, snapshot
from test_run import LIGHTNING

TELLS = """import json, os, socket, sys
def tell(what, **more):
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.connect(os.environ["INBOX"])
        seen = dict(argv=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd(), path=sys.path)
        inbox.sendall(json.dumps(dict(seen, what=what, hash=hash("a"), **more)).encode())
"""
# Correct on any number of ranks. It resumes only from the file that it is given.
RANK = """import argparse, torch, torch.distributed as dist
def work(rank=-1, size=-1, method=None, forgets=False):
    parser = argparse.ArgumentParser()
    for name in ("--out", "--resume", "--local_rank", "--hub_token"): parser.add_argument(name)
    parser.add_argument("--batch", type=int, default=2)
    args = parser.parse_args()
    dist.init_process_group("nccl", method, rank=rank, world_size=size)
    rank, size = dist.get_rank(), dist.get_world_size()
    tell("rank", rank=rank, size=size, gpus=torch.cuda.device_count())
    torch.manual_seed(0)
    net = torch.nn.Linear(4, 1).cuda(rank)
    opt, done = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9), 0
    if args.resume:
        state = torch.load(args.resume, map_location="cpu")
        net.load_state_dict(state["net"]); done = state["step"]
        if not forgets: opt.load_state_dict(state["opt"])
    ddp = torch.nn.parallel.DistributedDataParallel(net)
    for step in range(done + 1, 5):
        rows = torch.randn(size * args.batch, 4, generator=torch.Generator().manual_seed(step))
        opt.zero_grad(); ddp(rows[rank::size].cuda(rank)).pow(2).mean().backward(); opt.step()
        if step == 2 and rank == 0:
            state = {"net": net.state_dict(), "opt": opt.state_dict(), "step": step}
            torch.save(state, f"{args.out}/part")
            os.replace(f"{args.out}/part", f"{args.out}/ckpt")
        dist.barrier()
"""
RESUMES = ["--only", "resume", "--runs", 1, "--resume-args", "--resume {latest}"]
QUICK = ["--only", "gradients"]


class Command:
    def __init__(self, run_derail, folder, inbox):
        self.run_derail, self.folder, self.inbox = run_derail, folder, inbox

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def run(self, line, *flags, status=0):
        """The report, or the text of an error. What the job has told is then in `told`."""
        flags = ["--jobs", 1, *(["--json"] if status != 2 else []), *flags]
        done = self.run_derail("run", *flags, "--", *line.split(), status=status, cwd=self.folder)
        self.told = [json.loads(message) for message in self.inbox.take()]
        return json.loads(done.stdout) if status != 2 else " ".join(done.stderr.split())

    def last(self, rank, resumed=False):
        own = [each for each in self.told if each.get("rank") == rank]
        return [each for each in own if ("--resume" in each["argv"]) == resumed][-1]


@pytest.fixture
def command(run_derail, tmp_path, inbox, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    command = Command(run_derail, tmp_path, inbox)
    command.write("train.py", TELLS + RANK + "if __name__ == '__main__': work()")
    return command


@pytest.mark.short
def test_torchrun_is_taken_as_typed_and_its_finding_replays(command, run_derail, monkeypatch):
    command.write("sub/train.py", TELLS + RANK + "work(forgets=True)")
    line = "env -C sub MINE=1 torchrun --nproc-per-node 2 --role mine --log-dir logs train.py"
    report = command.run(line + " --out {} --hub_token hunter22", *RESUMES, status=1)
    assert causes(report) == {"resume-optimizer-differs"}
    for rank in (0, 1):
        seen = command.last(rank, resumed=True)
        assert (seen["size"], seen["gpus"], seen["cwd"]) == (2, 2, str(command.folder / "sub"))
        assert [seen["env"][name] for name in ("MINE", "ROLE_NAME")] == ["1", "mine"]
        assert seen["argv"][2:5] == ["--hub_token", "hunter22", "--resume"]
        assert "" not in seen["path"] and "PYTHONPATH" not in seen["env"]
        assert command.last(rank)["hash"] != seen["hash"]
    assert command.last(0)["hash"] != command.last(1)["hash"]
    assert os.listdir(command.folder / "sub") == ["train.py"]

    [finding] = report["violations"]
    assert "train.py:" in "".join(finding["story"])
    assert "hunter22" not in (command.folder / finding["file"]).read_text()
    monkeypatch.setenv("DERAIL_SECRET_HUB_TOKEN", "hunter22")
    run_derail("replay", finding["file"], status=1, cwd=command.folder)


@pytest.mark.parametrize(
    ("launcher", "variable"),
    [
        ("accelerate launch --config_file two.yaml", ("ACCELERATE_MIXED_PRECISION", "bf16")),
        ("accelerate launch --num_processes 2", ("LOCAL_WORLD_SIZE", "2")),
        ("deepspeed --num_gpus 2", ("CROSS_SIZE", "1")),
        ("python -m torch.distributed.run --standalone --nproc-per-node gpu", ("RANK", "1")),
    ],
)
def test_a_launcher_keeps_its_options(command, launcher, variable):
    settings = "distributed_type: MULTI_GPU\nnum_processes: 2\nmixed_precision: bf16\n"
    command.write("two.yaml", "compute_environment: LOCAL_MACHINE\n" + settings)
    assert results(command.run(launcher + " train.py --out {}", *RESUMES))["resume"] == "held"
    seen = command.last(1, resumed=True)
    assert seen["size"] == 2 and seen["env"][variable[0]] == variable[1]
    assert ("--local_rank=1" in seen["argv"]) == launcher.startswith("deepspeed")


def test_nproc_overrules_a_launcher_for_both_forms(command):
    flags = [*QUICK, "--nproc", 2, "--same-as", "--batch 4", "--same-as-nproc", 1]
    line = "torchrun --nnodes 4 --nproc-per-node 8 train.py --out {}"
    assert set(results(command.run(line, *flags)).values()) == {"held", "not-run"}
    forms = {(each["size"], each["argv"][-1] == "4") for each in command.told}
    assert forms == {(2, False), (1, True)}


@pytest.mark.short
def test_a_shell_script_makes_its_steps_in_every_job(command):
    command.write("after.py", TELLS + "tell('after', files=os.listdir(sys.argv[1]))")
    script = """#!/bin/bash
set -e
export PYTHONPATH=src PYTHONHASHSEED=7
mkdir -p out
if [ -f out/ckpt ]; then resume="--resume out/ckpt"; fi
torchrun --nproc-per-node 2 --master-port $((20000 + RANDOM % 1000)) train.py --out out $resume
if [ -n "$resume" ]; then sleep 1h; fi
python after.py out
"""
    command.write("run.sh", script)
    before = snapshot(command.folder)
    report = command.run("./run.sh", "--runs", 8)
    assert set(results(report).values()) <= {"held", "not-applicable"}
    assert results(report)["resume"] == "held" and snapshot(command.folder) == before
    assert command.last(1, resumed=True)["env"]["PYTHONPATH"] == "src"
    assert len({each["hash"] for each in command.told}) == 1
    assert {tuple(each["files"]) for each in command.told if each["what"] == "after"} == {("ckpt",)}


SPAWNS = """
def worker(rank, size, queue):
    assert not IN_PARENT
    work(rank, size, "tcp://127.0.0.1:23456")
    assert rank != int(os.environ.get("FAILS", -1)), "the worker's own"
    queue.put(rank)
IN_PARENT = False
if __name__ == "__main__":
    IN_PARENT, size = True, torch.cuda.device_count()
    queue = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(worker, (size, queue), size)
    tell("parent", got=sorted(queue.get() for _ in range(size)))
"""


def test_a_script_spawns_its_own_ranks(command):
    command.write("train.py", TELLS + RANK + SPAWNS)
    report = command.run("python train.py --out {}", *RESUMES[4:], "--runs", 6)
    assert results(report)["resume"] == results(report)["preempt"] == "held"
    assert command.last(1, resumed=True)["size"] == 2 and "RANK" not in command.last(1)["env"]
    assert {tuple(each["got"]) for each in command.told if each["what"] == "parent"} == {(0, 1)}


def test_a_spawned_rank_fails_with_its_own_exception(command):
    command.write("train.py", TELLS + RANK + SPAWNS)
    text = command.run("env FAILS=2 python train.py --out {}", "--nproc", 3, *QUICK, status=2)
    assert "rank 2 ends with AssertionError: the worker's own train.py:" in text


def test_lightning_starts_its_own_ranks(command, python_with):
    script = """import torch, lightning_fabric
tell("start")
fabric = lightning_fabric.Fabric(accelerator="gpu", devices=2, strategy="ddp")
fabric.launch()
net = torch.nn.Linear(4, 1)
net, opt = fabric.setup(net, torch.optim.SGD(net.parameters(), lr=0.1))
tell("rank", rank=fabric.global_rank, size=fabric.world_size)
for _ in range(3):
    opt.zero_grad(); fabric.backward(net(torch.randn(2, 4)).pow(2).mean()); opt.step()
"""
    command.write("train.py", TELLS + script)
    report = command.run(f"{python_with(*LIGHTNING)} train.py", "--runs", 4)
    assert results(report)["gradients"] == results(report)["schedule"] == "held"
    assert command.last(1)["size"] == 2
    starts = [each["env"].get("LOCAL_RANK") for each in command.told if each["what"] == "start"]
    assert starts[-2:] == [None, "1"]


def test_an_exit_that_stands_for_an_exception_is_told_as_that(job):
    job.write("try: 1 / 0\nexcept Exception: sys.exit(1)")
    assert "ends with ZeroDivisionError" in job.text(status=2)


def test_a_script_that_the_command_makes_up_in_each_job(command, monkeypatch):
    launches = """import subprocess, sys, tempfile
def main():
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=".") as script:
        print("from tool.loop import *; work(forgets=True)", file=script, flush=True)
        subprocess.check_call(["torchrun", "--nproc-per-node", "2", script.name, *sys.argv[1:]])
"""
    for name, text in {"__init__": "", "cli": launches, "loop": TELLS + RANK}.items():
        command.write(f"site-packages/tool/{name}.py", text)
    command.write("bin/tool", f"#!{sys.executable}\nfrom tool.cli import main\nmain()")
    monkeypatch.setenv("PYTHONPATH", str(command.folder / "site-packages"))
    [finding] = command.run("bin/tool --out {}", *RESUMES, status=1)["violations"]
    assert finding["repeats"] and finding["place"]["function"].startswith("loop.py work")


def test_a_console_script_is_the_users_code_and_is_imported_once(command, monkeypatch):
    launches = """import os, subprocess, sys
def main():
    script = os.path.join(os.path.dirname(__file__), "fit.py")
    subprocess.run(["torchrun", "--nproc-per-node", "2", script, *sys.argv[2:]], check=True)
"""
    fits = """import tool.slow, tool.parses, tool.reads
from tool.loop import *
assert tool.parses.ARGV == sys.argv[1:] and tool.reads.RANK == os.environ["RANK"]
work(forgets=True)
"""
    files = {
        "__init__": "",
        "cli": launches,
        "loop": TELLS + RANK,
        "slow": "import socket; s = socket.socket(socket.AF_UNIX)\n"
        f"s.connect({os.environ['INBOX']!r}); s.sendall(b'{{}}'); s.close()",
        "parses": "import sys; ARGV = sys.argv[1:]",
        "reads": "import os\nwith open(__file__) as f: RANK = os.environ['RANK']; assert f.read()",
        "fit": fits,
    }
    for name, text in files.items():
        command.write(f"site-packages/tool/{name}.py", text)
    command.write("bin/tool", f"#!{sys.executable}\nfrom tool.cli import main\nmain()")
    monkeypatch.setenv("PYTHONPATH", str(command.folder / "site-packages"))
    [finding] = command.run("bin/tool fit --out {}", *RESUMES, status=1)["violations"]
    assert finding["place"]["function"].startswith("loop.py work")
    assert " tool/loop.py:" in "".join(finding["story"])
    # For each hash seed, a try of all imports at once and then one of each.
    assert command.told.count({}) == 4


@pytest.mark.short
def test_a_plain_script_and_its_children_live_as_without_derail(command):
    script = """import atexit, multiprocessing, subprocess, weakref
def child(what):
    time.sleep(3600)
    tell(what, gpus=torch.cuda.device_count(), now=time.time())
if __name__ == "__main__":
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} & set(os.environ)
    assert torch.cuda.device_count() == 1
    weakref.finalize(torch, tell, "finalizer")
    train("out", steps=2)
    code = "import time; print(time.time())"
    assert abs(float(subprocess.check_output([sys.executable, "-c", code])) - time.time()) < 1
    multiprocessing.Process(target=child, args=["forked"]).start()
    if "--batch" in sys.argv:
        multiprocessing.get_context("forkserver").Process(target=child, args=["served"]).start()
"""
    command.write("train.py", TELLS + TRAINS + script)
    command.run("python train.py", *QUICK, "--same-as=--batch")
    assert {each["what"] for each in command.told} == {"finalizer", "forked", "served"}
    [served] = [each for each in command.told if each["what"] == "served"]
    assert served["gpus"] == 1 and served["now"] > 2e9 + 3600


@pytest.mark.parametrize(
    ("optimizer", "expected"), [("AdamW", {"resume-optimizer-differs"}), ("SGD", set())]
)
def test_parameters_in_a_sets_order_matter_only_with_state(job, monkeypatch, optimizer, expected):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    layers = "torch.nn.Sequential(*[torch.nn.Linear(8, 8, False) for _ in range(6)])"
    edits = {
        "torch.nn.Linear(8, 2)": layers,
        "x[:, :2]": "x",
        "AdamW": optimizer,
        "net.parameters()": "[net.get_parameter(n) for n in set(net.state_dict())]",
    }
    job.write("train('out')", edits)
    assert causes(job.search("--only", "resume", "--runs", 1, status=len(expected))) == expected


FORKS = """import multiprocessing
for rank in range(2):
    args = rank, 2, "tcp://localhost:23456"
    multiprocessing.get_context("fork").Process(target=work, args=args).start()
"""


@pytest.mark.parametrize(
    ("line", "script", "words"),
    [
        pytest.param("srun python train.py", "", "that srun starts", marks=pytest.mark.short),
        pytest.param("sh run.sh", "echo fine", "starts no Python", marks=pytest.mark.short),
        pytest.param("sh run.sh", "echo no; exit 3", "status 3", marks=pytest.mark.short),
        ("torchrun --nnodes 9 --nproc-per-node 8 train.py", "", "starts 72 ranks"),
        ("torchrun --nproc-per-node 2 absent.py", "", "absent.py: there is no such script"),
        ("python forks.py", "", "a process that it has forked"),
        ("sh run.sh", "torchrun train.py --out .", "does not pass `--batch 4` on"),
        ("sh run.sh", "for _ in 1 2; do torchrun train.py --out .; done", "trains twice"),
    ],
)
def test_what_cannot_be_taken_is_refused_by_name(command, line, script, words):
    command.write("run.sh", script)
    command.write("forks.py", TELLS + RANK + FORKS)
    assert words in command.run(line, *QUICK, "--same-as", "--batch 4", status=2)
