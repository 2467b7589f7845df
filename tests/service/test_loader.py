"""Loading an engine from a database that another server is writing."""

import pytest

from podyard_service.loop.loader import load
from podyard_storage.errors import StoreError
from podyard_storage.store import Store
from tests.support.builders import pod
from tests.support.world import World


def test_rows_that_a_successor_adds_during_the_load_are_no_crash(tmp_path, monkeypatch):
    store = Store.open(f"{tmp_path}/podyard.db")
    successor = World(store=store)
    position, load_pods = store.position(), store.load_pods

    def after_a_commit():
        successor.submit(pod("its-template-was-not-read"))
        return load_pods()

    monkeypatch.setattr(store, "load_pods", after_a_commit)
    with pytest.raises(StoreError, match="changed while it was being read"):
        load(store, successor.new_engine(), position.term, position, 0, after_failure=False)
    store.close()
