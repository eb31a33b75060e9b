"""The faults of twins.CLUSTER are real: torchrun and Gloo show them without derail."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch
from test_run import twins
from test_run_cluster import free_port


class WithoutDerail:
    """Runs a twin under torchrun, on real Gloo."""

    def __init__(self, name, folder):
        self.twin, self.folder = twins.CLUSTER[name], folder
        twins.write_twin(self.twin, folder)

    def start(self, *options, directory="."):
        words = [sys.executable, "-m", "torch.distributed.run", *map(str, options)]
        words += [self.folder / "train.py", "--out", "out", *self.twin.arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        (self.folder / directory).mkdir(exist_ok=True)
        return subprocess.Popen(words, cwd=self.folder / directory, text=True, **pipes)

    def on(self, count):
        """Whether it succeeds, and its output."""
        launcher = self.start(
            "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", count
        )
        output = launcher.communicate(timeout=300)[0]
        return launcher.returncode == 0, output

    def on_two_machines(self, *disks):
        meeting = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
        launchers = [
            self.start(*meeting, "--node-rank", at, directory=disk) for at, disk in enumerate(disks)
        ]
        output = launchers[1].communicate(timeout=300)[0]
        # The first would wait for minutes at its exit barrier, deaf to SIGTERM.
        if launchers[1].returncode != 0:
            launchers[0].kill()
        output += launchers[0].communicate(timeout=300)[0]
        return not any(each.returncode for each in launchers), output

    def go_back_to_update_3(self):
        for path in (self.folder / "out").iterdir():
            if re.search(r"\d+", path.name)[0] != "3":
                os.rename(path, self.folder / path.name)


def samples_of_first_epoch(output):
    lists = re.findall(r"epoch 0 has (\[.*?\])", output)
    return sorted(index for each in lists for index in json.loads(each))


def test_a_position_in_batches_repeats_samples(tmp_path):
    job = WithoutDerail("saves-position-in-batches", tmp_path)
    assert samples_of_first_epoch(job.on(2)[1]) == list(range(32))
    job.go_back_to_update_3()
    assert len(samples_of_first_epoch(job.on(1)[1])) == 8 + 12


def test_a_further_rank_finds_no_file(tmp_path):
    job = WithoutDerail("needs-a-file-for-each-rank", tmp_path)
    assert job.on(2)[0]
    works, output = job.on(4)
    assert not works and re.search(r"No such file.*optimizer-12-[23]\.pt", output)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("does-without-a-ranks-file", 4),
        ("loads-a-shard-as-the-whole", 1),
        ("sums-the-loss-on-each-rank", 1),
        ("decays-by-the-ranks", 1),
    ],
)
def test_other_ranks_end_with_other_weights(tmp_path, name, count):
    def distance(job):
        def final_weights():
            if (path := job.folder / "out/step-12/state.pt").exists():
                return torch.load(path)["model"]["last.weight"]
            return torch.load(job.folder / "out/checkpoint-12.pt")["model"]["last.weight"]

        # Dropout would differ on other ranks.
        script = job.folder / "train.py"
        script.write_text(script.read_text().replace("toy.Model()", "toy.Model(dropout=0)"))
        assert job.on(2)[0]
        expected = final_weights()
        job.go_back_to_update_3()
        assert job.on(count)[0]
        return (final_weights() - expected).abs().max()

    faulty, correct = (WithoutDerail(name, tmp_path / each) for each in ("faulty", "correct"))
    twins.write_twin(correct.twin._replace(edits={}), correct.folder)
    if "fsdp" in faulty.twin.job:
        faulty.twin = correct.twin = faulty.twin._replace(arguments=("--whole",))
    assert distance(correct) < 1e-6 and distance(faulty) > 1e-4


def test_two_machines_rename_one_file(tmp_path):
    works, output = WithoutDerail("local-rank-0-saves", tmp_path).on_two_machines(".", ".")
    assert not works and "No such file or directory: 'out/draft'" in output


def test_the_second_machine_has_no_checkpoint(tmp_path):
    job = WithoutDerail("saves-on-one-machines-disk", tmp_path)
    assert job.on_two_machines("disk-0", "disk-1")[0]
    works, output = job.on_two_machines("disk-0", "disk-1")
    assert not works and "No such file or directory: 'out/checkpoint-12.pt'" in output


def test_the_collective_times_out(tmp_path):
    works, output = WithoutDerail("evaluates-past-the-timeout", tmp_path).on(2)
    assert not works and "Timed out waiting 15000ms" in output
