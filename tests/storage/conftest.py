import pytest

from podyard_storage.store import Store
from tests.support.postgres import database_url, postgres_server, postgres_url  # noqa: F401


@pytest.fixture
def open_store():
    """`Store.open`, for stores that are closed when the test ends."""
    opened = []

    def open_store(url):
        opened.append(Store.open(str(url)))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()


@pytest.fixture
def store(database_url, open_store):  # noqa: F811
    """An empty store in its first term, on each kind of database."""
    store = open_store(database_url)
    store.begin_term()
    return store
