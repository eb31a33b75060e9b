"""`derail run` passes only what it has tested, and blames a job only for its own faults."""

import json
import subprocess
import sys

import pytest
from small_jobs import FORGETS_OPTIMIZER, causes, results

pytestmark = pytest.mark.short

UNEVEN = """
import torch.distributed as dist
dist.init_process_group("gloo"); rank = dist.get_rank(); torch.manual_seed(0)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 4))
opt, first = torch.optim.SGD(net.parameters(), 0.1), 0
if os.path.exists("last.pt"): first, weights = torch.load("last.pt"); net.load_state_dict(weights)
for epoch in range(first, 3):
    with net.join():
        for i in range(2 + rank):
            x = torch.randn(4, 8, generator=torch.Generator().manual_seed(epoch * 9 + i * 2 + rank))
            opt.zero_grad(); net(x).pow(2).mean().backward(); opt.step()
    if rank == 0: torch.save((epoch + 1, net.state_dict()), "part"); os.replace("part", "last.pt")
    dist.barrier()
"""
MAPPED = """
import numpy
def save_mapped(state, path):
    torch.save(state, "/dev/shm/state"); data = numpy.fromfile("/dev/shm/state", numpy.uint8)
    mapped = numpy.memmap(path, numpy.uint8, "w+", shape=data.shape); mapped[:] = data; mapped.flush()
train(sys.argv[1], keep=9, then=lambda path: os.fsync(os.open(sys.argv[1], os.O_RDONLY)))
"""  # noqa: E501


def test_the_default_search_finishes_its_plan(job):
    job.write("train('out')", {"torch.save(": "[os.remove(old) for old in saved()]; torch.save("})
    report = job.search(status=1)
    assert causes(report) == {"progress-lost"} and not report["partial"]
    assert all(check["planned_runs"] == check["planned"] for check in report["checks"])


def test_a_search_that_is_cut_short_says_so_everywhere(job, tmp_path, browser):
    job.write("train('out')")
    flags = ["--runs", 8, "--junit", "junit.xml", "--html", "page.html"]
    assert "partial: 8 of" in job.finish(*flags, status=0).stdout.splitlines()[-1]
    assert "partial: 8 of" in (tmp_path / "junit.xml").read_text()
    browser.get((tmp_path / "page.html").as_uri())
    assert browser.find_element("id", "verdict").text == "PARTIAL"
    report = job.search(*flags, status=0)
    resume, preempt, *_ = report["checks"]
    assert report["partial"] and resume["runs"] == 2
    assert set(preempt["tried"]) == {"kill", "error", "SIGTERM"}


def test_weights_that_are_not_finite_are_a_finding(job):
    job.write("train('out', scale=lambda step: 1 if step < 5 else float('nan'))")
    [found] = job.search(status=1)["violations"]
    assert found["cause"] == "weights-not-finite" and "update 5" in found["explanation"]


def test_updates_in_processes_of_the_jobs_own_are_judged(job):
    job.write(
        "def work(rank): train(f'out/{rank}')\n"
        "if __name__ == '__main__': torch.multiprocessing.spawn(work)",
        FORGETS_OPTIMIZER,
    )
    report = job.search("--nproc", 1, "--only", "resume", "--runs", 1, status=1)
    assert causes(report) == {"resume-optimizer-differs"}


def test_a_second_form_that_cannot_be_compared_gets_no_pass(job):
    edits = {"manual_seed(0)": "manual_seed(len(sys.argv))", "(8, 2)": "(8, 2, len(sys.argv) > 1)"}
    job.write("train('out')", edits)
    assert "different weights" in job.text("--only", "gradients", "--same-as", "x", status=2)


@pytest.mark.parametrize(
    ("script", "edits", "flags"),
    [
        (UNEVEN, {}, ["--nproc", 2, "--only", "resume"]),
        (
            "import subprocess\n"
            "def monitor():\n    while True: time.sleep(10)\n"
            "threading.Thread(target=monitor, daemon=True).start()\n"
            "subprocess.run(['sleep', '1']); train('out')",
            {},
            ["--only", "resume", "--runs", 1],
        ),
        (
            "os.makedirs('out', exist_ok=True); os.chdir('out'); open('../job.py'); train('.')",
            {},
            ["--dir", "out", "--only", "resume"],
        ),
        (MAPPED, {"torch.save(": "save_mapped("}, ["--model", "power", "--only", "preempt"]),
    ],
    ids=["join", "a wait beside a sleep", "chdir", "a synced mapping"],
)
def test_no_false_alarm_on(job, script, edits, flags):
    job.write(script, edits)
    job.search(*flags, status=0, arguments=["{}"])


def test_a_mapping_that_is_not_synced_is_lost_with_the_power(job):
    job.write(MAPPED.replace("; mapped.flush()", ""), {"torch.save(": "save_mapped("})
    report = job.search("--model", "power", "--only", "preempt", status=1, arguments=["{}"])
    assert causes(report) == {"restart-fails"}


def test_a_failure_that_does_not_repeat_is_told_as_such(job, tmp_path, inbox):
    job.write(
        "import socket\n"
        "server = socket.socket(socket.AF_UNIX); server.connect(os.environ['INBOX'])\n"
        "server.shutdown(socket.SHUT_WR)\n"
        "if int(server.recv(9)) == 7: raise ConnectionError('the data server is busy')\n"
        "train('out')"
    )
    report = job.search("--only", "resume", "--jobs", 1, status=1)
    assert [found["repeats"] for found in report["violations"]] == [False] and not report["partial"]
    assert len(inbox.take()) > 7


def test_a_full_temporary_directory_is_not_the_jobs_fault(derail, job, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("a small file system needs a user namespace")
    job.write("train('out', then=lambda path: torch.save(torch.zeros(10**6), 'out/outputs.pt'))")
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=2m tmpfs small && TMPDIR=$PWD/small "$0" run -- "$1" job.py'
    command = ["unshare", "-rm", "sh", "-c", script, derail, sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (
        done.returncode == 2
        and "Set TMPDIR" in done.stderr
        and "no fault injected" not in done.stderr
    )


def test_a_fault_in_derails_own_python_is_not_the_jobs(job):
    job.write("sys.modules['derail_rank.observe.steps'].digest = None; train('out')")
    text = job.text(status=2)
    assert "a fault of derail's" in text and "no fault injected" not in text


def test_a_finding_is_printed_though_it_cannot_be_kept(job):
    job.write("train('out')", FORGETS_OPTIMIZER)
    text = job.text("--runs", 2, "--out", "job.py/out", "--html", "job.py/page", status=1)
    assert "FAILED resume-optimizer-differs" in text and "no file to replay" in text


def test_a_story_reads_rightly(job, run_derail, tmp_path):
    (tmp_path / "dé").mkdir()
    job.write("train('out')", FORGETS_OPTIMIZER)
    (tmp_path / "job.py").rename(tmp_path / "dé/job.py")
    command = ["run", "--only", "resume", "--runs", 1, "--", sys.executable, "dé/job.py"]
    text = run_derail(*command, status=1, cwd=tmp_path).stdout
    assert "after update 6   dé/job.py:" in text and "\\x" not in text
    assert "resume found resume-optimizer-differs. It tried 1 stop." in text

    job.write("train('out')")
    (tmp_path / "job.py").rename(tmp_path / "dé/job.py")
    done = run_derail("replay", "derail-out/resume-optimizer-differs.json", cwd=tmp_path)
    assert done.stdout.startswith("passed") and "was checked" not in done.stdout


def test_a_scenario_from_before_the_private_copy_replays(job, run_derail, tmp_path):
    job.write("train('out')", {'draft or f"{out}/part"': "path"})
    workload = {"command": [sys.executable, "job.py"], "nproc": 1, "dir": "out", "jobs": 2}
    kill = {"task": "rank 0", "during": "job 1 update 3", "call": "write", "effect": "kill_all"}
    scenario = {
        "derail_scenario": 1,
        "suite": "job",
        "storage": "posix",
        "found": "restart-fails",
        "workload": {**workload, "cause": "restart-fails"},
        "faults": [kill],
        "schedule": {"strategy": "recorded", "questions": "0" * 16, "answers": []},
    }
    (tmp_path / "kept.json").write_text(json.dumps(scenario))
    text = run_derail("replay", "kept.json", status=1, cwd=tmp_path).stdout
    assert "before rank 0's write ckpt-0003.pt" in text and "note:" not in text


def test_a_baseline_accepts_a_cause_at_one_place(job, tmp_path):
    in_place = {'draft or f"{out}/part"': "path"}
    flags = ["--only", "preempt"]
    job.write("train('out')", in_place)
    job.search(*flags, "--write-baseline", "known.json", status=0)
    [entry] = json.loads((tmp_path / "known.json").read_text())["known"]
    assert entry == {
        "name": "restart-fails",
        "function": "job.py train > load",
        "file": "out/ckpt-N.pt",
    }

    job.write(
        "if os.path.exists('out/state.json'): int(open('out/state.json').read())\n"
        "train('out', then=lambda path: open('out/state.json', 'w').write('1'))",
        {**in_place, "def train": "\n\ndef train"},
    )
    report = job.search(*flags, "--baseline", "known.json", status=1)
    new = [found["place"]["file"] for found in report["violations"] if not found["known"]]
    assert new == ["out/state.json"] and results(report)["preempt"] == "failed"

    first_form = {"version": 1, "framework": "run", "known": [{"name": "restart-fails"}]}
    (tmp_path / "known.json").write_text(json.dumps(first_form))
    assert job.text(*flags, "--baseline", "known.json", status=0).count("at any place") == 2
