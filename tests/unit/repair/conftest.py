import functools

import pytest

from unit.repair.world import World


@pytest.fixture
def cluster(monkeypatch):
    """Returns a function that makes three control planes and four workers, with changes to their declaration."""
    return functools.partial(World, monkeypatch)
