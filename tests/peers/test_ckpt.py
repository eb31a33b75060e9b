"""`derail ckpt` against the packages that read its exports and write the other layouts."""

import json
import subprocess
import sys

import pytest

TORCHTITAN = [
    "torchtitan==0.2.0",
    "torchdata==0.11.0",
    "tyro==1.0.17",
    "docstring_parser==0.18.0",
    "typeguard==4.7.0",
]
LIGHTNING = ["pytorch-lightning==2.6.6", "torchmetrics==1.9.0", "lightning-utilities==0.15.3"]
MORE_PACKAGES = {"torchtitan": TORCHTITAN, "lightning": LIGHTNING}
WRITERS = [
    "tzrec",
    "torchtitan",
    "torchtitan-last-save",
    "huggingface",
    "huggingface-eval",
    "huggingface-sharded",
    "huggingface-deepspeed",
    "accelerate",
    "lightning",
    "deepspeed",
    "deepspeed-tags",
    "deepspeed-legacy",
    "deepspeed-pipeline",
]


@pytest.mark.short
def test_safetensors_loads_the_export_into_a_tied_module(run_derail, root, tmp_path):
    import torch
    from safetensors.torch import load_file, load_model

    fixture = root / "fixtures/checkpoints/derail-v1"
    run_derail("ckpt", "export", fixture, "--out", tmp_path / "model.safetensors")

    module = torch.nn.Module()
    module.body = module.tied = torch.nn.Parameter(torch.zeros(5, 7))
    for name, size in {"head": 3, "frozen": 2, "empty": 0}.items():
        module.register_parameter(name, torch.nn.Parameter(torch.zeros(size)))
    module.register_buffer("seen", torch.tensor(0))
    module.register_buffer("strided", torch.zeros(3, 2, dtype=torch.uint8))
    load_model(module, tmp_path / "model.safetensors")

    assert torch.equal(module.tied, torch.arange(35.0).view(5, 7) / 64 - 2)
    assert module.seen.item() == 3
    assert module.strided.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert [len(load_file(shard)) > 0 for shard in fixture.rglob("*.safetensors")] == [True, True]


@pytest.mark.short
def test_sharded_safetensors_are_joined(run_derail, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    weights = {"odd": torch.arange(3, dtype=torch.uint8), "wide": torch.rand(2, 2).double()}
    folder = tmp_path / "checkpoint-7"
    folder.mkdir()
    for name, values in weights.items():
        save_file({name: values}, folder / f"{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in weights}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "trainer_state.json").write_text("{}")

    run_derail("ckpt", "export", tmp_path, "--out", tmp_path / "joined.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "joined.safetensors"), weights, rtol=0, atol=0)


@pytest.mark.short
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_nan_is_found_in_what_torch_saves(run_derail, tmp_path, zipped, protocol):
    import torch

    floats = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64]
    # Each step after the second has NaN in another dtype.
    for step, diverged in enumerate([None, None, *floats], 1):
        state = {str(dtype): torch.ones(3, dtype=dtype) for dtype in floats}
        if diverged:
            state[str(diverged)][2] = torch.nan
        state |= {"mask": torch.full((2,), -torch.inf), "bits": torch.full((5,), -1)}
        state |= {"view": state["bits"][1:], "none": torch.empty(0), "flag": torch.tensor(True)}
        folder = tmp_path / f"checkpoint-{step}"
        folder.mkdir()
        options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        torch.save(state, folder / "pytorch_model.bin", **options)
        (folder / "trainer_state.json").write_text("{}")

    run_derail("ckpt", "prune", tmp_path, "--keep", 1)
    assert sorted(path.name[-1] for path in tmp_path.iterdir()) == list("234567")


@pytest.mark.parametrize("writer", WRITERS)
def test_what_the_tool_writes_today_is_whole_and_is_pruned(
    writer, run_derail, python_with, root, tmp_path
):
    tool = writer.split("-")[0]
    python = python_with(*MORE_PACKAGES[tool]) if tool in MORE_PACKAGES else sys.executable
    subprocess.run([python, root / "tests/peers/write_layout.py", writer, tmp_path], check=True)

    found = json.loads(run_derail("ckpt", "verify", tmp_path, "--json").stdout)["checkpoints"]
    assert [(each["step"], each["layout"], each["result"]) for each in found] == [
        (step, tool, "ok") for step in (1, 2, 10)
    ]
    pruned = json.loads(run_derail("ckpt", "prune", tmp_path, "--keep", 1, "--json").stdout)
    surplus = found[:1] if writer == "torchtitan-last-save" else found[:2]
    assert pruned["removed"] == [each["name"] for each in surplus]
