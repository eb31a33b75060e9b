"""Races the collectives of collectives.cc against MPICH's, with the same sizes and batches.

usage: peer_mpich.py BUILD_DIR
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from races import FLOOR, OURS, keep_races, our_rows

ROOT = Path(__file__).resolve().parents[2]
KINDS = ("reduce_scatter", "all_gather")
# KiB, and whether the buffers are in huge pages. By default NumPy's are, and LibTorch's are not.
SIZES = {
    "4 KiB": (4, False),
    "256 KiB": (256, False),
    "64 MiB": (65536, False),
    "64 MiB in huge pages": (65536, True),
}
ROUNDS, BATCHED_KIB, CALLS_IN_A_BATCH = 11, 1024, 50


def run_rank(kind: str, kib: int) -> None:
    """Under mpiexec. Rank 0 prints the median microseconds."""
    import numpy
    from mpi4py import MPI

    group = MPI.COMM_WORLD
    base = (numpy.arange(kib * 256) % 1000).astype(numpy.float32)
    values = base + group.rank
    slots = base.reshape(group.size, -1)
    summed = numpy.zeros_like(slots[0])
    call: Callable[[], object]
    if kind == "all_gather":
        call = lambda: group.Allgather(MPI.IN_PLACE, values)  # noqa: E731
        result, expected = values, (slots + numpy.arange(group.size)[:, None]).ravel()
    else:
        call = lambda: group.Reduce_scatter_block(values, summed)  # noqa: E731
        result, expected = summed, slots[group.rank] * group.size + sum(range(group.size))

    calls = 1 if kib >= BATCHED_KIB else CALLS_IN_A_BATCH
    seconds = []
    for _ in range(ROUNDS):
        result[:] = (base + group.rank)[: result.size]
        group.Barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        group.Barrier()
        seconds.append((time.perf_counter() - start) / calls)
        if not numpy.array_equal(result, expected):
            print("MPICH's result is wrong", file=sys.stderr)
            group.Abort(1)
    if group.rank == 0:
        print(1e6 * statistics.median(seconds))


def mpich_microseconds(tools: str, kind: str, ranks: int, kib: int, **settings: str) -> float:
    # This launcher and these transports open no port.
    launch = [f"{tools}/mpiexec.gforker", "-n", str(ranks), f"{tools}/python", __file__]
    settings |= {"UCX_TLS": "self,sm", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([*launch, kind, str(kib)], env=os.environ | settings)
    return float(json.loads(output.splitlines()[-1]))


def main(build_dir: str) -> None:
    tools = subprocess.check_output([ROOT / ".ci/python/path", "bench"], text=True).strip()
    columns = (OURS, "MPICH", "derail over TCP", "Gloo", FLOOR)
    print(f"{'microseconds':46}{''.join(f'{name:>16}' for name in columns)}{'MPICH / ours':>14}")
    races = {}
    for kind in KINDS:
        for ranks in (2, 4):
            for size, (kib, huge) in SIZES.items():
                pages = dict.fromkeys(
                    ("THP_MEM_ALLOC_ENABLE", "NUMPY_MADVISE_HUGEPAGE"), f"{huge:d}"
                )
                name = f"{kind}/ranks:{ranks}/KiB:{kib}/"
                (row,) = our_rows(build_dir, "reduce_collectives", name, **pages)
                theirs = mpich_microseconds(tools, kind, ranks, kib, **pages)
                times = (row["real_time"], theirs, row["TCP us"], row["Gloo us"], row["floor us"])
                title = f"{kind.replace('_', '-').capitalize()}, {size}, {ranks} ranks"
                cells = "".join(f"{each:16.1f}" for each in times)
                print(f"{title:46}{cells}{theirs / times[0]:14.2f}", flush=True)
                races[title] = {name: each / 1e3 for name, each in zip(columns, times)}
    keep_races("collectives", races)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run_rank(sys.argv[1], int(sys.argv[2]))
    else:
        main(sys.argv[1])
