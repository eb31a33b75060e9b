""".ci/gpu itself, in a checkout whose build and steps are stand-ins."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.short

STEPS = """#!/bin/sh
mkdir "$3/found-$4" && touch "$3/found-$4/scenario.json"
[ "$4" != "$HANGS" ] || sleep 600
"""


@pytest.fixture
def script(root: Path, tmp_path: Path) -> Path:
    (tmp_path / "deps/include/hwy").mkdir(parents=True)
    folder = tmp_path / ".ci"
    folder.mkdir()
    for name in ("gpu", "environment.sh"):
        shutil.copy(root / ".ci" / name, folder)
    for name, text in {"gpu-steps": STEPS, "cmake": "#!/bin/sh", "python3": "#!/bin/sh"}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder / "gpu"


def rehearse(script: Path, hangs: str = "") -> subprocess.CompletedProcess[str]:
    settings = {"PATH": f"{script.parent}:{os.environ['PATH']}", "DERAIL_JOBS": "16"}
    return subprocess.run(
        [script, "rehearse", "deps", "out"],
        cwd=script.parents[1],
        env=os.environ | settings | {"HANGS": hangs, "PYTHON": "python3"},
        capture_output=True,
        text=True,
        check=False,
    )


def test_it_leaves_a_summary_and_one_archive(script, tmp_path):
    assert rehearse(script).returncode == 0
    assert sorted(os.listdir(tmp_path / "out")) == ["logs.tar.gz", "summary.txt"]
    with tarfile.open(tmp_path / "out/logs.tar.gz") as archive:
        assert {"./build.log", "./found-job/scenario.json"} <= set(archive.getnames())


def test_a_step_that_hangs_leaves_the_later_ones_their_time(script, tmp_path):
    script.write_text(re.sub(r"(build|kernels):\d+", r"\1:1", script.read_text()))
    assert rehearse(script, hangs="kernels").returncode == 1
    summary = (tmp_path / "out/summary.txt").read_text()
    assert re.search(r"kernels .* FAILED: stopped at its limit", summary)
    assert summary.count("passed") == 8
    assert (tmp_path / "out/logs.tar.gz").exists()


def test_shares_that_overrun_the_deadline_are_refused(script):
    script.write_text(re.sub(r"build:\d+", "build:330", script.read_text()))
    result = rehearse(script)
    assert result.returncode == 2 and "the deadline is 580 s" in result.stderr
