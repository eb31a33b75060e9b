"""For writing the checks of `derail crash` in Python.

from derail import require_announced, serve

def check(out: Path) -> None:
    require_announced(torch.load(out / "model.pt")["step"])

serve(check)
"""

from derail._checks import announced_step, require_announced, serve

__all__ = ["announced_step", "require_announced", "serve"]
