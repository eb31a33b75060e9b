"""A job under `derail run` changes no file of the user's, and reaches no server but its own."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest
from small_jobs import FORGETS_OPTIMIZER, TRAINS, snapshot, wait_until

pytestmark = pytest.mark.short

CHANGES_FILES = """
import os, socket, file_calls
file_calls.change(int(os.environ["CHANGES"]))
with socket.socket(socket.AF_UNIX) as inbox:
    inbox.connect(os.environ["INBOX"])
    inbox.sendall("\\n".join(map(repr, file_calls.seen)).encode())
"""


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Real files, and a job that changes them: at import time too, from an installed package."""
    tree = tmp_path / "tree"
    for folder in ("saves/a/b", "beside/a"):
        (tree / folder).mkdir(parents=True)
    for file in ("saves/b", "saves/a/a", "beside/c", "beside/a/b"):
        (tree / file).write_text(f"mine: {file}")
    with contextlib.closing(sqlite3.connect(tree / "saves/b.db")) as database:
        database.executescript("create table runs (number); insert into runs values (1)")
    (tree / "alias").symlink_to("saves")
    (tree / "saves/c").symlink_to(tree / "beside")
    os.link(tree / "beside/c", tree / "saves/a/c")
    (tmp_path / "site-packages").mkdir()
    shutil.copy(Path(__file__).with_name("file_calls.py"), tmp_path / "site-packages")
    (tmp_path / "job.py").write_text(CHANGES_FILES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    monkeypatch.setenv("TREE", str(tree))
    return tree


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            found += [link.parent.name] * os.readlink(link).startswith(str(folder))
    return found


@pytest.mark.parametrize("seed", range(3))
def test_any_job_sees_its_own_writes_and_changes_nothing(
    run_derail, tree, inbox, monkeypatch, seed
):
    monkeypatch.setenv("SEED", str(seed))
    monkeypatch.setenv("CHANGES", "150")
    before = snapshot(tree.parent)
    command = [sys.executable, "../job.py"]
    done = run_derail("run", "--", *command, status=2, cwd=tree)
    assert "makes no update" in done.stdout and snapshot(tree.parent) == before
    under_derail = inbox.take()
    subprocess.run(command, cwd=tree, check=True)
    [real] = inbox.take()
    assert len(under_derail) >= 2 and snapshot(tree.parent) != before
    for each in under_derail:
        assert each.splitlines() == real.splitlines()


@pytest.mark.alone
@pytest.mark.parametrize("seed", range(4))
def test_nothing_changes_or_stays_wherever_derail_is_killed(derail, tree, inbox, tmp_path, seed):
    scratch = tmp_path.with_name(f"t{seed}")
    scratch.mkdir()
    before, shared_memory = snapshot(tmp_path), set(os.listdir("/dev/shm"))
    search = subprocess.Popen(
        [derail, "run", "--", sys.executable, "../job.py"],
        cwd=tree,
        env={**os.environ, "TMPDIR": str(scratch), "SEED": str(seed), "CHANGES": str(10**9)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    # The first is killed during the imports, and the others as the job changes files.
    wait_until(lambda: any(scratch.glob("*/*job*/private" if seed else "*/*servers*/*/*.py")))
    time.sleep(random.Random(seed).random())
    ending = signal.SIGINT if seed == 1 else signal.SIGKILL
    search.send_signal(ending)
    assert search.wait() == (2 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not processes_in(tmp_path) and not any(scratch.iterdir()))
    assert snapshot(tmp_path) == before and set(os.listdir("/dev/shm")) <= shared_memory


def test_real_checkpoints_outlast_a_job_that_rotates_them(job, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "checkpoints").symlink_to("disk")
    (tmp_path / "best_model.pt").write_text("mine")
    job.write(
        "train('checkpoints', int(sys.argv[1]), then=lambda p: shutil.copy(p, 'best_model.pt'))"
    )
    subprocess.run([sys.executable, "job.py", "6"], cwd=tmp_path, check=True)
    before = snapshot(tmp_path)
    report = job.search("--runs", 6, status=0, arguments=[15])
    assert snapshot(tmp_path) == before
    assert report["files"] == {
        "saves": ["disk/ckpt-N.pt"],
        "latest": [],
        "also_written": ["best_model.pt"],
        "removed": ["disk/ckpt-N.pt"],
        "resumed_from": ["disk/ckpt-0006.pt"],
    }
    assert "The job read disk/ckpt-0006.pt" in job.text(status=2, arguments=[6])


def test_runs_side_by_side_share_nothing_but_caches(job, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "new/hub"))
    job.write(
        "import tempfile\n"
        "assert not os.listdir(tempfile.gettempdir())\n"
        "for folder in (tempfile.gettempdir(), '/dev/shm'): open(folder + '/derail-test', 'x')\n"
        "cached = os.environ['HF_HOME'] + '/datasets'\n"
        "assert os.path.exists(cached) or not os.path.exists('out')\n"
        "os.makedirs(cached, exist_ok=True); open(cached + '/data', 'w').write('x')\n"
        "batches = iter(torch.utils.data.DataLoader(torch.zeros(40, 999), num_workers=1,\n"
        "                                           generator=torch.Generator()))\n"
        "train('out', draft='staging.pt', scale=lambda step: 1 + next(batches).sum())"
    )
    before = snapshot(tmp_path)
    report = job.search("--jobs", 2, "--runs", 10, status=0)
    assert snapshot(tmp_path) == before and not os.path.exists("/dev/shm/derail-test")
    assert report["files"]["also_written"] == []


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def is_reached(server):
    with contextlib.suppress(BlockingIOError), server.accept()[0]:
        return True
    return False


def test_a_job_reaches_only_its_own_ports(job, server, run_derail, tmp_path):
    port = server.getsockname()[1]
    job.write(
        "import socket\n"
        "own = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_connection(own.getsockname())\n"
        "socket.socket(socket.AF_UNIX).bind(os.urandom(15).hex())\n"
        "train('out')\n"
        f"socket.create_connection(('127.0.0.1', {port}))",
        FORGETS_OPTIMIZER,
    )
    text = job.text("--only", "resume", "--runs", 1, status=2)
    line = len((TRAINS + "\n" * 6).split("\n")) - 1
    assert (
        f"job.py:{line} create_connection: derail refused a connection to 127.0.0.1:{port}" in text
    )
    assert "--allow-network" in text and not is_reached(server)

    report = job.search("--only", "resume", "--runs", 1, "--allow-network", status=1)
    file = report["violations"][0]["file"]
    assert is_reached(server) and "network" not in (tmp_path / file).read_text()
    while is_reached(server):
        pass
    assert "--allow-network" in run_derail("replay", file, status=2, cwd=tmp_path).stderr
    assert not is_reached(server) and not (tmp_path / "out").exists()


def test_no_datagram_and_no_import_reaches_a_server(job, server, tmp_path, monkeypatch):
    with socket.socket(type=socket.SOCK_DGRAM) as metrics:
        metrics.bind(("127.0.0.1", 0))
        metrics.setblocking(False)
        (tmp_path / "site-packages").mkdir()
        (tmp_path / "site-packages/phones_home.py").write_text(
            f"import socket; socket.socket().connect_ex({server.getsockname()})"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
        job.write(
            "import contextlib, socket, phones_home\n"
            f"sender, to = socket.socket(type=socket.SOCK_DGRAM), {metrics.getsockname()}\n"
            "with contextlib.suppress(OSError): sender.sendto(b'loss', to)\n"
            "with contextlib.suppress(OSError): sender.sendmsg([b'loss'], [], 0, to)\n"
            "assert os.environ['HF_HUB_OFFLINE'] == '1'; train('out')"
        )
        monkeypatch.delenv("HF_HUB_OFFLINE")
        report = job.search("--only", "gradients", status=0)
        assert sum("derail refused" in line for line in report["not_tested"]) == 3
        assert not is_reached(server)
        with pytest.raises(BlockingIOError):
            metrics.recv(10)


def test_no_secret_is_kept_and_a_replay_asks_for_it(job, run_derail, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "made-up-key")
    job.write(
        "assert len(sys.argv[2]) == 13\n"
        "if os.path.exists('out'): raise ValueError([sys.argv, os.environ['MY_API_KEY']] * 9)\n"
        "train('out')"
    )
    arguments = ["--hub_token", "made-up-token", "db=sql://me:made-up-word@host", "--pad_token=x"]
    flags = ["--resume-args", "--password=made-up-pass", "--only", "resume", "--runs", 1]
    flags += ["--html", "derail-out/page.html", "--junit", "derail-out/junit.xml"]
    text = job.text(*flags, status=1, arguments=arguments)
    files = filter(Path.is_file, (tmp_path / "derail-out").rglob("*"))
    kept = "".join(file.read_text(errors="replace") for file in files)
    assert "made-up" not in text + kept and "--pad_token=x" in kept

    file = "derail-out/restart-fails.json"
    assert (
        "Set the variable DERAIL_SECRET_"
        in run_derail("replay", file, status=2, cwd=tmp_path).stderr
    )
    for name in json.loads((tmp_path / file).read_text())["workload"]["secrets"]:
        monkeypatch.setenv(name, "another-token")
    assert "another" not in run_derail("replay", file, status=1, cwd=tmp_path).stdout
