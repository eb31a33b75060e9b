"""derail conform and derail loop --against, on the real frameworks."""

import json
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
        assert "expected [" in done.stdout


@pytest.mark.short
def test_a_users_config_shows_its_own_fault(conform, tmp_path):
    (tmp_path / "ds config.json").write_bytes(USERS_CONFIG.encode())
    report = conform("deepspeed", "--config", "ds config.json", "--runs", 20, "--junit", "out.xml")
    finding = next(f for f in report["findings"] if f["name"] == "several-backwards")
    assert (finding["stages"], finding["symptoms"]) == ([2], ["repeated", "dropped"])
    assert any("reduce_bucket_size" in note for note in report["notes"])
    failed = ElementTree.parse(tmp_path / "out.xml").findall(".//testcase[failure]")
    assert {case.get("name") for case in failed} == set(failures(report))
    assert_reproduces(finding, tmp_path)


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
    finding = next(f for f in report["findings"] if f["name"] == "restart-in-window")
    assert finding["kind"] == "differs"
    assert_reproduces(finding, tmp_path)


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
