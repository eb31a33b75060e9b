"""A small correct job of one rank, which tests of `derail run` vary."""

import json
import sys
import time
from pathlib import Path

# It saves atomically after every third update, keeps two, and resumes exactly.
TRAINS = """import glob, os, shutil, sys, threading, time, torch
def train(out, steps=9, name="ckpt-{:04}.pt".format, draft=None, keep=2, resume=None,
          scale=lambda step: 1, then=lambda path: None, first=lambda step: None):
    torch.manual_seed(0)
    net = torch.nn.Linear(8, 2)
    opt, done = torch.optim.AdamW(net.parameters(), lr=0.01), 0
    def update(step):
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(step))
        opt.zero_grad(); (scale(step) * (net(x) - x[:, :2]).pow(2).mean()).backward(); opt.step()
    os.makedirs(out, exist_ok=True)
    saved = lambda: sorted(glob.glob(f"{out}/ckpt-*"))
    for path in saved()[-1:] if resume is None else resume:
        first(update)
        state = torch.load(path); net.load_state_dict(state["net"]); done = state.get("step", 0)
        if "opt" in state: opt.load_state_dict(state["opt"])
    for step in range(done + 1, steps + 1):
        update(step)
        if step % 3: continue
        path = f"{out}/{name(step)}"
        state = {"net": net.state_dict(), "opt": opt.state_dict(), "step": step}
        torch.save(state, draft or f"{out}/part"); shutil.move(draft or f"{out}/part", path)
        for old in saved()[:-keep]: os.remove(old)
        then(path)
"""
FORGETS_OPTIMIZER = {'opt.load_state_dict(state["opt"])': "pass"}


class Job:
    def __init__(self, run_derail, folder):
        self.run_derail, self.folder = run_derail, folder

    def write(self, script, edits=()):
        text = TRAINS
        for old, new in dict(edits).items():
            assert old in text
            text = text.replace(old, new)
        (self.folder / "job.py").write_text(text + script)

    def finish(self, *flags, status, arguments=()):
        command = [sys.executable, "job.py", *arguments]
        return self.run_derail("run", *flags, "--", *command, status=status, cwd=self.folder)

    def text(self, *flags, **options):
        """All that derail prints, on one line."""
        done = self.finish(*flags, **options)
        return " ".join((done.stdout + done.stderr).split())

    def search(self, *flags, **options):
        return json.loads(self.finish("--json", *flags, **options).stdout)


def causes(report):
    return {violation["cause"] for violation in report["violations"]}


def results(report):
    return {check["name"]: check["result"] for check in report["checks"]}


def snapshot(folder):
    """All that a change to a file in it would show in."""

    def state(path):
        status = path.lstat()
        data = path.read_bytes() if path.is_file() and not path.is_symlink() else None
        return status.st_mode, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, data

    return {path: state(path) for path in [folder, *Path(folder).rglob("*")]}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
