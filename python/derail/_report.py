"""What `derail run` and `derail replay` have found, read from their JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

_T = TypeVar("_T")


class NoVerdict(Exception):
    """There is no finding, and no pass either: bad usage, nothing tried, or a timeout.

    `raw` is derail's JSON, if it printed any.
    """

    def __init__(self, cause: str, raw: Mapping[str, Any] | None = None) -> None:
        super().__init__(cause)
        self.raw: Mapping[str, Any] = raw or {}


class Verdict:
    """True if derail exited with 0, and false if with 1."""

    # The pytest plugin tells this one's story, since pytest itself cuts a repr to one short line.
    last_failed: Verdict | None = None

    _passed: bool

    def __post_init__(self) -> None:
        self._remember()

    def __bool__(self) -> bool:
        return self.ok

    @property
    def ok(self) -> bool:
        # Again, as a fixture may have made this long before the test that asserts on it.
        self._remember()
        return self._passed

    def _remember(self) -> None:
        Verdict.last_failed = None if self._passed else self


@dataclass(frozen=True)
class Job:
    """What derail saw in the ranks of an uninterrupted run."""

    summary: str
    framework: str
    version: str
    torch: str
    strategies: tuple[str, ...]
    precision: str
    ranks: int
    nodes: int
    storage: str
    gas: int
    updates: int
    saves: int
    saves_in: str
    stand_ins: tuple[str, ...]


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["held", "failed", "not-applicable", "not-run"]
    reason: str
    runs: int
    planned: int
    planned_runs: int
    tried: Mapping[str, int]


@dataclass(frozen=True)
class Place:
    """The job's function, and the pattern of the file concerned, if there is one."""

    function: str
    file: str


@dataclass(frozen=True, repr=False)
class Finding:
    cause: str
    place: Place
    check: str
    run: int
    explanation: str
    story: tuple[str, ...]
    known: bool
    """Whether the baseline accepts it."""
    fails: bool
    repeats: bool
    file: Path | None
    """The scenario file that replays it."""
    kept_in: Path | None
    """The folder with each rank's output and each job's files."""

    def __repr__(self) -> str:
        return f"<Finding {self.cause} at {self.place.function}>"

    def __str__(self) -> str:
        title = f"{self.cause}   {self.check} check, run {self.run}"
        if not self.fails:
            return f"known {title}"
        lines = list(self.story)
        if not self.repeats:
            lines.append("This did not repeat when the same run was made again.")
        if self.kept_in:
            lines.append(f"Each rank's output and each job's files are in {self.kept_in}/")
        if self.file:
            lines.append(f"Its scenario file is {self.file}")
        return _under(f"FAILED {title}", lines)


@dataclass(frozen=True, repr=False)
class Report(Verdict):
    """The result of `run`. `str(report)` has the story of each finding."""

    job: Job
    findings: tuple[Finding, ...]
    checks: Mapping[str, Check]
    not_tested: tuple[str, ...]
    not_seen: tuple[str, ...]
    """The entries of the baseline that match no finding."""
    partial: bool
    """Whether the search ended before it had made all its planned runs."""
    interrupted: bool
    runs: int
    seed: int
    seconds: float
    raw: Mapping[str, Any] = field(compare=False)
    """All that `derail run --json` prints."""
    _passed: bool

    @property
    def causes(self) -> frozenset[str]:
        """Of the findings that the baseline does not accept."""
        return frozenset(finding.cause for finding in self.findings if finding.fails)

    def __repr__(self) -> str:
        return f"<Report {self._outcome()}>"

    def __str__(self) -> str:
        parts = [f"Job: {self.job.summary}", *map(str, self.findings)]
        if self.not_tested:
            parts.append(_under("Not tested:", self.not_tested))
        return "\n".join([*parts, f"{self._outcome()}   runs {self.runs}, seed {self.seed}"])

    def _outcome(self) -> str:
        outcome = "passed" if self._passed else f"FAILED {', '.join(sorted(self.causes))}"
        return f"{outcome}, partial" if self.partial else outcome


@dataclass(frozen=True, repr=False)
class Replay(Verdict):
    """The result of `replay`. It is true if the scenario did what its file expects."""

    file: Path
    invariant: str | None
    """What failed, if anything did. For a scenario of `derail run`, that is a cause."""
    explanation: str | None
    story: tuple[str, ...]
    notes: tuple[str, ...]
    stale: bool
    """Whether something in the file, such as a fault, no longer happens."""
    runs: int
    raw: Mapping[str, Any] = field(compare=False)
    _passed: bool

    def __repr__(self) -> str:
        return f"<Replay {self._outcome()}>"

    def __str__(self) -> str:
        story = self.story if self.invariant else ()
        notes = (f"note: {note}" for note in self.notes)
        return _under(f"{self._outcome()}   {self.file}", [*story, *notes])

    def _outcome(self) -> str:
        return "passed" if self._passed else f"FAILED {self.invariant or 'to do what it describes'}"


def read_report(raw: Mapping[str, Any], passed: bool, cwd: Path) -> Report:
    def finding(entry: Mapping[str, Any]) -> Finding:
        paths = {key: cwd / entry[key] if entry[key] else None for key in ("file", "kept_in")}
        return _fill(Finding, entry, place=_fill(Place, entry["place"]), **paths)

    return _fill(
        Report,
        raw,
        job=_fill(Job, raw["job"]),
        findings=tuple(map(finding, raw["violations"])),
        checks={entry["name"]: _fill(Check, entry) for entry in raw["checks"]},
        raw=raw,
        _passed=passed,
    )


def read_replay(raw: Mapping[str, Any], passed: bool, cwd: Path) -> Replay:
    (entry,) = raw["scenarios"]
    return _fill(Replay, entry, file=cwd / entry["file"], raw=raw, _passed=passed)


def _fill(kind: type[_T], entry: Mapping[str, Any], **given: object) -> _T:
    """Takes the fields that are not given from the keys of the same names."""
    values = {**entry, **given}
    taken = {each.name: values[each.name] for each in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in taken.items()})


def _under(title: str, lines: Iterable[str]) -> str:
    return "\n  ".join([title, *lines])
