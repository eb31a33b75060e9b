"""A scenario file as a pytest test."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path

import pytest

from derail import NoVerdict, replay


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[ScenarioItem]:
        item = ScenarioItem.from_parent(self, name="replay")
        item.add_marker("derail")
        yield item


class ScenarioItem(pytest.Item):
    def setup(self) -> None:
        # Only what goes wrong here counts as an error, and only a replay shows a file to be broken.
        if self.config.getoption("setuponly", False):
            return
        try:
            self.result = replay(
                self.path,
                cwd=self.config.rootpath / self.config.getini("derail_cwd"),
                allow_network=self.config.getoption("derail_allow_network"),
            )
        except NoVerdict as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    def runtest(self) -> None:
        if not self.result:
            pytest.fail(str(self.result), pytrace=False)
        if self.result.stale:
            notes = "; ".join(self.result.notes)
            warning = pytest.PytestWarning(f"this scenario may no longer test anything: {notes}")
            warnings.warn_explicit(warning, None, str(self.path), 1)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
