"""What the tests of idle limits on simulated time have in common."""

import pytest

from tests.support import api_server

LIMIT, NOTICE = 600, 300


@pytest.fixture(autouse=True)
def serves_namespaces(monkeypatch):
    """The seeded histories have none, and another watch would change what each of their seeds does."""
    monkeypatch.setattr(api_server, "_KINDS", (*api_server._KINDS, "namespaces"))
    yield
    api_server._parse.cache_clear()


def set_limit(world, limit="10m", namespace="default"):
    world.server.create("namespaces", {"metadata": {"name": namespace, "labels": {"hami.io/idle-limit": limit}}})
