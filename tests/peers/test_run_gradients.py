"""The gradients check of `derail run`, on jobs that are right and on jobs that are not."""

import json
import sys

import pytest
from test_run import JOBS, LIGHTNING, short_if_among, twins

STEP = "scaler.step(optimizer)"
EVERY_CAUSE_HELD = [
    "2 windows",
    "1 windows",
    "3 windows --with bf16 dropout batch-norm",
    "2 windows --with scaler checkpoint unused frozen",
    "1 windows --with scaler reentrant",
    "2 windows --wrapper fsdp",
    "3 windows --wrapper fsdp --with bf16 checkpoint",
    *(f"2 windows_deepspeed --stage {stage}" for stage in range(4)),
    "2 windows_deepspeed --stage 0 --with bf16",
    "2 windows_deepspeed --stage 1 --with bf16 fp32-sums",
    "2 windows_deepspeed --stage 2 --with bf16 offload",
    "3 windows_deepspeed --stage 3 --with bf16 offload checkpoint",
    "2 tensor_parallel",
    "4 tensor_parallel",
    "2 gan",
    "2 lightning",
]
COMPRESSES = {
    "import tower": (
        "import tower\n"
        "from torch.distributed.algorithms.ddp_comm_hooks import default_hooks as hooks"
    ),
    twins.OPTIMIZER: (
        f"{twins.OPTIMIZER}\nmodel.register_comm_hook(None, hooks.fp16_compress_hook)"
    ),
}
# Edits of train_windows.py that people make on purpose, and what derail then says.
ON_PURPOSE = {
    "a sharded optimizer": (
        {
            "import tower": "import tower\nfrom torch.distributed import optim",
            "torch.optim.AdamW(model.parameters(),": (
                "optim.ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW,"
            ),
        },
        "1 1 1",
    ),
    "a reduction in half precision": (
        COMPRESSES,
        "1 1 1",
    ),
    "clipping by value": (
        {"clip_grad_norm_(model.parameters(), 0.5)": "clip_grad_value_(model.parameters(), 0.1)"},
        "no weighted sum",
    ),
    "a layer left out of the optimizer": (
        {"AdamW(model.parameters()": "AdamW(model.module.block.parameters()"},
        "in no optimizer",
    ),
    "a layer at a rate of 0": (
        {
            "AdamW(model.parameters()": (
                "AdamW([{'params': [each], 'lr': 0.01 * (each.dim() - 1)}"
                " for each in model.parameters()]"
            )
        },
        "learning rate of 0",
    ),
    "a backward before training": (
        {
            "for epoch in": (
                "model(**next(iter(loader))).backward()\noptimizer.zero_grad()\nfor epoch in"
            )
        },
        "before training starts",
    ),
    "master weights of its own": (
        {
            twins.OPTIMIZER: (
                "masters = [each.data.clone().requires_grad_() for each in model.parameters()]\n"
                "optimizer = torch.optim.AdamW(masters, lr=0.01)\n"
                "def step():\n"
                "    for master, each in zip(masters, model.parameters()):\n"
                "        master.grad, each.grad = each.grad, None\n"
                "    optimizer.step()\n"
                "    for master, each in zip(masters, model.parameters()):\n"
                "        each.data.copy_(master)"
            ),
            STEP: "step()",
        },
        "no optimizer that derail knows",
    ),
    "an evaluation with the same random data on all ranks": (
        {
            "torch.manual_seed(rank + 1)": (
                "def draw(rows):\n"
                "    return dict.fromkeys(['tokens', 'labels'], (torch.rand(2, 6) * 9).long())"
            ),
            "        with torch.no_grad():": (
                "        [rows] = DataLoader(data[:2], 2, collate_fn=draw)\n"
                "        with torch.no_grad():"
            ),
            "next(iter(DataLoader(data, 4)))": "rows",
        },
        "1 1 1",
    ),
    "synthetic batches that all ranks draw, and then share out": (
        {
            "torch.manual_seed(rank + 1)": "",
            "batches = list(loader)": (
                "batches = [(torch.rand(2, 6) * 9).long() for _ in range(12)][rank::world]\n"
                "    batches = [{'tokens': each, 'labels': each} for each in batches]"
            ),
        },
        "1 1 1",
    ),
    "an overflow in the reduction alone": (
        {
            **COMPRESSES,
            '2.0**18, enabled="scaler" in args.options': "2.0**16, 16.0, 1 / 16, 2",
        },
        "made the job skip",
    ),
    "sharpness-aware steps": (
        {
            STEP: (
                "shifts = [(each, 0.05 * each.grad) for each in model.parameters()]\n"
                "        [each.data.add_(shift) for each, shift in shifts]\n"
                "        optimizer.zero_grad()\n"
                "        model(**window[0]).backward()\n"
                "        [each.data.sub_(shift) for each, shift in shifts]\n"
                "        optimizer.step()"
            )
        },
        "weights were changed",
    ),
    "weights that are averaged after each step": (
        {
            "index + 1 == len(window)": "False",
            "scaler.update()": (
                "[dist.all_reduce(each.data.div_(world)) for each in model.parameters()]"
            ),
        },
        "on rank 1",
    ),
}


@pytest.fixture
def check(run_derail, tmp_path):
    def run(ranks, *command, status, flags=(), python=sys.executable):
        flags = ["--only", "gradients", "--nproc", ranks, *flags]
        return run_derail("run", *flags, "--", python, *command, status=status, cwd=tmp_path).stdout

    return run


def shares_in(report):
    rows = report["gradients"]["rows"]
    return [share for row in rows for shares in row["ranks"] for share in shares]


@pytest.mark.parametrize("job", short_if_among(EVERY_CAUSE_HELD, *EVERY_CAUSE_HELD[3:7:3], "2 gan"))
def test_each_backward_of_a_correct_job_counts_once(check, python_with, job):
    ranks, name, *options = job.split()
    python = python_with(*LIGHTNING) if name == "lightning" else sys.executable
    command = [JOBS / f"train_{name}.py", "--out", "{}", *options]
    report = json.loads(check(ranks, *command, status=0, flags=["--json"], python=python))
    assert {share["weight"] for share in shares_in(report) if "weight" in share} == {1}
    assert report["gradients"]["known"] > 3 * report["gradients"]["unknown"]
    assert bool(report["gradients"]["excused"]) == ("scaler" in options)


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_the_oldest_torch_gives_the_same_table(check, python_with, wrapper):
    job = [JOBS / "train_windows.py", "--wrapper", wrapper]
    assert "1 1 1    1 1 1" in check(2, *job, status=0, python=python_with("oldest"))


def test_the_ranks_compute_at_the_same_time(check, tmp_path):
    # Only this check has global hooks. A rank that spins keeps its turn for ever.
    meet = (
        "import os, pathlib\n"
        "dist.barrier()\n"
        "if torch.nn.modules.module._global_forward_hooks:\n"
        "    pathlib.Path(os.environ['TMPDIR'], f'rank-{rank}').touch()\n"
        "    while not pathlib.Path(os.environ['TMPDIR'], f'rank-{1 - rank}').exists():\n"
        "        sum(range(10**5))\n"
    )
    twins.write_twin(
        twins.Twin("", {"for epoch in": meet + "for epoch in"}, twins.WINDOWS), tmp_path
    )
    check(2, "train.py", status=0, flags=["--job-timeout", "20s"])


@pytest.mark.parametrize("name", ON_PURPOSE)
def test_what_people_do_on_purpose_is_no_finding(check, tmp_path, name):
    edits, words = ON_PURPOSE[name]
    twins.write_twin(twins.Twin("", edits, twins.WINDOWS), tmp_path)
    text = check(2, "train.py", status=2 if "master" in name else 0)
    assert words in " ".join(text.split())


@pytest.mark.parametrize("name", short_if_among(twins.GRADIENTS, "forgets-that-ranks-average"))
def test_a_twin_shows_its_cause_and_that_replays(check, run_derail, tmp_path, name):
    twin = twins.GRADIENTS[name]
    twins.write_twin(twin, tmp_path)
    report = json.loads(check(twin.ranks, "train.py", status=1, flags=["--json", *twin.flags]))
    [found] = report["violations"]
    assert found["cause"] == twin.cause and "train.py:" in "\n".join(found["story"])
    done = run_derail("replay", "--json", found["file"], status=1, cwd=tmp_path)
    assert json.loads(done.stdout)["scenarios"][0]["story"] == found["story"]


def test_deepspeed_loses_a_parameter_that_the_last_micro_batch_does_not_use(check):
    job = [JOBS / "train_windows_deepspeed.py", "--with", "sometimes-unused", "offload"]
    report = json.loads(check(2, *job, status=1, flags=["--json"]))
    assert [found["cause"] for found in report["violations"]] == ["gradient-dropped"]
    rows = report["gradients"]["rows"]
    wrong = [row["parameters"] for row in rows if "cause" in row["ranks"][0][0]]
    assert wrong == [["branch.bias", "branch.weight"]]


@pytest.mark.parametrize(
    ("job", "other", "result"),
    [
        ("windows", ["--same-as", "--batch 6 --gas 1"], "held"),
        ("windows", ["--same-as", "--gas 6", "--same-as-nproc", 1], "held"),
        ("windows --with bf16", ["--same-as", "--wrapper fsdp --batch 3 --gas 2"], "held"),
        ("windows_deepspeed --stage 3", ["--same-as", "--stage 1 --batch 6 --gas 1"], "held"),
        ("windows --with dropout", ["--same-as", "--batch 6 --gas 1"], "held"),
        ("windows --with batch-norm", ["--same-as", "--batch 6 --gas 1"], "not-run"),
    ],
)
def test_two_forms_of_a_correct_job_are_no_finding(check, job, other, result):
    name, *options = job.split()
    status = 0 if result == "held" else 2
    text = check(2, JOBS / f"train_{name}.py", *options, status=status, flags=["--json", *other])
    same_as = json.loads(text)["checks"][-1]
    assert (same_as["name"], same_as["result"]) == ("same-as", result)
    assert result != "held" or same_as["tried"]["update"] >= 4


@pytest.mark.short
def test_the_report_draws_each_weight(check, browser, tmp_path):
    twins.write_twin(twins.GRADIENTS["clears-at-the-top"], tmp_path)
    check(2, "train.py", status=1, flags=["--html", "page.html"])
    browser.get((tmp_path / "page.html").as_uri())
    first = browser.find_element("css selector", "#overview .gradients tbody tr")
    shares = first.find_elements("class name", "share")
    assert [share.text for share in shares[:6]] == ["0", "0", "1"] * 2
    assert first.find_elements("class name", "faulty") == shares[0:2] + shares[3:5]
