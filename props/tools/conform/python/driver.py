"""One rank's end of the protocol in docs/conform-protocol.md.

A driver translates a case into Python statements. The same statements are run for the search and
printed for a script, so a script cannot drift from what was tested.
"""

import gc
import json
import math
import os
import shutil
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import probe
import scripts
import stack
import torch
import torch.distributed as dist
from case import Case, Json

PROTOCOL = 1


class Driver(ABC):
    """Statements may use `stage`, `folder`, `device`, and the names of the driver's own module."""

    # An expression that gives the whole weight of each layer.
    weights: str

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
        return {**vars(probe), **vars(stack), **vars(sys.modules[type(self).__module__])}

    def statements(self, case: Case) -> list[str]:
        return self.set_up(case) + [line for op in self.translate(case) for line in op]


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


def run(driver: Driver, request: Json, folder: str) -> Json:
    case = Case.of(request)
    lines = [(-1, line) for text in driver.set_up(case) for line in text.splitlines()]
    for op, statements in enumerate(driver.translate(case)):
        if case.ops[op].endswith("step") or case.ops[op] == "restart":
            statements = [*statements, f"read({op}, {case.reading(driver.weights)})"]
        lines += [(op, line) for line in statements]
    reply: Json = {"readings": []}

    def read(op: int, reading: Any) -> None:
        key, rows = ("weights", reading) if case.batches else ("applied", case.places(reading))
        finite = [[n if math.isfinite(n) else None for n in row] for row in rows]
        reply["readings"].append({"op": op, key: finite})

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


def script(driver: Driver, request: Json) -> Json:
    main = scripts.program(request, driver.statements, driver.weights, driver.device)
    return {"script": scripts.script(request["title"], driver.preamble(), main, driver.names())}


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
        elif request["request"] in ("run", "train"):
            reply = run(driver, request, f"{folder}/case-{number}")
        else:
            reply = script(driver, request)
        # DeepSpeed collects garbage many times as it starts an engine. With all older objects out
        # of the collector's sight, that costs almost nothing.
        gc.collect()
        gc.freeze()
        print(json.dumps({"reply": request["request"], **reply}), file=replies, flush=True)
