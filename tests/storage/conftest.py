import pytest

from podyard_storage.store import Store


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
def store(database_url, open_store):
    """An empty store in its first term, on each kind of database."""
    store = open_store(database_url)
    store.election.begin_term()
    return store
