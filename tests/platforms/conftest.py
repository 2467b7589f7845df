import contextlib

import pytest

from tests.agent.yard import Yard
from tests.platforms.interpreter import python_for_pods


@pytest.fixture(scope="package")
def yard(tmp_path_factory):
    """A server and the nodes a and b, each with two CPUs. Each test leaves them empty."""
    with contextlib.closing(Yard(tmp_path_factory.mktemp("platforms"))) as yard:
        yard.serve()
        for name in "ab":
            yard.agent(name, "--cpu", "2", "--memory", "8Gi", "--gpus", "1", "--ignore-pressure")
        yield yard


@pytest.fixture(scope="package")
def python(yard):
    return python_for_pods(yard.folder / "venv")
