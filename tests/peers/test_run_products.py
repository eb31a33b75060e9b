"""What people do on purpose with their data, their exports and their second forms is no finding."""

import json
import sys

import pytest
from small_jobs import results
from test_run import LIGHTNING, short_if_among, twins
from twins import ACCUMULATING, EXPORT, EXPORTS, LAYOUTS, ONLY_EXPORTS, STREAM, WHOLE_FORM

NET = "net = Net()"
FEATURES = "features = self.backbone(x)"
UNWRAPPED = {"model(**batch)": "net(**batch)"}
# A frozen backbone with a trained adapter beside its first layer.
ADAPTER = {
    "self.head = nn.Linear(12, 2)": (
        "self.head = nn.Linear(12, 2); self.requires_grad_(False)\n"
        "        self.lora = nn.Linear(8, 16, bias=False)"
    ),
    FEATURES: "features = self.backbone[1:](self.backbone[0](x) + self.lora(x))",
}
NORMALIZED = {"nn.Tanh(), nn.Dropout(0.1)": "nn.BatchNorm1d(16), nn.Tanh()"}


def exporting(code, edits=()):
    return {**dict(edits), **ONLY_EXPORTS, EXPORT: code}


# Each has the check, the edits of train_exports.py, and words of the report.
ON_PURPOSE = {
    "an average as the export": (
        "outputs",
        exporting('save(average.state_dict(), "model.pt")', {"data, 0.1)": "data, 1e-4)"}),
        "6 trained parameters in model.pt",
    ),
    "an average as a list": (
        "outputs",
        {EXPORT: 'save({"shadow": list(average.parameters())}, "model.pt")'},
        "6 trained parameters",
    ),
    "a cast, in safetensors' shards": (
        "outputs",
        exporting(
            "from huggingface_hub import save_torch_state_dict\n"
            "save_torch_state_dict(net.bfloat16().state_dict(), out, max_shard_size=300)"
        ),
        "6 trained parameters in model-00001",
    ),
    "NumPy's arrays": (
        "outputs",
        exporting(
            "import numpy\n"
            'numpy.savez(out / "model", **{k: v.numpy() for k, v in net.state_dict().items()})'
        ),
        "6 trained parameters in model.npz",
    ),
    "the module itself": ("outputs", exporting('save(net, "model.pt")'), "6 trained parameters"),
    "quantized weights": (
        "outputs",
        exporting(
            "state = {k: (v * 50).to(torch.int8) for k, v in net.state_dict().items()}\n"
            'state["head.packed"] = state.pop("head.weight")[:, ::2]; save(state, "model.pt")'
        ),
        "other names and sizes",
    ),
    "a backbone alone": (
        "outputs",
        exporting('save(net.backbone.state_dict(), "model.pt")'),
        "head.weight and head.bias, since the job saves only another part",
    ),
    "all but the head": (
        "outputs",
        exporting(
            'save({k: v for k, v in net.state_dict().items() if "head" not in k}, "model.pt")'
        ),
        "only another part",
    ),
    "an adapter alone": (
        "outputs",
        exporting('save({"lora.weight": net.lora.weight}, "model.pt")', ADAPTER),
        "1 trained parameter in model.pt",
    ),
    "merged weights": (
        "outputs",
        exporting(
            f"net.backbone[0].weight += net.lora.weight.data; del net.lora\n{EXPORT}", ADAPTER
        ),
        "as after a merge",
    ),
    "a file of another kind": (
        "outputs",
        {EXPORT: '(out / "model.onnx").write_bytes(bytes(64))'},
        "What model.onnx holds, since derail cannot read it",
    ),
    "logs that a resume starts anew": (
        "resume",
        {
            "done, best = 0,": "losses = torch.zeros(16)\ndone, best = 0,",
            "    state = {": "    losses[epoch] = loss\n    state = {",
            '"best": best}': '"best": best, "losses": losses, "mean": losses.mean()}',
        },
        "resume held",
    ),
    "a fixed order": ("data", {"sampler=sampler": "sampler=[*range(31, -1, -1)]"}, "1-3 0 32 0"),
    "sampling with replacement": (
        "data",
        {"sampler=sampler": "sampler=torch.utils.data.RandomSampler(data, True)"},
        "data held",
    ),
    "rows that are equal in the data": (
        "data",
        {"data = Noisy()": "data = toy.data()[:8] * 4"},
        "1-3 0 32 0",
    ),
    "samples that are made from their index": (
        "data",
        {
            "noise = torch.randn(8)": "import random; random.seed(index); noise = random.random()",
            "Sampler(data)": "Sampler(data, shuffle=False)",
        },
        "data held",
    ),
    "frozen batch normalization": (
        "gradients",
        {**NORMALIZED, "net.train()": "net.train(); net.backbone[1].eval()"},
        "gradients held",
    ),
    "a whole model in eval mode, for its batch normalization": (
        "gradients",
        {**NORMALIZED, "net.train()": "net.eval()"},
        "gradients held",
    ),
    "a frozen backbone in eval mode": (
        "gradients",
        {NET: f"{NET}; net.backbone.requires_grad_(False)", "net.train()": "net.eval()"},
        "gradients held",
    ),
    "a backbone under no_grad": (
        "gradients",
        {**UNWRAPPED, FEATURES: f"with torch.no_grad(): {FEATURES}"},
        "never given a gradient",
    ),
    "an unused pooler": (
        "gradients",
        {
            **UNWRAPPED,
            "self.head = ": "self.pooler = nn.Linear(12, 12); self.head = ",
            FEATURES: f"{FEATURES}; self.pooler(features).tanh()",
        },
        "never given a gradient: pooler.bias",
    ),
    "a threshold that has the loss scale": (
        "gradients",
        {twins.UNSCALE: "pass", "parameters(), 1.0)": "parameters(), 0.5 * scaler.get_scale())"},
        "gradients held",
    ),
    "a fused optimizer that unscales": (
        "gradients",
        {
            twins.UNSCALE: "pass",
            "parameters(), 1.0)": "parameters(), float('inf'))",
            "lr=0.02": "lr=0.02, fused=True",
        },
        "gradients held",
    ),
}
ON_TWO_RANKS = {
    "a sampler's padding": ("data", {"data = Noisy()": "data = toy.data()[:31]"}, "1-3 0 30 1"),
    "replicas that are averaged now and then": (
        "gradients",
        {
            **UNWRAPPED,
            "    if (loss := ": (
                "    [dist.all_reduce(each.data.div_(world)) for each in net.parameters()]\n"
                "    if (loss := "
            ),
        },
        "gradients held",
    ),
    "gradients that only rank 0 sums, and weights that it broadcasts": (
        "gradients",
        {
            **UNWRAPPED,
            twins.UNSCALE: f"[dist.reduce(p.grad, 0) for p in net.parameters()]; {twins.UNSCALE}",
            "zero_grad()": "zero_grad(); [dist.broadcast(p.data, 0) for p in net.parameters()]",
        },
        "gradients held",
    ),
}


@pytest.fixture
def check(run_derail, python_with, one_hash_seed, tmp_path):
    def run(job, ranks, *flags, edits=(), arguments=(), status=0):
        twins.write_twin(twins.Twin("", dict(edits), job), tmp_path)
        python = python_with(*LIGHTNING) if "lightning" in arguments else sys.executable
        command = [python, "train.py", "--out", "{}", *arguments]
        words = ["run", "--nproc", ranks, *flags, "--", *command]
        text = run_derail(*words, status=status, cwd=tmp_path).stdout
        return json.loads(text) if "--json" in flags else " ".join(text.split())

    return run


@pytest.mark.parametrize("name", short_if_among(ON_PURPOSE | ON_TWO_RANKS, "merged weights"))
def test_what_people_do_on_purpose_is_no_finding(check, name):
    only, edits, words = (ON_PURPOSE | ON_TWO_RANKS)[name]
    assert words in check(EXPORTS, 1 + (name in ON_TWO_RANKS), "--only", only, edits=edits)


def test_a_job_with_side_state_is_green(check):
    report = check(EXPORTS, 2, "--json", "--skip", "preempt,schedule")
    held = {name for name, result in results(report).items() if result == "held"}
    assert held == {"resume", "gradients", "data", "outputs"}
    assert report["outputs"]["files"] == ["last.pt", "model.pt"]


def test_a_stream_is_followed_through_its_workers(check):
    assert "Stream 1-3 0 32 0" in check(STREAM, 2, "--only", "data")


def test_a_stream_of_few_different_rows_is_no_finding(check):
    edits = {"= toy.data(), True": "= toy.data()[:6] * 8, True"}
    assert "Stream 1-3 0 0 6" in check(STREAM, 2, "--only", "data", edits=edits)


@pytest.mark.parametrize("way", short_if_among(["tensor", "pipeline", "fsdp2"], "tensor"))
def test_layouts_that_start_apart_are_compared_and_their_shards_read(check, way):
    flags = ["--json", "--only", "outputs", *WHOLE_FORM]
    report = check(LAYOUTS, 2, *flags, arguments=["--way", way])
    assert report["same_as"]["updates"] == 4 and report["same_as"]["new_weights"] == 8
    assert report["outputs"] == {"files": ["model"], "parameters": 12, "left_out": []}


def test_a_rate_that_grows_with_the_ranks_is_no_finding(check):
    edits = {"lr=0.01": "lr=0.01 * world"}
    text = check(LAYOUTS, 2, "--only", "same-as", *WHOLE_FORM, edits=edits)
    assert "1 update matched" in text


@pytest.mark.parametrize(
    ("under", "ranks", "updates"),
    [
        ("trainer", 1, 8),
        ("trainer", 2, 1),
        ("accelerate", 2, 1),
        ("lightning", 1, 3),
        ("deepspeed", 1, 3),
    ],
)
def test_derail_makes_the_second_form(check, under, ranks, updates):
    flags = ["--json", "--only", "same-as,outputs"]
    report = check(ACCUMULATING, ranks, *flags, arguments=["--under", under])
    assert report["same_as"]["updates"] == updates
    assert report["same_as"]["form"].endswith(f"{2 * ranks} times as large and 1 rank")
    assert results(report)["outputs"] == ("held" if under == "deepspeed" else "not-applicable")


@pytest.mark.parametrize(
    ("loss", "why"),
    [
        ("(z @ z.T).logsumexp(1).mean()", "as in a contrastive loss"),
        ("z.square().sum() / toy.BATCH_SIZE", "as a sum does"),
        ("model.norm(z).sin().mean()", "batch normalization"),
    ],
)
def test_a_form_that_must_differ_is_not_applicable(check, loss, why):
    own = (
        "model.norm = torch.nn.BatchNorm1d(16)\n"
        f"model.forward = lambda x, y: {{'loss': (lambda z: {loss})(model.first(x))}}\n"
    )
    edits = {"optimizer = ": own + "optimizer = "}
    flags = ["--only", "same-as,data"]
    text = check(ACCUMULATING, 1, *flags, edits=edits, arguments=["--under", "accelerate"])
    assert why in text and "not applicable: same-as" in text


def test_a_scenario_that_compared_forms_in_the_gradients_check_still_does(run_derail, tmp_path):
    twin = twins.GRADIENTS["averages-micro-batches"]
    twins.write_twin(twin, tmp_path)
    workload = {
        "command": [sys.executable, "train.py"],
        "nproc": 2,
        "same_as": twin.flags[1].split(),
        "gradients": True,
        "cause": twin.cause,
    }
    scenario = {"derail_scenario": 2, "suite": "job", "workload": workload}
    (tmp_path / "old.json").write_text(json.dumps(scenario))
    assert twin.cause in run_derail("replay", "old.json", status=1, cwd=tmp_path).stdout
