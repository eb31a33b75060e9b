"""Widely used training programs from PyPI, each started as its own docs say, on 2 ranks.

docs/run-programs.md says why each finding is true.
"""

import json
import os
import shlex
import shutil
import subprocess
import time
from typing import NamedTuple

import pytest
from small_jobs import causes, results
from test_run import short_if_among

pytestmark = pytest.mark.programs


class Program(NamedTuple):
    # Its packages are in programs/NAME.txt.
    name: str
    # What imports most of it.
    imports: str
    # What follows `derail run`.
    command: str
    # The report's first line.
    ran: str
    # The cause that a check's first run finds. The other checks hold.
    findings: dict[str, str]
    # The causes that are true too, and that later runs of the preempt check may find.
    later: frozenset[str] = frozenset()
    not_applicable: tuple[str, ...] = ()


OF_THE_TRAINER = {"resume": "resume-length-differs", "preempt": "restart-fails"}
# Rank 0 can finish a checkpoint before rank 1 has written its random state.
LATER_IN_THE_TRAINER = frozenset({"resume-rng-differs"})


def titan(recipe, ran):
    command = "-- torchrun --nproc_per_node 2 -m torchtitan.train --module titan_recipes --config"
    line = f"PyTorch 2.15.0, {ran}; 5 updates, 3 saves in outputs/checkpoint/"
    program = Program("torchtitan", "import torchtitan.train", f"{command} {recipe}", line, {})
    return program._replace(not_applicable=("data", "same-as"))


PROGRAMS = {
    "trl": Program(
        "trl",
        "import trl.cli; from trl import SFTTrainer",
        "--resume-args '--resume_from_checkpoint {latest}' "
        "-- trl sft --config trl_sft.yaml --nproc_per_node 2",
        "Trainer 5.27.1, DDP, bf16, 2 ranks, gas 2; 6 updates, 3 saves in out/",
        OF_THE_TRAINER,
        LATER_IN_THE_TRAINER,
    ),
    "llamafactory": Program(
        "llamafactory",
        "import llamafactory.train.tuner",
        "--nproc 2 -- llamafactory-cli train llamafactory_sft.yaml",
        "Trainer 5.6.0, DDP, bf16, 2 ranks, gas 2; 6 updates, 3 saves in out/",
        OF_THE_TRAINER,
        LATER_IN_THE_TRAINER,
    ),
    "litgpt": Program(
        "litgpt",
        "import litgpt.__main__",
        "--nproc 2 -- litgpt finetune_full --config litgpt_full.yaml",
        "Fabric 2.6.6, FSDP, bf16, 2 ranks, gas 2; 5 updates, 2 saves in out/",
        {},
        frozenset({"restart-fails"}),
        ("same-as",),
    ),
    "torchtitan-fsdp": titan("fsdp", "FSDP2, bf16, 2 ranks, gas 2"),
    "torchtitan-tensor": titan("tensor_parallel", "FSDP2, tensor parallelism, bf16, 2 ranks"),
    "torchtitan-pipeline": titan(
        "pipeline_parallel", "FSDP2, pipeline parallelism (1F1B), bf16, 2 ranks, gas 2"
    ),
}
QUICKEST = ("trl", "litgpt")


def set_up(program, root, python_with, folder):
    """Returns the folder of its commands."""
    pins = (root / f"tests/peers/programs/{program.name}.txt").read_text().splitlines()
    python = python_with(*(line for line in pins if not line.startswith("#")))
    shutil.copytree(root / "fixtures/programs", folder, dirs_exist_ok=True)
    scripts = ["tiny_text.py", *["tiny_litgpt.py"] * (program.name == "litgpt")]
    # The import leaves byte code, as pip would have. Under derail, each search would make its own.
    for arguments in [*([script] for script in scripts), ["-c", program.imports]]:
        subprocess.run([python, *arguments], cwd=folder, check=True, capture_output=True)
    return python.parent


@pytest.fixture
def search(root, python_with, run_derail, tmp_path, monkeypatch, capsys):
    """Asserts what ran and each check's verdict, and returns the report."""

    def run(name, *flags, fails=()):
        program = PROGRAMS[name]
        failed = {*program.findings, *fails}
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        monkeypatch.setenv("PATH", str(set_up(program, root, python_with, tmp_path)), os.pathsep)

        start = time.monotonic()
        words = ["run", "--json", "--job-timeout", "300s", *flags, *shlex.split(program.command)]
        done = run_derail(*words, status=1 if failed else 0, cwd=tmp_path)
        report = json.loads(done.stdout)
        with capsys.disabled():
            print(f"\n{name}: {report['runs']} runs in {time.monotonic() - start:.0f} s")

        assert report["job"]["summary"] == program.ran
        assert results(report) == {
            check: "failed" if check in failed else "held"
            for check in [
                "resume",
                "preempt",
                "schedule",
                "gradients",
                "data",
                "outputs",
                "same-as",
            ]
        } | dict.fromkeys(program.not_applicable, "not-applicable")
        assert causes(report) - program.later == set(program.findings.values())
        return report

    return run


@pytest.mark.parametrize("name", short_if_among(PROGRAMS, *QUICKEST))
def test_one_run_of_each_check(search, name):
    assert search(name, "--runs", 8)["runs"] == 8


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_whole_plan(search, name):
    assert not search(name, fails=["preempt"] if PROGRAMS[name].later else [])["partial"]
