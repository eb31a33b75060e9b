"""The other tests speak of particular versions, so those must be the ones installed."""

from importlib.metadata import version

import pytest


@pytest.mark.short
def test_every_package_has_its_pinned_version(root):
    lines = (root / ".ci/python/peers.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert {name: version(name).split("+")[0] for name in pins} == pins
