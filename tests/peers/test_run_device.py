"""The GPUs that `derail run` shows to a job on the CPU."""

import json
import sys

import pytest
from small_jobs import causes
from test_run import on_gloo

# Each line holds on a machine with two GPUs.
AS_ON_CUDA = """
import copy, gc, io
from torch import nn
from torch.utils.checkpoint import checkpoint
first, second, host = torch.device("cuda:0"), torch.device("cuda:1"), torch.device("cpu")
assert torch.cuda.is_available() and torch.cuda.device_count() == 2
assert torch.accelerator.current_accelerator().type == "cuda"

# A move is a copy, and results stay where their inputs are.
source = torch.ones(2, 4)
there = source.cuda()
back = there.cpu()
there += 1
assert source.sum() == back.sum() == 8 and there.to("cuda:0") is there
assert (there.device, (there * 2)[0].device, back.device) == (first, first, host)
assert there.is_cuda and not back.is_cuda and there.type() == "torch.cuda.FloatTensor"
assert host == torch.empty(2, 4).copy_(there).device == torch.tensor([there[0, 0]]).device
with torch.cuda.device(1):
    assert torch.zeros(1, device="cuda").device == second
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4))
assert copy.deepcopy(model)[0].weight.device == first

# A file remembers the device.
def loaded(**options):
    file = io.BytesIO()
    torch.save(there.to(second), file)
    return torch.load(io.BytesIO(file.getvalue()), **options).device
assert (loaded(), loaded(map_location="cpu")) == (second, host)
torch.save(there, io.BytesIO())
gc.collect()
assert there.is_cuda

# Each device draws from its own generator, and a recomputed forward draws the same again.
def gradient(forward):
    torch.cuda.manual_seed(1)
    return torch.autograd.grad(forward(there).sum(), model[0].weight)[0]
of_cpu, of_second = torch.get_rng_state(), torch.cuda.get_rng_state(1)
assert torch.equal(gradient(model), gradient(lambda x: checkpoint(model, x, use_reentrant=False)))
assert torch.equal(of_cpu, torch.get_rng_state())
assert torch.equal(of_second, torch.cuda.get_rng_state(1))
state, drawn = torch.cuda.get_rng_state(), torch.rand(4, device="cuda")
assert not torch.equal(drawn, torch.rand(4, device="cuda"))
torch.cuda.set_rng_state(state)
assert torch.equal(drawn, torch.rand(4, device="cuda"))

with torch.autocast("cuda"):
    assert (model(there).dtype, model(there).softmax(0).dtype) == (torch.half, torch.float)
assert nn.LSTM(4, 2).cuda()(there)[0].device == first
assert next(iter(torch.utils.data.DataLoader(source, pin_memory=True, num_workers=1))).is_pinned()
model.eval()
assert torch.allclose(nn.DataParallel(model)(there.cpu()), model(there), atol=1e-6)

# Two slips of a resume.
def fails(call):
    try:
        call()
    except (TypeError, RuntimeError):
        return True
assert fails(lambda: torch.set_rng_state(of_cpu.cuda()))
layer = nn.Linear(4, 4)
optimizer = torch.optim.Adam(layer.parameters())
layer(source).sum().backward()
optimizer.step()
layer.cuda()
assert fails(optimizer.step)
optimizer.load_state_dict(optimizer.state_dict())
optimizer.step()

# SyncBatchNorm on two halves is BatchNorm on the whole.
torch.distributed.init_process_group("nccl")
rank = torch.distributed.get_rank()
torch.manual_seed(0)
whole, weights = torch.randn(2, 4, 3, 2).cuda()
def normalized(layer, rows):
    batch = whole[rows].requires_grad_()
    (layer.cuda()(batch) * weights[rows]).sum().backward()
    return batch.grad, layer.running_var
own = slice(2 * rank, 2 * rank + 2)
expected, variance = normalized(nn.BatchNorm1d(3), slice(None))
for got, wanted in zip(normalized(nn.SyncBatchNorm(3), own), (expected[own], variance)):
    assert torch.allclose(got, wanted, atol=1e-5)
train(f"out-{rank}")
"""

DROPS_OUT = {
    "Linear(8, 2)": "Sequential(torch.nn.Dropout(), torch.nn.Linear(8, 2)).cuda()",
    "manual_seed(step))": "manual_seed(step)).cuda()",
    '"step": step}': '"step": step, "random": generator.get_rng_state()}',
    'if "opt" in state:': 'generator.set_rng_state(state["random"])\n        if "opt" in state:',
}

SHARDS = """
from transformers import Trainer, TrainingArguments
class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}
sizes = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
zero = {**dict.fromkeys(sizes, "auto"), "bf16": {"enabled": "auto"}}
kind = sys.argv[1]
stage = {"stage": 3, "reduce_bucket_size": 100}
options = {"fsdp": True} if kind == "FSDP" else {"deepspeed": {**zero, "zero_optimization": stage}}
arguments = TrainingArguments("out", max_steps=3, bf16=True, save_strategy="no", **options)
trainer = Trainer(Net(16, 16), arguments, train_dataset=[{"x": x} for x in torch.randn(64, 16)])
trainer.train()
assert kind in type(trainer.model_wrapped).__name__, type(trainer.model_wrapped)
"""

PACKS = """
from transformers import LlamaConfig, LlamaModel
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
torch.manual_seed(0)
LlamaModel(LlamaConfig(vocab_size=8, use_cache=False, **sizes)).save_pretrained("base")
options = {"attn_implementation": "flash_attention_2", "device_map": "cuda"}
model = LlamaModel.from_pretrained("base", **options)
def last(tokens, positions):
    tokens, positions = torch.tensor([[tokens], [positions]], device="cuda")
    return model(tokens, position_ids=positions).last_hidden_state[0, -1]
assert torch.allclose(last([5, 6, 1, 2], [0, 1, 0, 1]), last([1, 2], [0, 1]), atol=1e-5)
train("out")
"""

DEEPSPEED_ADAMS = """
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
def end(make, device, **options):
    weights = torch.nn.Parameter(torch.tensor([1.0, -2.0], device=device))
    optimizer = make([weights], lr=0.1, weight_decay=0.3, **options)
    for step in range(4):
        weights.grad = torch.tensor([1.0, step], device=device)
        optimizer.step()
    return weights.cpu()
for is_adamw, plain in [(True, torch.optim.AdamW), (False, torch.optim.Adam)]:
    assert torch.allclose(end(plain, "cpu"), end(FusedAdam, "cuda", adam_w_mode=is_adamw))
    assert torch.allclose(end(plain, "cpu"), end(DeepSpeedCPUAdam, "cpu", adamw_mode=is_adamw))
train("out")
"""


@pytest.mark.parametrize("python", [pytest.param("", marks=pytest.mark.short), "oldest"])
def test_the_device_behaves_as_cuda_does(job, run_derail, python_with, python):
    job.write(AS_ON_CUDA)
    command = [python_with(python) if python else sys.executable, "job.py"]
    flags = ["--nproc", 2, "--only", "schedule", "--runs", 1]
    run_derail("run", *flags, "--", *command, cwd=job.folder)


@pytest.mark.parametrize(
    ("generator", "expected"), [("torch", {"resume-rng-differs"}), ("torch.cuda", set())]
)
def test_dropout_on_a_gpu_needs_that_gpus_random_state(job, generator, expected):
    job.write(f"generator = {generator}; train('out')", DROPS_OUT)
    assert causes(job.search("--only", "resume", status=len(expected))) == expected


@pytest.mark.parametrize("kind", ["DeepSpeedEngine", "FSDP"])
def test_the_trainer_shards_as_it_is_told(job, kind):
    job.write(SHARDS)
    job.search("--nproc", 2, "--only", "gradients", arguments=[kind], status=0)


@pytest.mark.parametrize("packages", [(), ("deepspeed==0.20.2",)])
def test_the_stand_ins_for_deepspeeds_adams_compute_what_torch_does(
    job, run_derail, python_with, packages
):
    job.write(DEEPSPEED_ADAMS)
    command = [python_with(*packages), "job.py"]
    run_derail("run", "--only", "resume", "--runs", 1, "--", *command, cwd=job.folder)


def test_a_model_of_transformers_needs_no_kernel_from_elsewhere(job):
    job.write(PACKS)
    assert "FlashAttention ran as" in job.text("--only", "resume", "--runs", 1, status=0)


def test_an_operator_of_deepspeeds_that_has_no_stand_in_is_refused(job):
    job.write("import deepspeed; deepspeed.ops.lamb.FusedLamb([torch.ones(1)])")
    assert "DeepSpeed's operator fused_lamb cannot run on the CPU" in job.text(status=2)


def test_an_empty_cuda_visible_devices_leaves_no_gpu(job, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    job.write("assert not torch.cuda.is_available() and not torch.accelerator.is_available()")
    assert "makes no update" in job.text(status=2)


# Each sample has a weight to itself, so the weights tell which samples' gradients were applied.
ONE_HOT = """
import socket
from transformers import Trainer, TrainingArguments
if os.environ.get("DS_ACCELERATOR") == "cpu":
    # Without derail and without a GPU, Accelerate would leave DeepSpeed out.
    from accelerate import DistributedType, PartialState
    from deepspeed.ops import __compatible_ops__ as compiled
    compiled["deepspeed_shm_comm"] = False
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_GPU)
    torch.distributed.barrier = lambda *_, wait=torch.distributed.barrier, **__: wait()
class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).mean()}
net = Net(16, 1, bias=False)
torch.nn.init.zeros_(net.weight)
sizes = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
zero = {**dict.fromkeys(sizes, "auto"), "zero_optimization": {"stage": 2, "reduce_bucket_size": 99}}
arguments = TrainingArguments(
    "out", num_train_epochs=1, per_device_train_batch_size=1, gradient_accumulation_steps=2,
    optim="sgd", lr_scheduler_type="constant", save_strategy="no", deepspeed=zero,
)
trainer = Trainer(net, arguments, train_dataset=[{"x": x} for x in torch.eye(16)])
trainer.train()
with socket.socket(socket.AF_UNIX) as inbox:
    inbox.connect(os.environ["INBOX"])
    inbox.sendall(f"{type(trainer.model_wrapped).__name__} {net.weight.count_nonzero()}".encode())
"""


@pytest.mark.parametrize(
    ("version", "applied", "expected"), [("0.18.2", 8, {"gradient-dropped"}), ("0.18.3", 16, set())]
)
def test_the_verdict_on_the_trainer_with_zero_2_is_what_gloo_shows(
    job, run_derail, python_with, inbox, version, applied, expected
):
    job.write(ONE_HOT)
    command = [python_with(f"deepspeed=={version}"), "job.py"]
    on_gloo(command, 2, job.folder)
    assert inbox.take() == [f"DeepSpeedEngine {applied}"] * 2
    flags = ["--json", "--nproc", 2, "--only", "gradients"]
    done = run_derail("run", *flags, "--", *command, status=len(expected), cwd=job.folder)
    assert causes(json.loads(done.stdout)) == expected
    assert set(inbox.take()) == {f"DeepSpeedEngine {applied}"}
