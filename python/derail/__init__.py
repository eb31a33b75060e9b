"""Tests a distributed training job from Python.

    def test_training():
        assert derail.run(["python", "train.py"], nproc=2)

`serve`, `announced_step` and `require_announced` are for writing the checks of `derail crash`:

    def check(out: Path) -> None:
        derail.require_announced(torch.load(out / "model.pt")["step"])

    derail.serve(check)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from derail._checks import announced_step, require_announced, serve

if TYPE_CHECKING:
    from derail._commands import replay, run
    from derail._report import Check, Finding, Job, NoVerdict, Place, Replay, Report
else:
    # `derail crash` may start a check thousands of times, and these would double its imports.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'derail' has no attribute {name!r}")
        module = "derail._commands" if name in ("replay", "run") else "derail._report"
        return getattr(import_module(module), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Check",
    "Finding",
    "Job",
    "NoVerdict",
    "Place",
    "Replay",
    "Report",
    "announced_step",
    "replay",
    "require_announced",
    "run",
    "serve",
]
