"""Programs that show a finding with the framework alone."""

import ast
import inspect
import textwrap
from collections.abc import Callable

import torch.distributed as dist
from case import LAYERS, Case, Json

# Functions and classes of these modules are copied into a script that uses them.
QUOTED_MODULES = ("probe", "stack", "loop", "__main__")

LOOP = """\
def {name}(stage, folder, device):
{body}
    return {reading}

"""

COUNTS = """\
    actual = {{stage: agreed(loop(stage, f"{{folder}}/{{stage}}", device)) for stage in {stages}}}
    expected = {expected}
    if rank == 0:
        print("times each micro-batch was applied\\nexpected", expected)
        for stage, counts in actual.items():
            print("stage", stage, "", counts, flush=True)
        assert all(counts == expected for counts in actual.values()), "not as expected"
"""

LAYER_COUNTS = """\
    actual = {{stage: loop(stage, f"{{folder}}/{{stage}}", device) for stage in {stages}}}
    actual = {{stage: [agreed(layer) for layer in layers] for stage, layers in actual.items()}}
    expected = {expected}
    if rank == 0:
        print("for each layer, times each micro-batch was applied\\nexpected", expected)
        for stage, counts in actual.items():
            print("stage", stage, "", counts, flush=True)
        assert all(counts == expected for counts in actual.values()), "not as expected"
"""

GAPS = """\
    gaps = {{}}
    for stage in {stages}:
        expected = one_batch(stage, f"{{folder}}/{{stage}}", device)
        gaps[stage] = largest_gap(loop(stage, f"{{folder}}/{{stage}}", device), expected)
    if rank == 0:
        print("how far the weights are from those of one batch\\nexpected at most {expected:.0%}")
        for stage, gap in gaps.items():
            print("stage", stage, "", f"{{gap:.1%}}", flush=True)
        assert all(gap <= {expected} for gap in gaps.values()), "not as expected"
"""

MAIN = """\
def main(rank, folder, device="{device}"):
    join(rank, {world}, folder, device)
{check}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), {world}, start_method="{method}")
"""


def quoted_sources(text: str, names: Json) -> list[str]:
    """The source of each function and class that `text` needs, directly or through another."""
    sources: dict[str, str] = {}
    pending = [text]
    while pending:
        for node in ast.walk(ast.parse(pending.pop())):
            if not isinstance(node, ast.Name) or node.id in sources or node.id not in names:
                continue
            value = names[node.id]
            defined = inspect.isfunction(value) or inspect.isclass(value)
            if defined and value.__module__ in QUOTED_MODULES:
                sources[node.id] = inspect.getsource(value)
                pending.append(sources[node.id])
    return list(sources.values())


def check_of(request: Json) -> str:
    case, stages = Case.of(request), request["stages"]
    if case.batches:
        return GAPS.format(stages=stages, expected=request["tolerance"])
    counts = [float(count) for count in request["expected"]]
    if not case.stacked:
        return COUNTS.format(stages=stages, expected=counts)
    layers = [[n * case.uses(layer, batch) for batch, n in enumerate(counts)] for layer in LAYERS]
    return LAYER_COUNTS.format(stages=stages, expected=layers)


def program(
    request: Json, statements: Callable[[Case], list[str]], weights: str, device: str
) -> str:
    """The part of a script that is not quoted from a module."""
    loops = {"loop": Case.of(request)}
    if "one_batch" in request:
        loops["one_batch"] = Case.of(request["one_batch"])
    parts = []
    for name, case in loops.items():
        body = textwrap.indent("\n".join(statements(case)), "    ")
        parts.append(LOOP.format(name=name, body=body, reading=case.reading(weights)))
    method = "spawn" if device == "cuda" else "fork"
    world = dist.get_world_size()
    parts.append(MAIN.format(check=check_of(request), world=world, device=device, method=method))
    return "\n".join(parts)


def script(title: str, preamble: list[str], main: str, names: Json) -> str:
    comments = [f"# {line}".rstrip() for line in title.splitlines()]
    imports = ["import os", "import tempfile", "from typing import Any", ""]
    imports += ["import torch", "import torch.distributed as dist", *preamble, ""]
    return "\n\n".join(["\n".join(comments + imports), *quoted_sources(main, names), main])
