import pytest

from podyard_storage.store import Store
from tests.support.world import World


@pytest.fixture
def world():
    world = World()
    yield world
    world.check()


@pytest.fixture
def store(tmp_path):
    store = Store.open(str(tmp_path / "podyard.db"))
    yield store
    store.close()
