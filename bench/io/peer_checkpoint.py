"""Times torch.distributed.checkpoint on the state of checkpoint.cc, in turn with the same floors.

It syncs its files but no directory, and checks no checksum when it loads.
"""

import os
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

BYTES = 1 << 30
TENSORS = 3 * 16
ROUNDS = 5


def seconds_for(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def drop_from_cache(folder: Path) -> None:
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def race(
    name: str, prepare: Callable[[], None], floor: Callable[[], None], peer: Callable[[], object]
) -> None:
    rounds = []
    for _ in range(ROUNDS):
        prepare()
        rounds.append((seconds_for(floor), seconds_for(peer)))
    floor_ms, peer_ms = (1000 * statistics.median(column) for column in zip(*rounds))
    print(
        f"{name:20}{peer_ms:8.0f} ms   floor {floor_ms:6.0f} ms   {floor_ms / peer_ms:4.0%} of it"
    )


def main(folder: Path) -> None:
    state = {f"tensor{i}": torch.rand(BYTES // 4 // TENSORS) for i in range(TENSORS)}
    loaded = {name: torch.zeros_like(values) for name, values in state.items()}
    plain = bytearray(b"x") * BYTES

    def clear() -> None:
        shutil.rmtree(folder)
        folder.mkdir()
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)

    def write() -> None:
        with open(folder / "plain", "wb") as file:
            file.write(plain)
            file.flush()
            os.fsync(file.fileno())

    def read() -> None:
        with open(folder / "plain", "rb") as file:
            file.readinto(plain)

    def load() -> None:
        dcp.load(loaded, checkpoint_id=folder / "dcp")

    race("save", clear, write, lambda: dcp.save(state, checkpoint_id=folder / "dcp"))
    race("restore/cold_cache", lambda: drop_from_cache(folder), read, load)
    race("restore/warm_cache", lambda: None, read, load)
    if not all(torch.equal(loaded[name], values) for name, values in state.items()):
        raise SystemExit("other values came back")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
