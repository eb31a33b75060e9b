"""One rank's end of the protocol in docs/conform-protocol.md.

A driver translates a case into Python statements. The same statements are run for the search and
printed for a script, so a script cannot drift from what was tested.
"""

import ast
import gc
import inspect
import json
import math
import os
import shutil
import sys
import textwrap
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import probe
import torch
import torch.distributed as dist

PROTOCOL = 1
Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    gas: int
    managed: bool
    settings: list[str]
    ops: list[str]

    @staticmethod
    def of(request: Json) -> "Case":
        return Case(request["gas"], request["managed"], request["settings"], request["ops"])

    @property
    def batches(self) -> int:
        return max(1, sum(op.startswith("backward") for op in self.ops))

    def loss(self, model: str, op: int) -> str:
        """The loss of the backward at index `op`."""
        batch = sum(earlier.startswith("backward") for earlier in self.ops[:op])
        outputs = f"forward({model}, {batch})"
        return (
            f"overflowing({outputs}).sum()" if self.ops[op].endswith(":inf") else f"{outputs}.sum()"
        )


class Driver(ABC):
    """Statements may use `stage`, `folder`, `device`, and the names of the driver's own module."""

    # An expression that gives probe.applied() of the whole weight.
    reading: str

    def __init__(self, device: str) -> None:
        self.device = device

    @abstractmethod
    def describe(self, config: Any) -> Json:
        """The reply to "hello"."""

    @abstractmethod
    def set_up(self, case: Case) -> list[str]: ...

    @abstractmethod
    def translate(self, case: Case) -> Iterator[list[str]]:
        """The statements of each op."""

    def preamble(self) -> list[str]:
        """What a script does before its functions, imports first."""
        return []

    def release(self, variables: Json) -> None:  # noqa: B027
        """Frees what a case has left, also one that raised."""

    def names(self) -> Json:
        return {**vars(probe), **vars(sys.modules[type(self).__module__])}


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


def run(driver: Driver, request: Json, folder: str) -> Json:
    case = Case.of(request)
    lines = [(-1, line) for text in driver.set_up(case) for line in text.splitlines()]
    for op, statements in enumerate(driver.translate(case)):
        if case.ops[op].endswith("step") or case.ops[op] == "restart":
            statements = [*statements, f"read({op}, {driver.reading})"]
        lines += [(op, line) for line in statements]
    reply: Json = {"readings": []}

    def read(op: int, counts: list[list[float]]) -> None:
        finite = [[n if math.isfinite(n) else None for n in batch] for batch in counts]
        reply["readings"].append({"op": op, "applied": finite})

    variables = driver.names()
    variables.update(stage=request["stage"], folder=folder, device=driver.device, read=read)
    program = compile("\n".join(line for _, line in lines), "<case>", "exec")
    try:
        exec(program, variables)
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        line = next(line for frame, line in frames if frame.f_code is program)
        reply["error"] = {"op": lines[line - 1][0], "text": summary(error)}
        print(summary(error), file=sys.stderr, flush=True)
    driver.release(variables)
    variables.clear()
    # A rank that is still inside a collective never gets here, and derail starts the ranks afresh.
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(folder, ignore_errors=True)
    return reply


def quoted_functions(text: str, names: Json) -> list[str]:
    """The source of each function of ours that `text` needs, directly or through another."""
    sources: dict[str, str] = {}
    pending = [text]
    while pending:
        for node in ast.walk(ast.parse(pending.pop())):
            if not isinstance(node, ast.Name) or node.id in sources:
                continue
            function = names.get(node.id)
            if inspect.isfunction(function) and function.__module__ in (
                "probe",
                "__main__",
                "loop",
            ):
                sources[node.id] = inspect.getsource(function)
                pending.append(sources[node.id])
    return list(sources.values())


SCRIPT = """\
def loop(stage, folder, device):
{body}
    return agreed({reading})


def main(rank, folder):
    join(rank, {world}, folder, "{device}")
    actual = {{stage: loop(stage, f"{{folder}}/{{stage}}", "{device}") for stage in {stages}}}
    expected = {expected}
    if rank == 0:
        print("times each micro-batch was applied\\nexpected", expected)
        for stage, counts in actual.items():
            print("stage", stage, "", counts, flush=True)
        assert all(counts == expected for counts in actual.values()), "not as expected"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), {world}, start_method="{method}")
"""


def script(driver: Driver, request: Json) -> Json:
    case = Case.of(request)
    statements = driver.set_up(case) + [line for op in driver.translate(case) for line in op]
    main = SCRIPT.format(
        body=textwrap.indent("\n".join(statements), "    "),
        reading=driver.reading,
        world=dist.get_world_size(),
        device=driver.device,
        stages=request["stages"],
        expected=[float(count) for count in request["expected"]],
        method="spawn" if driver.device == "cuda" else "fork",
    )
    comments = [f"# {line}".rstrip() for line in request["title"].splitlines()]
    imports = ["import os", "import tempfile", "from typing import Any", ""]
    imports += ["import torch", "import torch.distributed as dist", *driver.preamble(), ""]
    parts = ["\n".join(comments + imports), *quoted_functions(main, driver.names()), main]
    return {"script": "\n\n".join(parts)}


def serve(make_driver: type[Driver]) -> None:
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    folder, device = os.environ["DERAIL_FOLDER"], os.environ["DERAIL_DEVICE"]
    # Frameworks print to stdout, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if device == "cuda" and torch.cuda.device_count() < world:
        sys.exit(f"{world} ranks need {world} GPUs, and PyTorch sees {torch.cuda.device_count()}")
    probe.join(rank, world, folder, device)
    driver = make_driver(device)
    for number, line in enumerate(sys.stdin):
        request = json.loads(line)
        if request["request"] == "hello":
            reply = {"protocol": PROTOCOL, **driver.describe(request["config"])}
        elif request["request"] == "run":
            reply = run(driver, request, f"{folder}/case-{number}")
        else:
            reply = script(driver, request)
        # DeepSpeed collects garbage many times as it starts an engine. With all older objects out
        # of the collector's sight, that costs almost nothing.
        gc.collect()
        gc.freeze()
        print(json.dumps({"reply": request["request"], **reply}), file=replies, flush=True)
