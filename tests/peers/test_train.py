"""`derail train` under a real launcher, across network namespaces, and on a disk that fills up."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest


@pytest.fixture
def train(derail, root):
    def command(model_dir, steps, *more):
        flags = ["--data", root / "docs/training.md", "--model-dir", model_dir, "--steps", steps]
        return [str(word) for word in (derail, "train", "--json", *flags, *more)]

    return command


def result_of(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def processes():
    """Starts processes that end with the test."""
    with ExitStack() as stack:

        def start(command, **options):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, **pipes, **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def namespace(processes):
    """Makes namespaces, and gives the pid that holds them and the words that enter them."""
    if subprocess.run(["unshare", "-Urnm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")

    def make(flag, inside=()):
        user = [] if inside else ["-Ur"]
        holder = processes([*inside, "unshare", *user, flag, "sh", "-c", "echo; exec sleep 900"])
        assert holder.stdout.readline()
        return holder.pid, ["nsenter", "--preserve-credentials", "-t", str(holder.pid), "-U", flag]

    return make


@pytest.fixture
def two_machines(namespace):
    """Two network namespaces, 10.0.0.1 and 10.0.0.2, with one cable and no other route."""
    _, first = namespace("-n")
    pid, second = namespace("-n", inside=first)
    cable = f"ip link add wire type veth peer name wire netns {pid}"
    subprocess.run([*first, *cable.split()], check=True)
    for number, machine in enumerate((first, second), 1):
        up = f"ip addr add 10.0.0.{number}/24 dev wire && ip link set wire up && ip link set lo up"
        subprocess.run([*machine, "sh", "-ec", up], check=True)
    return first, second


def start_on(machines, processes, command):
    meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500"}
    return [
        processes([*machine, *command], env={**meeting, "RANK": str(rank), "PATH": os.defpath})
        for rank, machine in enumerate(machines)
    ]


def wait_for_a_checkpoint(model_dir):
    deadline = time.monotonic() + 120
    while not any(model_dir.glob("model.ckpt-*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_torchrun_gives_the_weights_of_nproc(train, namespace, tmp_path):
    # torchrun's own store listens on every address, so it gets a network that has only loopback.
    _, machine = namespace("-n")
    subprocess.run([*machine, "ip", "link", "set", "lo", "up"], check=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    expected = result_of(train(tmp_path / "local", 20, "--nproc", 2))["weights_digest"]
    for name, flags in {
        "static": ["--master-addr=127.0.0.1"],
        "standalone": ["--standalone", "--local-addr=127.0.0.1"],
    }.items():
        launched = result_of([*machine, *torchrun, *flags, *train(tmp_path / name, 20)])
        assert (launched["world_size"], launched["weights_digest"]) == (2, expected)


@pytest.mark.short
def test_two_machines_give_the_weights_of_nproc(train, two_machines, processes, tmp_path):
    ranks = start_on(two_machines, processes, train(tmp_path / "far", 20))
    outputs = [rank.communicate(timeout=300) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], outputs
    expected = result_of(train(tmp_path / "local", 20, "--nproc", 2))
    assert json.loads(outputs[0][0])["weights_digest"] == expected["weights_digest"]


@pytest.mark.short
def test_rank_0_listens_on_one_address_and_all_tell_of_sigterm(
    train, two_machines, processes, tmp_path
):
    ranks = start_on(two_machines, processes, train(tmp_path, 10**6, "--save-every", 5))
    wait_for_a_checkpoint(tmp_path)
    sockets = subprocess.check_output([*two_machines[0], "ss", "-Hltn"], text=True)
    addresses = [line.split()[3] for line in sockets.splitlines()]
    assert "10.0.0.1:29500" in addresses
    assert all(address.startswith("10.0.0.1:") for address in addresses)

    ranks[1].send_signal(signal.SIGTERM)
    outputs = [rank.communicate(timeout=120) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [128 + signal.SIGTERM] * 2, outputs


@pytest.mark.parametrize("fate", ["cable cut", "killed"])
def test_a_lost_machine_is_named(fate, train, two_machines, processes, tmp_path):
    command = train(tmp_path, 10**6, "--save-every", 5, "--keep", 1, "--peer-timeout", "10s")
    first, second = start_on(two_machines, processes, command)
    wait_for_a_checkpoint(tmp_path)
    if fate == "killed":
        second.send_signal(signal.SIGKILL)
    else:
        subprocess.run([*two_machines[1], "ip", "link", "set", "wire", "down"], check=True)
    assert "rank 0 lost rank 1" in first.communicate(timeout=120)[1]
    assert first.returncode == 2


@pytest.mark.short
def test_a_full_disk_is_named_and_loses_nothing(derail, train, namespace, tmp_path):
    _, machine = namespace("-m")
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run([*machine, "mount", "-t", "tmpfs", "-o", "size=4m", "none", disk], check=True)
    flags = ["--nproc", 2, "--save-every", 5]

    command = [*machine, *train(disk / "run", 30, *flags)]
    full = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert full.returncode == 2
    assert "No space left on device" in full.stderr and str(disk) in full.stderr
    subprocess.run([*machine, derail, "ckpt", "verify", disk / "run"], check=True)

    subprocess.run(
        [*machine, "mount", "--options-mode=ignore", "-o", "remount,size=32m", disk], check=True
    )
    resumed = result_of(command)
    assert 0 < resumed["first_step"] < 30
    undisturbed = result_of(train(tmp_path / "roomy", 30, *flags))
    assert resumed["weights_digest"] == undisturbed["weights_digest"]
