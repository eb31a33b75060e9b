"""The program and the check of test_prune_after_crash.py. $TOOL is trainer, dcp or accelerate.

    python prune_and_resume.py save DIR   resumes from DIR, takes one more step and saves it
    python prune_and_resume.py            serves `derail crash --persistent`

The check prunes each state to one checkpoint. The newest one that the tool could resume from before
must be there afterwards, and must train to the weights of an uninterrupted run. It sends each
state's outcome to the Unix socket $INBOX. $SAVED is DIR, and $DERAIL is the program.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, Optional

import torch
from derail import serve

LAST_STEP = 3


def learner() -> tuple[Any, Any]:
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    return model, torch.optim.Adam(model.parameters(), lr=0.1)


def learn(model: Any, optimizer: Any, inputs: Any) -> None:
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()


def step_of(checkpoint: Optional[Path]) -> int:
    return int(re.split("[-_]", checkpoint.name)[1]) if checkpoint else 0


# Each of these trains from `start` to step `end`, saves that in `out` if it is given, and returns
# the weights.
def with_trainer(start: Optional[Path], end: int, out: Optional[Path] = None) -> Any:
    from trainer_save import make_trainer

    saves = "steps" if out else "no"
    trainer = make_trainer(out or Path(), [], max_steps=end, save_strategy=saves)
    trainer.train(resume_from_checkpoint=start and str(start))
    return trainer.model.layer.weight


def with_dcp(start: Optional[Path], end: int, out: Optional[Path] = None) -> Any:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    model, optimizer = learner()

    def state() -> dict[str, Any]:
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))

    loaded = state()
    if start:
        dcp.load(loaded, checkpoint_id=start)
    set_state_dict(
        model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
    )
    for step in range(step_of(start), end):
        learn(model, optimizer, torch.arange(4.0) + step)
    if out:
        dcp.save(state(), checkpoint_id=out / f"step-{end}")
    return model.weight


def with_accelerate(start: Optional[Path], end: int, out: Optional[Path] = None) -> Any:
    from accelerate import Accelerator
    from accelerate.utils import ProjectConfiguration

    project = ProjectConfiguration(str(out), automatic_checkpoint_naming=True, iteration=end)
    accelerator = Accelerator(cpu=True, project_config=project if out else None)
    model, optimizer = accelerator.prepare(*learner())
    if start:
        accelerator.load_state(str(start))
    for _ in range(step_of(start), end):
        learn(model, optimizer, torch.randn(4))
    if out:
        accelerator.save_state()
    return model.weight


train, PATTERN = {
    "trainer": (with_trainer, "checkpoint-*"),
    "dcp": (with_dcp, "step-*"),
    "accelerate": (with_accelerate, "checkpoints/checkpoint_*"),
}[os.environ["TOOL"]]


def newest_first(out: Path) -> list[Path]:
    return sorted(out.glob(PATTERN), key=step_of, reverse=True)


@cache
def uninterrupted_weights() -> Any:
    return train(None, LAST_STEP)


# Many states hold the same checkpoint.
resumes_by_files: dict[frozenset[tuple[str, bytes]], bool] = {}


def resumes(checkpoint: Path) -> bool:
    files = frozenset((path.name, path.read_bytes()) for path in checkpoint.iterdir())
    if files not in resumes_by_files:
        try:
            same = torch.equal(train(checkpoint, LAST_STEP), uninterrupted_weights())
        except BaseException:  # torch's CheckpointException is no Exception.
            same = False
        resumes_by_files[files] = same
    return resumes_by_files[files]


def has_only_zeroed_weights(state: Path, checkpoint: Path) -> bool:
    """The one excuse: safetensors has no checksum, so zeros in place of a tensor cannot be seen."""
    saved = Path(os.environ["SAVED"]) / checkpoint.relative_to(state)
    weights = checkpoint / "model.safetensors"
    if not weights.exists():
        return False
    found, whole = weights.read_bytes(), (saved / weights.name).read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    return len(found) == len(whole) and found[:header] == whole[:header] and found != whole


def outcome(state: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        before = shutil.copytree(state, Path(scratch) / "before")
        prune = [os.environ["DERAIL"], "ckpt", "prune", str(state), "--keep", "1"]
        subprocess.run(prune, check=True)
        left = newest_first(state)
        pruned = len(left) < len(newest_first(before))
        best = next((each for each in left if resumes(each)), None)
        if best is None and left and has_only_zeroed_weights(state, left[0]):
            return "excused"
        if best is None:
            raise RuntimeError(f"none of {[each.name for each in left]} resumes")
        for each in newest_first(before):
            if step_of(each) > step_of(best) and resumes(each):
                raise RuntimeError(f"{each.name} resumed, and was removed")
        return f"{'pruned, and ' if pruned else ''}resumed from {step_of(best)}"


def check(state: Path) -> None:
    line = outcome(state)
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.connect(os.environ["INBOX"])
        inbox.sendall(line.encode())


if __name__ == "__main__":
    if sys.argv[1:2] == ["save"]:
        directory = Path(sys.argv[2])
        newest = next(iter(newest_first(directory)), None)
        train(newest, step_of(newest) + 1, directory)
    else:
        serve(check)
