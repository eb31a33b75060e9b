"""`derail run` and `derail replay` as functions, with a keyword for each of their options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from derail._arguments import Duration, StrPath, Words, environment, listed, options, quoted, words
from derail._program import call
from derail._report import Replay, Report, read_replay, read_report


def run(
    command: Words,
    *,
    nproc: int | None = None,
    resume_nproc: int | Iterable[int] | None = None,
    nodes: int | None = None,
    storage: Literal["shared", "nfs", "local"] | None = None,
    dir: StrPath | None = None,
    resume_args: Words | None = None,
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] | None = None,
    allow_network: bool = False,
    same_as: Words | None = None,
    same_as_nproc: int | None = None,
    model: Literal["kill", "power"] | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    runs: int | None = None,
    time: Duration | None = None,
    job_timeout: Duration | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    no_short_cuts: bool = False,
    out: StrPath | None = None,
    baseline: StrPath | None = None,
    write_baseline: StrPath | None = None,
    html: StrPath | None = None,
    junit: StrPath | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
) -> Report:
    """Tests the training job that `command` starts. The report is true if the job passed.

    `derail run --help` explains the options. derail starts in `cwd`, with the variables of `env`
    added, or removed where they are None. After `timeout` seconds it is stopped.

    Raises NoVerdict if there is neither a finding nor a pass.
    """
    __tracebackhide__ = True
    values = {
        "nproc": nproc,
        "resume_nproc": listed(resume_nproc),
        "nodes": nodes,
        "storage": storage,
        "dir": dir,
        "resume_args": quoted(resume_args),
        "only": listed(only),
        "skip": listed(skip) or None,
        "allow_network": allow_network,
        "same_as": quoted(same_as),
        "same_as_nproc": same_as_nproc,
        "model": model,
        "device": device,
        "runs": runs,
        "time": time,
        "job_timeout": job_timeout,
        "seed": seed,
        "jobs": jobs,
        "no_short_cuts": no_short_cuts,
        "out": out,
        "baseline": baseline,
        "write_baseline": write_baseline,
        "html": html,
        "junit": junit,
    }
    folder = Path(cwd or ".").absolute()
    arguments = [*options(values), "--", *words(command)]
    return read_report(*call("run", arguments, folder, environment(env), timeout), folder)


def replay(
    file: StrPath,
    *,
    bug: str | None = None,
    no_bug: bool = False,
    allow_network: bool = False,
    jobs: int | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    hang_after: Duration | None = None,
    html: StrPath | None = None,
    junit: StrPath | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
) -> Replay:
    """Runs a scenario file, and so the command in it. The keywords and errors are as for `run`."""
    __tracebackhide__ = True
    values = {
        "bug": bug,
        "no_bug": no_bug,
        "allow_network": allow_network,
        "jobs": jobs,
        "device": device,
        "hang_after": hang_after,
        "html": html,
        "junit": junit,
    }
    folder = Path(cwd or ".").absolute()
    arguments = [*options(values), "--", *words([file])]
    return read_replay(*call("replay", arguments, folder, environment(env), timeout), folder)
