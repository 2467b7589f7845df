import contextlib

import pytest

from tests.agent.yard import Yard


@pytest.fixture(autouse=True)
def _no_runtime(monkeypatch):
    """For the agents that run in the test's own process."""
    monkeypatch.setenv("PODYARD_RUNTIME", "none")


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    """A server for a module's tests. Each test that disturbs an agent starts its own."""
    with contextlib.closing(Yard(tmp_path_factory.mktemp("yard"))) as yard:
        yard.serve()
        yield yard
