"""The faults of twins.CLUSTER are real: torchrun and Gloo show them without derail."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch
from test_run import twins

# Brings loopback up, by SIOCSIFFLAGS, and lives until its input ends.
HOLDS_NETWORK = """import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print(flush=True); sys.stdin.read()
"""
# Gloo's threads sometimes abort a Python that tears its modules down.
EXITS = "dist.barrier()\nimport os, sys\nsys.stdout.flush()\nos._exit(0)"
ENDS_AT_ONCE = {"dist.destroy_process_group()": EXITS}


@pytest.fixture
def without_derail(tmp_path):
    """In a network of the test's own, since torchrun's store listens on every address."""
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", HOLDS_NETWORK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("no network namespace can be made here")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        yield lambda name, folder=".": WithoutDerail(twins.CLUSTER[name], tmp_path / folder, enter)


class WithoutDerail:
    """Runs a twin under torchrun, on real Gloo."""

    def __init__(self, twin, folder, enter):
        self.twin, self.folder, self.enter = twin, folder, enter
        twins.write_twin(twin, folder, ENDS_AT_ONCE)

    def start(self, *options, directory="."):
        words = [*self.enter, sys.executable, "-m", "torch.distributed.run", *map(str, options)]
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
        meeting = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", 29500]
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


def test_a_position_in_batches_repeats_samples(without_derail):
    job = without_derail("saves-position-in-batches")
    assert samples_of_first_epoch(job.on(2)[1]) == list(range(32))
    job.go_back_to_update_3()
    assert len(samples_of_first_epoch(job.on(1)[1])) == 8 + 12


def test_a_further_rank_finds_no_file(without_derail):
    job = without_derail("needs-a-file-for-each-rank")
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
def test_other_ranks_end_with_other_weights(without_derail, name, count):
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

    faulty, correct = (without_derail(name, each) for each in ("faulty", "correct"))
    twins.write_twin(correct.twin._replace(edits={}), correct.folder, ENDS_AT_ONCE)
    if "fsdp" in faulty.twin.job:
        faulty.twin = correct.twin = faulty.twin._replace(arguments=("--whole",))
    assert distance(correct) < 1e-6 and distance(faulty) > 1e-4


def test_two_machines_rename_one_file(without_derail):
    works, output = without_derail("local-rank-0-saves").on_two_machines(".", ".")
    assert not works and "No such file or directory: 'out/draft'" in output


def test_the_second_machine_has_no_checkpoint(without_derail):
    job = without_derail("saves-on-one-machines-disk")
    assert job.on_two_machines("disk-0", "disk-1")[0]
    works, output = job.on_two_machines("disk-0", "disk-1")
    assert not works and "No such file or directory: 'out/checkpoint-12.pt'" in output


def test_the_collective_times_out(without_derail):
    works, output = without_derail("evaluates-past-the-timeout").on(2)
    assert not works and "Timed out waiting 15000ms" in output
