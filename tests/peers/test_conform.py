"""derail conform and derail loop --against, on the real frameworks."""

import json
import re
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

# A config as Hugging Face's users have it, and as a Windows editor saves it.
USERS_CONFIG = """\ufeff{
  // The probe must cope with all of this.
  "bf16": {"enabled": true},
  "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"},
                        "reduce_bucket_size": "auto"},
  "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
  "gradient_clipping": 1.0,
  "train_batch_size": "auto",
  "gradient_accumulation_steps": 1,
}
""".replace("\n", "\r\n")


MODELS = [
    "several-layers",
    "unused-parameters",
    "straddled-buckets",
    "tied-weights",
    "reused-layer",
    "frozen-layer",
]

# DDP with a fault for each model and optimizer, none of which one Linear under SGD can show.
FAULTY_DRIVER = """
import sys

sys.path.insert(0, {drivers!r})
from ddp_driver import *


def spoil(module):
    layers = list(getattr(module, "layers", []))
    if len(layers) > len(list(module.parameters())):
        layers[0].weight.register_hook(lambda gradient: gradient / 2)
    used = set()
    module.register_forward_pre_hook(lambda *_: used.clear())

    def forget_a_second_use(layer, inputs, output):
        again = layer in used
        used.add(layer)
        return inputs[0] if again else output

    for layer in layers:
        layer.register_forward_hook(forget_a_second_use)


def move_frozen(module):
    for weight in module.parameters():
        weight.data -= 0 if weight.requires_grad else 1


class Faulty(DdpDriver):
    def facts(self):
        return {{"name": "Faulty", "stages": [0], "variants": [[]]}}

    def set_up(self, case):
        return [*super().set_up(case), "spoil(module)"]

    def translate(self, case):
        for op, lines in zip(case.ops, super().translate(case)):
            if op == "step" and lines:
                lines.append("move_frozen(module)")
            elif op == "step" and "adam" in case.settings:
                lines.append("for weight in module.parameters(): weight.data *= 0.9")
            elif op == "backward" and "clipping" in case.settings:
                lines.append("torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)")
            yield lines


serve(Faulty)
"""


@pytest.fixture
def conform(run_derail, tmp_path):
    def run(framework, *arguments, python=sys.executable, status=1):
        command = ["conform", framework, "--python", python, "--json", "--hang-after", "5m"]
        return json.loads(run_derail(*command, *arguments, status=status, cwd=tmp_path).stdout)

    return run


def failures(report):
    stages = {}
    for finding in report["findings"]:
        if finding["fails"]:
            stages.setdefault(finding["name"], set()).update(finding["stages"])
    return stages


def assert_reproduces(finding, folder, python=sys.executable):
    done = subprocess.run([python, finding["script"]], capture_output=True, text=True, cwd=folder)
    assert done.returncode != 0, finding["name"]
    errors = [outcome["error"] for outcome in finding["actual"].values() if "error" in outcome]
    if finding["kind"] == "refused":
        assert any(error["text"][:40] in done.stderr for error in errors), done.stderr
    else:
        assert "AssertionError: not as expected" in done.stderr, done.stderr
        assert "expected [" in done.stdout or "expected at most" in done.stdout


def named(report, name):
    return next(finding for finding in report["findings"] if finding["name"] == name)


@pytest.mark.short
def test_a_users_config_shows_its_own_fault(conform, tmp_path):
    (tmp_path / "ds config.json").write_bytes(USERS_CONFIG.encode())
    report = conform("deepspeed", "--config", "ds config.json", "--runs", 26, "--junit", "out.xml")
    finding = named(report, "several-backwards")
    assert (finding["stages"], finding["symptoms"]) == ([2], ["repeated", "dropped"])
    assert any("reduce_bucket_size" in note for note in report["notes"])
    failed = ElementTree.parse(tmp_path / "out.xml").findall(".//testcase[failure]")
    assert {case.get("name") for case in failed} == set(failures(report))
    assert {*MODELS, "own-optimizer", "own-clipping"} <= set(report["covered"]["settings"])
    assert_reproduces(finding, tmp_path)


@pytest.mark.short
def test_each_model_and_optimizer_shows_a_planted_fault(run_derail, root, tmp_path):
    drivers = str(root / "props/tools/conform/python")
    (tmp_path / "faulty.py").write_text(FAULTY_DRIVER.format(drivers=drivers))
    command = ["conform", "./faulty.py", "--python", sys.executable, "--hang-after", "5m"]
    text = run_derail(*command, "--runs", 20, status=1, cwd=tmp_path).stdout
    ordinary = text.split("== Faults in an ordinary loop ==")[1].split("==")[0]
    assert set(re.findall(r"FAILED (\S+)", text)) == set(re.findall(r"FAILED (\S+)", ordinary))
    assert set(re.findall(r"^FAILED (\S+)", text, re.MULTILINE)) == {
        "tied-weights",
        "reused-layer",
        "frozen-layer",
        "accumulation+adam",
        "accumulation+clipping",
    }


def test_a_users_own_muon_is_judged(conform, tmp_path, python_with):
    config = {
        "gradient_accumulation_steps": 4,
        "optimizer": {"type": "Muon", "params": {"lr": 1e-3}},
        "scheduler": {"type": "WarmupDecayLR", "params": {"total_num_steps": "auto"}},
        "zero_optimization": {"stage": 3, "reduce_scatter": False},
    }
    (tmp_path / "muon.json").write_text(json.dumps(config))
    python = python_with("deepspeed==0.19.7")
    report = conform("deepspeed", "--config", "muon.json", "--runs", 20, python=python)
    assert failures(report)["accumulation+own-optimizer"] == {3}
    assert_reproduces(named(report, "accumulation+own-optimizer"), tmp_path, python)


@pytest.mark.parametrize(
    ("name", "stage", "faulty", "fixed"),
    [
        ("unused-parameters", 3, "0.19.5", "0.20.2"),
        ("accumulation+muon", 3, "0.19.7", "0.19.8"),
        ("accumulation+uneven-window+offload", 2, "0.18.3", "0.19.0"),
    ],
)
def test_finds_a_fault_early_and_not_in_its_fix(
    conform, python_with, tmp_path, name, stage, faulty, fixed
):
    python = python_with(f"deepspeed=={faulty}")
    report = conform("deepspeed", "--runs", 20, python=python)
    assert failures(report)[name] == {stage}
    assert named(report, name)["ordinary"]
    assert_reproduces(named(report, name), tmp_path, python)
    report = conform("deepspeed", "--runs", 20, python=python_with(f"deepspeed=={fixed}"))
    assert name not in failures(report)


def test_an_accumulation_that_is_auto_is_varied_unless_gas_fixes_it(conform, tmp_path):
    config = {"gradient_accumulation_steps": "auto", "zero_optimization": {"stage": 1}}
    (tmp_path / "auto.json").write_text(json.dumps(config))
    search = ["deepspeed", "--config", "auto.json", "--runs", 20]
    report = conform(*search)
    assert len(report["covered"]["gas"]) > 1
    assert "accumulation" in report["covered"]["features"]
    assert conform(*search, "--gas", 3)["covered"]["gas"] == [3]


@pytest.mark.short
def test_loop_shows_both_engines_at_each_stage(run_derail):
    command = ["loop", "--against", "deepspeed", "--python", sys.executable, "--json"]
    done = run_derail(*command, "--gas", 2, "--repeat", 2, "zero_grad backward step", status=1)
    stages = json.loads(done.stdout)["stages"]
    both, last = [{"op": 5, "counts": {"0": 1, "1": 1}}], [{"op": 5, "counts": {"1": 1}}]
    assert [stage["reference"]["updates"] for stage in stages] == [both] * 4
    assert [stage["actual"]["updates"] for stage in stages] == [last, last, both, both]
    assert [stage["verdict"] for stage in stages] == ["stage-dependent"] * 2 + ["same"] * 2


@pytest.mark.short
def test_a_python_without_the_framework_is_told_what_to_install(run_derail, python_with):
    done = run_derail("conform", "deepspeed", "--python", python_with("lint"), status=2)
    assert "-m pip install torch deepspeed" in done.stderr


@pytest.mark.parametrize("framework", [pytest.param("ddp", marks=pytest.mark.short), "fsdp2"])
def test_pytorch_differs_only_where_derail_is_stricter(conform, tmp_path, framework):
    report = conform(framework, "--runs", 40, status=0)
    finding = named(report, "restart-in-window")
    assert finding["kind"] == "differs"
    assert {*MODELS, "adam", "muon", "clipping"} <= set(report["covered"]["settings"])
    assert_reproduces(finding, tmp_path)


def test_pytorch_is_not_blamed_for_an_unmanaged_window_that_ends_in_no_sync(root):
    ops = ["no_sync:begin", "backward", "backward", "no_sync:end", "step"]
    program = (
        "from ddp_driver import *\n"
        f"print(*map(len, DdpDriver('cpu').translate(Case(1, False, [], {ops}, None))))"
    )
    drivers = root / "props/tools/conform/python"
    lengths = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=drivers, text=True)
    # Only the first backward has a line for no_sync.
    assert lengths.split()[1:3] == ["2", "1"]


def test_a_baseline_keeps_known_findings_green(conform, tmp_path):
    conform("deepspeed", "--runs", 40, "--write-baseline", "known.json", status=0)
    baseline = json.loads((tmp_path / "known.json").read_text())
    baseline["known"] = [e for e in baseline["known"] if e["name"] != "several-backwards"]
    (tmp_path / "known.json").write_text(json.dumps(baseline))
    report = conform("deepspeed", "--runs", 40, "--baseline", "known.json")
    assert failures(report) == {"several-backwards": {1, 2}}


def test_finds_the_faults_of_deepspeed_0_19_5_and_each_script_reproduces(conform, tmp_path):
    report = conform("deepspeed", "--runs", 150)
    found = failures(report)
    assert found["zero_grad-in-window"] == {0, 1}
    assert found["optimizer.zero_grad-in-window"] == {0, 1, 3}
    assert found["several-backwards"] == found["several-backwards+offload"] == {1, 2}
    assert named(report, "several-backwards+offload")["variant_of"] == "several-backwards"
    assert found["accumulation+offload+unused-parameters"] == {2, 3}
    assert found["restart-in-window"] == {0, 1, 2, 3}
    assert not {"accumulation", "accumulation+offload"} & set(found)
    for finding in report["findings"]:
        assert_reproduces(finding, tmp_path)


def test_tells_the_two_stage_2_faults_of_deepspeed_0_18_2_apart(conform, python_with):
    found = failures(conform("deepspeed", "--runs", 40, python=python_with("deepspeed==0.18.2")))
    assert found["accumulation"] == found["accumulation+offload"] == {2}


def test_sees_that_deepspeed_0_18_3_accumulates_again(conform, python_with):
    found = failures(conform("deepspeed", "--runs", 40, python=python_with("deepspeed==0.18.3")))
    assert "accumulation" not in found


def test_the_recorded_training_is_what_deepspeed_does(root, tmp_path):
    recorder = root / "tests/peers/record_deepspeed.py"
    subprocess.run([sys.executable, recorder, tmp_path / "new.json"], check=True)
    kept = json.loads((root / "fixtures/conform/deepspeed-mlp.json").read_text())
    new = json.loads((tmp_path / "new.json").read_text())
    for ours, theirs in zip(kept["runs"], new["runs"], strict=True):
        assert ours["config"] == theirs["config"]
        # Another CPU may sum in another order.
        tolerance = 2e-3 if ours["config"]["bf16"]["enabled"] else 1e-6
        for name, weights in ours["master_weights"].items():
            assert theirs["master_weights"][name] == pytest.approx(weights, abs=tolerance)
