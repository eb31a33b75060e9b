"""derail's pytest plugin: runs kept scenario files, and tells the story of a report that fails.

pytest loads this in every run. So it is outside the package, which it imports only for a scenario.
"""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import Any

import pytest

# pytest.version_tuple came with 7.0, as did the hooks' pathlib arguments.
_IS_SUPPORTED = hasattr(pytest, "version_tuple")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "derail_files", "Patterns of scenario files to run", "args", default=["*.derail.json"]
    )
    parser.addini("derail_cwd", "Where the commands of scenario files start, from the rootdir")
    parser.getgroup("derail").addoption(
        "--derail-allow-network",
        action="store_true",
        help="Let the jobs of scenario files reach other servers than their own",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "derail: a scenario file, which derail replays")


def _is_scenario(path: Path, parent: pytest.Collector) -> bool:
    if path.suffix == ".py":
        return False
    # By name, since to replay a file is to run its command, and a broken one must still be found.
    return any(path.match(pattern) for pattern in parent.config.getini("derail_files"))


def _is_named_scenario(path: Path, parent: pytest.Collector) -> bool:
    """As in `pytest derail-out/hang.json`. Other JSON files may be meant for other plugins."""
    if path.suffix != ".json" or not parent.session.isinitpath(path):
        return False
    with path.open("rb") as file:
        return b'"derail_scenario"' in file.read(16 << 20)


if _IS_SUPPORTED:

    def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if not (_is_scenario(file_path, parent) or _is_named_scenario(file_path, parent)):
            return None
        from derail._pytest_items import ScenarioFile

        return ScenarioFile.from_parent(parent, path=file_path)

else:

    def pytest_collect_file(path: Any, parent: pytest.Collector) -> None:  # type: ignore[misc]
        if _is_scenario(Path(path), parent):
            warnings.warn(
                f"{path} is not run: derail's plugin needs pytest 7 or later, and this is "
                f"{pytest.__version__}. Upgrade pytest, or use `derail replay`.",
                stacklevel=1,
            )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> None:
    reports = sys.modules.get("derail._report")
    if reports is None:
        return
    failed, reports.Verdict.last_failed = reports.Verdict.last_failed, None
    if failed is None or call.excinfo is None or not call.excinfo.errisinstance(AssertionError):
        return
    # In the message itself, it reaches every style of traceback, JUnit and xdist.
    error, story = call.excinfo.value, str(failed)
    if story.splitlines()[-1] not in str(error):
        error.args = (f"{error}\n\n{story}",)
