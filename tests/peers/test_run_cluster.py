"""Under `derail run`, collectives, stores, clocks and deaths behave as on a cluster."""

import json
import socket
import sys
from pathlib import Path

import pytest
from small_jobs import causes, results
from test_run import on_gloo, short_if_among

# tell() reaches the test from any rank. update() is one of data-parallel training.
RANKS = """import datetime, os, signal, socket, sys, threading, time, torch
import torch.distributed as dist
rank = int(os.environ["RANK"])
def tell(text):
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.connect(os.environ["INBOX"]); inbox.sendall(str(text).encode())
torch.manual_seed(0)
net = torch.nn.Linear(4, 1, bias=False)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
def update(reduce=lambda grad: dist.all_reduce(grad)):
    net(torch.full((4,), 1.0 + rank)).sub(1).square().sum().backward()
    reduce(net.weight.grad); opt.step(); opt.zero_grad()
"""
GLOO = 'dist.init_process_group("gloo")\n'


@pytest.fixture
def ranks(run_derail, tmp_path):
    """Runs the first few runs of the schedule check on 2 ranks."""

    def run(script, *flags, status=0, runs=2, python=sys.executable, count=2):
        (tmp_path / "job.py").write_text(RANKS + script)
        flags = [
            "--json",
            "--jobs",
            1,
            "--nproc",
            count,
            "--only",
            "schedule",
            "--runs",
            runs,
            *flags,
        ]
        done = run_derail("run", *flags, "--", python, "job.py", status=status, cwd=tmp_path)
        return json.loads(done.stdout or "null") or done.stderr

    return run


@pytest.fixture
def python(request, python_with):
    return sys.executable if request.param == "usual" else python_with(request.param)


def on_each_python(*short):
    names = short_if_among(["usual", "oldest", "newest"], *short)
    return pytest.mark.parametrize("python", names, indirect=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@on_each_python("usual")
def test_each_public_function_gives_what_gloo_gives(
    run_derail, tmp_path, inbox, monkeypatch, python
):
    def results_of_ranks():
        return {name: each for text in inbox.take() for name, each in json.loads(text).items()}

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [python, Path(__file__).with_name("distributed_api.py"), tmp_path, str(free_port())]
    on_gloo(command, 3, tmp_path)
    expected = results_of_ranks()
    flags = ["--nproc", 3, "--only", "gradients"]
    done = run_derail("run", *flags, "--", *command, status=2, cwd=tmp_path)
    assert "makes no update" in done.stdout
    found = results_of_ranks()
    assert expected["rank 0: unknown"] == []
    # NCCL has what an older Gloo lacks. With the usual torch, all is compared.
    for name, each in expected.items() if python != sys.executable else []:
        if "'unsupported'" in each:
            found[name] = each
    differing = [name for name in {*found, *expected} if found.get(name) != expected.get(name)]
    assert not differing, "\n".join(
        f"{name}\n  Gloo   {expected.get(name)}\n  derail {found.get(name)}" for name in differing
    )


ON_NCCL = """
from torch.distributed.device_mesh import init_device_mesh
gpu = torch.device("cuda", rank); torch.cuda.set_device(gpu)
dist.init_process_group("cuda:nccl,cpu:gloo", device_id=gpu)
world = dist.group.WORLD
def reduced(values, op, group=None, **options):
    tensor = torch.tensor(values, device=gpu, **options); dist.all_reduce(tensor, op, group)
    return tensor.tolist()
assert world.bound_device_id == gpu and world.name() == "nccl"
assert [world._get_backend(each).name() for each in world._device_types] == ["nccl", "gloo"]
scaled = torch._C._distributed_c10d._make_nccl_premul_sum(0.5 + rank)
assert reduced([2.0], scaled) == [4.0]
assert reduced([2**24 + 1 + rank], dist.ReduceOp.AVG) == [2**24 + 1]
assert reduced([4e4], dist.ReduceOp.AVG, dtype=torch.half) == [4e4]
alone = dist.split_group(split_ranks=[[0], [1]])
assert dist.get_process_group_ranks(alone) == [rank] and alone.bound_device_id == gpu
mesh = init_device_mesh("cuda", (1, 2))
assert [reduced([1], dist.ReduceOp.SUM, mesh.get_group(dim)) for dim in (0, 1)] == [[1], [2]]
for peer in (1 - rank, rank):
    own, got = torch.tensor([rank], device=gpu), torch.tensor([9], device=gpu)
    batch = [dist.P2POp(dist.irecv, got, peer), dist.P2POp(dist.isend, own, peer)]
    for work in dist.batch_isend_irecv(batch): work.wait()
    assert got.item() == peer and got.device == gpu
# The group orders two calls on the same memory.
both = torch.ones(4, device=gpu)
with dist._coalescing_manager(device=gpu):
    dist.reduce(both, 0); dist.broadcast(both[2:], 0)
assert both.tolist()[2:] == [2, 2]
update(); update()
"""


@on_each_python("oldest")
def test_a_group_does_what_only_nccl_does(ranks, python):
    assert results(ranks(ON_NCCL, python=python))["schedule"] == "held"


def test_runs_do_not_share_the_port_of_a_store(ranks):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        script = f"""store = dist.TCPStore("127.0.0.1", {taken.getsockname()[1]}, 2, rank == 0)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
assert store.add(f"runs of {{rank}}", 1) == 1
update(); update()"""
        assert results(ranks(script, "--no-short-cuts"))["schedule"] == "held"


POLLS = """
control = dist.new_group()
notice = dist.broadcast(torch.zeros(1), 0, control, async_op=True) if rank else None
for _ in range(2):
    assert not (notice and notice.is_completed())
    update()
if rank == 0: time.sleep(20)
got = torch.zeros(1) + rank
work = dist.all_reduce(got, async_op=True)
while not work.is_completed(): pass
assert got.item() == 1
(notice or dist.broadcast(torch.zeros(1), 0, control, async_op=True)).wait()
# Once the peer has answered, a buffer is free again.
sent, answer = torch.ones(1), torch.ones(1)
if rank == 0: sending = dist.isend(sent, 1); dist.recv(answer, 1); sent.zero_(); sending.wait()
else: dist.recv(sent, 0); dist.send(answer, 0)
"""


@pytest.mark.short
def test_polling_does_not_block_and_comes_to_an_end(ranks):
    assert results(ranks(GLOO + POLLS, runs=4))["schedule"] == "held"


PIPELINE = """
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
gpu = torch.device("cuda", rank); torch.cuda.set_device(gpu)
dist.init_process_group("nccl", device_id=gpu)
layer = torch.nn.Linear(4, 4).to(gpu)
opt = torch.optim.SGD(layer.parameters(), lr=0.1)
schedule = Schedule1F1B(PipelineStage(layer, rank, 2, gpu), 4, torch.nn.functional.mse_loss)
for _ in range(2):
    batch = torch.randn(8, 4).to(gpu)
    schedule.step(target=batch) if rank else schedule.step(batch)
    opt.step(); opt.zero_grad()
"""


@on_each_python()
def test_a_pipeline_uses_nothing_too_early(ranks, python):
    assert results(ranks(PIPELINE, python=python))["schedule"] == "held"


SHARDED = """
from torch.distributed.fsdp import fully_shard
torch.cuda.set_device(rank); dist.init_process_group("nccl")
net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2)).cuda()
for part in (*net, net): fully_shard(part)
if hasattr(net, "set_gradient_divide_factor"): net.set_gradient_divide_factor(1.0)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(2):
    net(torch.full((4,), 1.0 + rank).cuda()).sum().backward(); opt.step(); opt.zero_grad()
from torch.distributed.tensor import Shard, distribute_tensor
whole = distribute_tensor(torch.ones(4).cuda(), net[0].weight.device_mesh, [Shard(0)]).full_tensor()
assert whole.is_cuda and whole.sum() == 4
"""


@on_each_python()
def test_fsdp_on_gpus_uses_nothing_too_early(ranks, python):
    assert results(ranks(SHARDED, python=python))["schedule"] == "held"


MISTAKES = {
    "an input is changed": (
        """def exchange(grad):
    theirs = torch.zeros_like(grad)
    works = [dist.irecv(theirs, 1 - rank), dist.isend(grad, 1 - rank)]
    grad.mul_(2)
    for work in works: work.wait()
    grad.add_(theirs)
update(exchange)""",
        "used-before-wait",
        "writes to its input",
    ),
    "sizes of an all_to_all differ": (
        """update()
dist.all_to_all_single(torch.ones(2), torch.ones(3), [1, 1], [1 + rank, 2 - rank])""",
        "collective-mismatch",
        "all_to_all(2 float32 to rank",
    ),
    "a poll for what never comes": (
        """update(); work = dist.irecv(torch.ones(1), 1 - rank)
while not work.is_completed(): pass""",
        "hang",
        "poll for something that never comes",
    ),
}


@pytest.mark.parametrize("name", short_if_among(MISTAKES, "an input is changed"))
def test_a_mistake_with_a_collective_is_found(ranks, name):
    script, cause, words = MISTAKES[name]
    report = ranks(GLOO + script, status=1)
    assert causes(report) == {cause}
    assert words in report["violations"][0]["explanation"]


CLOCKS = """
import pathlib, pickle, queue
def clocks():
    return [time.time(), time.time_ns() / 1e9, datetime.datetime.now().timestamp(),
            time.clock_gettime(time.CLOCK_REALTIME), time.monotonic(), time.perf_counter()]
first = clocks(); time.sleep(100); update()
assert all(100 <= now - then < 102 for now, then in zip(clocks(), first))
assert max(first[:4]) - min(first[:4]) < 1e-3
days = {time.strftime("%F"), str(datetime.date.today()), str(datetime.datetime.now())[:10]}
assert days == {str(datetime.date.fromtimestamp(time.time()))}
assert b"derail" not in pickle.dumps(datetime.datetime.now())
older, newer = (pathlib.Path(f"{name}-{rank}") for name in ("older", "newer"))
older.write_text("a"); newer.write_text("b"); older.touch()
assert newer.stat().st_mtime < older.stat().st_mtime
assert abs(older.stat().st_mtime - time.time()) < 1
for seconds, each in ((0.02, int), (6, pathlib.Path("absent").exists),
                      (0.05, lambda: threading.Event().wait(0.01))):
    pathlib.Path("absent").unlink(missing_ok=True); start = time.monotonic()
    while time.monotonic() < start + seconds: each()
# A timeout that the kernel keeps still ends.
try: queue.Queue().get(timeout=0.01)
except queue.Empty: update()
tell((rank, clocks()))
"""


@on_each_python("usual")
def test_all_clocks_agree_and_advance(ranks, inbox, python):
    assert results(ranks(GLOO + CLOCKS, runs=1, python=python))["schedule"] == "held"
    # The last job has the order of an earlier one, and so its readings.
    messages = inbox.take()
    assert set(messages[-2:]) <= set(messages[:-2])


SURVIVES = """
update()
if rank == 1: time.sleep(1); os.kill(os.getpid(), signal.SIGKILL)
signal.signal(signal.SIGTERM, lambda *_: (tell(f"SIGTERM for {name}"), os._exit(1)))
name = "its child" if os.fork() == 0 else "the rank"
if name == "its child": signal.pause()
try: update()
except RuntimeError as error: tell(type(error).__name__)
time.sleep(1000)
"""


@pytest.mark.short
def test_a_survivor_gets_an_error_and_then_sigterm(run_derail, tmp_path, inbox):
    (tmp_path / "job.py").write_text(RANKS + GLOO + SURVIVES)
    flags = ["--nproc", 2, "--jobs", 1, "--only", "resume"]
    done = run_derail("run", *flags, "--", sys.executable, "job.py", status=2, cwd=tmp_path)
    assert 'rank 1 ends with the signal "Killed"' in " ".join((done.stdout + done.stderr).split())
    error, *signals = inbox.take()[:3]
    assert error == "DistBackendError"
    assert set(signals) == {"SIGTERM for the rank", "SIGTERM for its child"}


def test_an_emergency_save_is_judged(job):
    """It has the number of an update that was never made."""
    job.write(
        """import torch.distributed as dist
dist.init_process_group("gloo")
def reduce(step):
    try: dist.barrier()
    except RuntimeError:
        open(f"out/ckpt-{step:04}.pt", "w").close(); raise
    return 1
train(f"out", draft=f"part-{dist.get_rank()}", keep=9, scale=reduce)
"""
    )
    report = job.search("--nproc", 2, "--jobs", 1, "--only", "preempt", status=1)
    assert "restart-fails" in causes(report)
