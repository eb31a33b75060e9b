"""`derail run` finds a job's saves from what it writes, and from what a restart reads."""

import json
import sys

import pytest
from small_jobs import FORGETS_OPTIMIZER, causes, results

pytestmark = pytest.mark.short

LATEST = ("--resume-args", "{latest}")
HIDES_SAVES = {
    "a thread that logs": (
        "def beat():\n"
        "    while True: open('out/monitor.log', 'a').write('alive\\n'); time.sleep(4)\n"
        "os.makedirs('out', exist_ok=True); threading.Thread(target=beat, daemon=True).start()\n"
        "train('out')"
    ),
    "a copy from TMPDIR": (
        "import tempfile\n"
        "shutil.move = lambda old, new: (shutil.copy2(old, 'out/new'), os.rename('out/new', new))\n"
        "train('out/deep/er', draft=tempfile.mktemp())"
    ),
    "a random suffix": (
        "import secrets; train('out', name=lambda n: f'ckpt-{n:04}-{secrets.token_urlsafe(6)}.pt')"
    ),
    "a step before the load": "train('out', first=lambda update: update(1))",
    "a larger file that is no save": (
        "train('out', then=lambda path: torch.save(torch.zeros(9999), 'out/outputs.pt'))"
    ),
}


@pytest.mark.parametrize("name", HIDES_SAVES)
def test_a_save_is_seen_beside(job, name):
    job.write(HIDES_SAVES[name], FORGETS_OPTIMIZER)
    assert causes(job.search("--only", "resume", status=1)) == {"resume-optimizer-differs"}


@pytest.mark.parametrize("name", ["a step before the load", "a thread that logs"])
def test_that_is_no_finding_by_itself(job, name):
    job.write(HIDES_SAVES[name])
    assert results(job.search("--only", "resume,preempt", status=0))["preempt"] == "held"


def test_a_file_that_a_restart_reads_is_not_a_save_for_that(job):
    job.write(
        "if os.path.exists('out/losses.txt'): open('out/losses.txt').read()\n"
        "train('out', scale=lambda step: open('out/losses.txt', 'w').write('1'))",
        {"torch.manual_seed(0)": ""},
    )
    assert job.search("--only", "resume,preempt", status=0)["files"]["saves"] == ["out/ckpt-N.pt"]


def test_the_newest_save_is_deleted_by_a_sort_as_text(job):
    job.write("train('out', 21, name='ckpt-{}.pt'.format, keep=1)")
    assert causes(job.search("--only", "resume", status=1)) == {"progress-lost"}


def test_a_needless_update_at_a_rate_of_0_is_one_finding(job):
    job.write(
        "train('out')",
        {
            "steps + 1):": "max(steps, done + 1) + 1):",
            "        update(step)": "        opt.param_groups[0]['lr'] *= step < 10; update(step)",
            "if step % 3:": "if step % 3 and step < steps:",
        },
    )
    assert causes(job.search("--only", "resume", status=1)) == {"resume-length-differs"}


def test_a_job_may_clear_its_checkpoints_away_at_its_end(job):
    job.write("train('out', 7); shutil.rmtree('out')")
    job.search("--only", "resume,preempt", status=0)


LAST_BEST_AND_EXPORT = """
def keep(path):
    state = torch.load(path)
    torch.save({"net": state["net"]}, "out/exp/export.tmp"); os.replace("out/exp/export.tmp", "out/exp/export.pt")
    shutil.copy(path, "out/exp/best.tmp"); os.replace("out/exp/best.tmp", "out/exp/best.pt")
train("out/exp", name=lambda step: "last.pt", resume=sys.argv[1:], then=keep)
"""  # noqa: E501


def test_latest_is_the_last_one_also_if_it_is_torn(job):
    job.write(LAST_BEST_AND_EXPORT, {'draft or f"{out}/part"': "path"})
    report = job.search(*LATEST, "--only", "preempt", status=1)
    assert causes(report) == {"restart-fails"} and report["files"]["latest"] == ["out/exp/last.pt"]
    assert "starts with " in "\n".join(report["violations"][0]["story"])


def test_a_glob_narrows_latest(job):
    job.write(LAST_BEST_AND_EXPORT, {'draft or f"{out}/part"': "path"})
    report = job.search("--resume-args", "{latest:b*.pt}", "--only", "preempt", status=0)
    assert report["files"]["latest"] == ["out/exp/best.pt"]
    assert "matches *.bin" in job.text("--resume-args", "{latest:*.bin}", status=2)


def test_resume_arguments_wait_for_a_checkpoint(job):
    job.write(
        "os.makedirs('out', exist_ok=True); open('out/summary.csv', 'a').write('begun')\n"
        "train('out', name=lambda step: 'last.pt', resume=sys.argv[1:])"
    )
    job.search("--resume-args", "out/last.pt", "--only", "preempt", status=0)


@pytest.mark.parametrize("arguments", ["out/last.pt", "{latest:last*.pt}"])
def test_a_job_may_resume_through_a_symlink_that_it_moves_last(job, arguments):
    job.write(
        "def point(to): os.symlink(to[4:], n := os.urandom(8).hex());"
        "os.replace(n, 'out/last.pt')\n"
        "train('out', 6, keep=9, resume=sys.argv[1:], then=point)",
        {'draft or f"{out}/part"': "path"},
    )
    job.search("--resume-args", arguments, "--only", "preempt", status=0)


def test_a_cache_of_data_that_a_restart_loads_is_no_lost_progress(job):
    job.write(
        "if os.path.exists('val.pt'): torch.load('val.pt')\n"
        "train('out', 2, scale=lambda step: torch.save(torch.ones(9), 'val.pt') or 1)"
    )
    assert "never resumes" in job.text(status=2)


def test_a_save_that_derail_does_not_follow_gets_no_pass(job, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "disk"))
    job.write("train('disk/out', resume=[])")
    assert "does not track saves in TMPDIR" in job.text(status=2)
    assert "never resumes" in job.text("--dir", "disk/out", status=2)


def test_a_job_that_saves_and_never_resumes_gets_no_pass(job):
    job.write("train('out', resume=[])")
    text = job.text(status=2)
    assert "never resumes" in text and "--resume-args" in text and "--skip" in text
    assert results(job.search("--skip", "resume,preempt", status=0))["gradients"] == "held"
    assert causes(job.search(*LATEST, "--runs", 2, status=1)) == {"progress-lost"}


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("train('out', 3)", "only after its last update"),
        (
            "train('out', 2, scale=lambda step: open(f'{step}.json', 'w').write('1'))",
            "saves nothing",
        ),
    ],
)
def test_a_job_with_no_save_in_mid_run_has_nothing_to_resume(job, script, words):
    job.write(script)
    text = job.text(status=0)
    assert words in text and "not applicable: resume, preempt, schedule, data" in text
    assert "resume held" not in text


def test_a_restart_that_refuses_a_used_folder_is_told_to_resume(job):
    job.write("if '--resume' not in sys.argv: os.mkdir('out')\ntrain('out')")
    job.search("--only", "preempt", "--resume-args=--resume", status=0)


def test_a_folder_that_is_there_meets_no_error(job):
    job.write(
        "assert not os.path.exists('out/ckpt-0009.pt'), 'this run has finished'\ntrain('out')",
        {"        torch.save(": "        os.makedirs(out, exist_ok=True); torch.save("},
    )
    fault = {"task": "rank 0", "during": "job 1 update 9", "call": "mkdir", "effect": "enospc"}
    workload = {"command": [sys.executable, "job.py"], "jobs": 2}
    scenario = {"derail_scenario": 2, "suite": "job", "workload": workload, "faults": [fault]}
    (job.folder / "mkdir.json").write_text(json.dumps(scenario))
    job.run_derail("replay", "mkdir.json", cwd=job.folder)
