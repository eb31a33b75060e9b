"""`derail run` under each way to split a model: what it says ran, and that its checks are sound."""

import json
import sys

import pytest
from small_jobs import causes, results
from test_run import short_if_among, twins

TORCHREC = (
    *("torchrec==1.8.0", "fbgemm-gpu-cpu==1.8.0", "torchmetrics==1.0.3", "tensordict==0.15.3"),
    *("lightning-utilities==0.15.3", "pyre-extensions==0.0.32", "typing-inspect==0.9.0"),
    *("mypy-extensions==1.2.0", "cloudpickle==3.1.2", "orjson==3.13.0", "pyvers==0.2.3"),
    *("importlib-metadata==10.2.0", "zipp==4.1.2"),
)
# The ranks and options of train_sharded.py, and what the first line says of them.
WAYS = {
    "2 fsdp": "FSDP, fp32",
    "2 fsdp --with orig bf16 no-sync frozen": "FSDP, bf16",
    "2 fsdp2 --with bf16": "FSDP2, bf16",
    "4 fsdp2 --with hybrid": "HSDP, fp32",
    "2 tensor": "tensor parallelism, fp32",
    "2 1F1B": "pipeline parallelism (1F1B), fp32",
    "2 InterleavedZeroBubble": "pipeline parallelism (InterleavedZeroBubble), fp32",
}
# Gradients are cleared within a window, and the last rank resumes without its moments.
FAULTS = {
    "        waits = ": "        if index == 2: optimizer.zero_grad()\n        waits = ",
    "step = 0\n": (
        "step = 0\n"
        "if schedule and rank == 1:\n"
        "    model[0].register_forward_pre_hook(lambda *_: optimizer.zero_grad())\n"
    ),
    "optimizer.load_state_dict(": "if rank == world - 1: state['optimizer']['state'] = {}\n"
    "    optimizer.load_state_dict(",
}


@pytest.fixture
def search(run_derail, tmp_path, monkeypatch):
    # With one seed, the imports are done once.
    monkeypatch.setenv("PYTHONHASHSEED", "0")

    def run(job, ranks, *options, status, edits=(), only="resume,gradients", python=sys.executable):
        twins.write_twin(twins.Twin("", dict(edits), f"train_{job}.py"), tmp_path)
        flags = ["--json", "--nproc", ranks, "--only", only, "--runs", 2]
        command = [python, "train.py", "--out", "out", *options]
        done = run_derail("run", *flags, "--", *command, status=status, cwd=tmp_path)
        return json.loads(done.stdout)

    return run


def names_in(report):
    return {name for row in report["gradients"]["rows"] for name in row["parameters"]}


def assert_all_count_once(report):
    rows = report["gradients"]["rows"]
    shares = [share for row in rows for each in row["ranks"] for share in each]
    assert {share["weight"] for share in shares if "weight" in share} == {1}
    assert report["gradients"]["unknown"] == 0 and not report["gradients"]["excused"]
    assert not any("on_rank" in row for row in rows)


@pytest.mark.parametrize("way", short_if_among(WAYS, "2 fsdp --with orig bf16 no-sync frozen"))
def test_a_correct_job_is_named_and_holds(search, way):
    ranks, *options = way.split()
    report = search("sharded", ranks, "--way", *options, status=0)
    assert report["job"]["summary"] == (
        f"PyTorch 2.13.0, {WAYS[way]}, {ranks} ranks, gas 4; 6 updates, 3 saves in out/"
    )
    assert results(report)["resume"] == results(report)["gradients"] == "held"
    assert_all_count_once(report)
    assert not report["gradients"]["cannot_tell"] and not report["gradients"]["notes"]
    if "fsdp" in way:
        names = {f"{i}.{j}.{name}" for i in (0, 1) for j in (0, 2) for name in ("weight", "bias")}
        assert names_in(report) == names - ({"0.0.bias"} if "frozen" in way else set())


@pytest.mark.parametrize("way", short_if_among(WAYS, "2 1F1B"))
def test_a_lost_gradient_and_lost_moments_are_found(search, way):
    ranks, *options = way.replace("no-sync", "").split()
    report = search("sharded", ranks, "--way", *options, status=1, edits=FAULTS)
    assert causes(report) == {"gradient-dropped", "resume-optimizer-differs"}


def test_an_optimizer_that_is_made_before_fsdp_flattens_is_found(search):
    optimizer = "optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)\n"
    edits = {optimizer: "", "schedule: Any = None\n": f"schedule = None\n{optimizer}"}
    report = search("sharded", 2, "--way", "fsdp", status=1, edits=edits, only="gradients")
    assert causes(report) == {"parameter-never-updated"}


def test_shards_of_columns_are_named_as_not_tested(search):
    columns = "lambda each: dist.tensor.Shard(1) if each.dim() == 2 else None"
    edits = {"fully_shard(part,": f"fully_shard(part, shard_placement_fn={columns},"}
    report = search("sharded", 2, "--way", "fsdp2", status=0, edits=edits, only="gradients")
    assert report["gradients"]["unaccounted"] == [f"{i}.{j}.weight" for i in "01" for j in "02"]


@pytest.mark.parametrize(
    ("options", "strategy", "kernel"),
    [
        ("--stage 3 --with bf16", "DeepSpeed ZeRO-3, bf16", "FusedAdam"),
        ("--stage 2 --with offload", "DeepSpeed ZeRO-2 with optimizer offload, fp32", "CPUAdam"),
    ],
)
@pytest.mark.parametrize("has_fault", [False, True])
def test_deepspeeds_own_optimizers(search, options, strategy, kernel, has_fault):
    edits = {
        "torch.optim.AdamW(groups, lr=0.01)": "None\nconfig['optimizer'] = {'type': 'AdamW'}",
        "optimizer=optimizer": "model_parameters=groups",
    }
    if has_fault:
        # The optimizer gets its last gradient again, on top of the new one.
        edits["data = tower"] = (
            "last = {}\n"
            "def carry(closure=None, step=engine.optimizer.optimizer.step):\n"
            "    for group in engine.optimizer.optimizer.param_groups:\n"
            "        for each in group['params']:\n"
            "            each.grad += last.get(id(each), 0)\n"
            "            last[id(each)] = each.grad.clone()\n"
            "    step()\n"
            "engine.optimizer.optimizer.step = carry\n"
            "data = tower"
        )
    report = search(
        "windows_deepspeed", 2, *options.split(), status=has_fault, edits=edits, only="gradients"
    )
    assert causes(report) == ({"gradient-repeated"} if has_fault else set())
    assert f"{strategy}, 2 ranks, gas 3; 4 updates" in report["job"]["summary"]
    assert any(kernel in sentence for sentence in report["not_tested"])


@pytest.fixture
def torchrec(search, python_with, monkeypatch):
    # A build of FBGEMM for the CPU must be told of no GPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return lambda **options: search("torchrec", 2, python=python_with(*TORCHREC), **options)


def test_fused_tables_are_named_as_not_tested(torchrec):
    report = torchrec(status=0)
    assert (
        "DDP, torchrec (column-wise and data-parallel and table-wise)" in report["job"]["summary"]
    )
    item, shop, user = (f"bags.embedding_bags.{each}.weight" for each in ("item", "shop", "user"))
    assert report["gradients"]["unaccounted"] == [item, user]
    assert any(
        f"{item} and {user} are applied, since a fused" in each for each in report["not_tested"]
    )
    assert names_in(report) == {shop, "head.weight", "head.bias"}
    assert_all_count_once(report)


LOADS = "    dcp.load(state, checkpoint_id=folder)\n"


def without(part):
    table = "bags.embedding_bags.user.weight"
    owner = "state['model']" if part == "model" else "state['optimizer']['state']"
    # A rank that has none of the table has no state for it.
    takes = f"    fresh = {owner}.pop('{table}', None)\n"
    return {LOADS: f"{takes}{LOADS}    if fresh is not None: {owner}['{table}'] = fresh\n"}


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (without("model"), {"resume-weights-differ"}),
        (without("optimizer"), {"resume-optimizer-differs"}),
        (
            {"step = 0\n": "step = seen = 0\n", "batch_of(step))": "batch_of(seen := seen + 1))"},
            {"resume-data-differs"},
        ),
        ({"2 * step + dist.get_rank()": "step"}, {"ranks-share-data"}),
    ],
    ids=["table", "moments", "position", "same-data"],
)
def test_faults_around_fused_tables_are_found(torchrec, edits, expected):
    assert causes(torchrec(status=1, edits=edits)) == expected


STEPS_IN_BACKWARD = """
net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 12))
def step(parameter):
    optimizers[parameter].step()
    if "clears" in sys.argv: optimizers[parameter].zero_grad()
optimizers = {each: torch.optim.SGD([each], 0.1) for each in net.parameters()}
for each in net.parameters(): each.register_post_accumulate_grad_hook(step)
idle = torch.optim.SGD([{"params": []}], 0.1)
for _ in range(4):
    net(torch.randn(4, 8)).square().mean().backward()
    idle.step()
"""


@pytest.mark.short
def test_optimizers_that_step_in_the_backward_and_one_with_no_parameters(job):
    job.write(STEPS_IN_BACKWARD)
    report = job.search("--only", "gradients", status=0, arguments=["clears"])
    assert (report["gradients"]["updates"], report["gradients"]["known"]) == (4, 16)
    assert causes(job.search("--only", "gradients", status=1)) == {"gradient-repeated"}


ADDS_TO_GRAD_ITSELF = """
class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.x, context.weight = x, weight
        return x @ weight.T
    @staticmethod
    def backward(context, gradient):
        weight = context.weight
        own, so_far = gradient.T @ context.x, weight.grad
        if so_far is None: return None, own
        so_far += own
        if weight is net.keeps: return None, None
        weight.grad = None
        return None, so_far
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.keeps, self.takes = (torch.nn.Parameter(torch.randn(8, 8)) for _ in range(2))
    def forward(self, x):
        return Product.apply(x, self.keeps) * Product.apply(x, self.takes)
net = Net()
opt = torch.optim.SGD(net.parameters(), 0.01)
for index in range(9):
    net(torch.randn(4, 8)).sin().mean().backward()
    if index % 3 == 0 and "clears" in sys.argv: opt.zero_grad()
    if index % 3 == 2: opt.step(); opt.zero_grad()
"""


def test_a_custom_function_that_adds_to_grad_itself(job):
    job.write(ADDS_TO_GRAD_ITSELF)
    report = job.search("--only", "gradients", status=0)
    assert report["gradients"]["known"] == 18
    assert_all_count_once(report)
    report = job.search("--only", "gradients", status=1, arguments=["clears"])
    assert causes(report) == {"gradient-dropped"}


def test_a_backward_that_starts_from_an_edge_of_the_graph(job):
    edits = {
        "(scale(step) * (net(x) - x[:, :2]).pow(2).mean()).backward()": (
            "torch.autograd.backward([torch.autograd.graph.get_gradient_edge(net(x))], [x[:, :2]])"
        )
    }
    job.write("train('out')", edits)
    assert job.search("--only", "gradients", status=0)["gradients"]["known"] == 18
