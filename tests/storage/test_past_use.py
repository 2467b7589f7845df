"""The `past/` rows of `usages`, as a new engine reads them."""

from contextlib import closing

import pytest

from podyard_storage.backups import back_up
from podyard_storage.maintenance import restore
from podyard_storage.store import Store
from tests.support.builders import node, pod, queue
from tests.support.owners import submit_as
from tests.support.world import World

HOUR = 3600


def shares(world, url):
    """The past shares of the queue and of its owners, in an engine loaded from the database."""
    with closing(Store.open(url)) as world.store:
        queries = world.reloaded().queries
    owners = {each.name: each.past_share for each in queries.queue_owners("q", world.now)}
    return {"": queries.queue_status("q", world.now).past_share, **owners}


def test_past_use_survives_a_restart_a_backup_and_a_restore(
    store, database_url, postgres_server, tmp_path
):
    world = World(store=store)
    world.add(node("n", 8))
    world.apply(queue("q", usage_half_life_seconds=HOUR, share_among_owners=True))
    submit_as(world, "ann", pod("a", 4, queue="q"))
    submit_as(world, "team/bob", pod("b", 2, queue="q"))
    world.advance(HOUR)
    world.report("a")
    world.report("b")
    world.advance(HOUR)
    store.close()
    # One half-life of use counts half, and the next one halves that.
    expected = pytest.approx({"": 6 / 8 / 4, "ann": 4 / 8 / 4, "team/bob": 2 / 8 / 4})
    assert shares(world, database_url) == expected

    back_up(database_url, tmp_path / "backup.db")
    with postgres_server.temporary_database() as other:
        for target in (other, str(tmp_path / "restored.db")):
            restore(tmp_path / "backup.db", target)
            assert shares(world, target) == expected
