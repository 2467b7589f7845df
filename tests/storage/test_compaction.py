import pytest

from podyard_storage.records import Commit, Compaction, EventPage
from tests.storage.builders import write


def fill(store, times, span=10):
    pages = [EventPage(n * span + 1, (n + 1) * span, time, b"e") for n, time in enumerate(times)]
    store.commit(Commit(store.position().term, 0, len(times) * span, events=pages))


def kept(store):
    return [page.last_revision for page in store.events_after(0, 100)]


@pytest.mark.parametrize(
    ("bounds", "left"),
    [
        (Compaction(time=100, revision=9), [10, 20, 30, 40]),
        (Compaction(time=0, revision=25), [30, 40]),
        (Compaction(time=250, revision=0), [30, 40]),
        (Compaction(time=150, revision=30), [40]),
        (Compaction(time=999, revision=0), []),
    ],
)
def test_whole_pages_go_by_age_or_by_count(store, bounds, left):
    fill(store, [100, 200, 300, 400])
    write(store, compaction=bounds)
    assert kept(store) == left
    assert store.position().revision == 41


def test_a_clock_that_was_set_back_leaves_no_gap(store):
    fill(store, [100, 500, 100, 500])
    write(store, compaction=Compaction(time=200, revision=0))
    assert kept(store) == [20, 30, 40]


def test_a_long_history_goes_in_steps(store):
    fill(store, [1] * 4, span=80_000)
    write(store, compaction=Compaction(time=2, revision=0))
    assert kept(store) == [240_000, 320_000]
    write(store, compaction=Compaction(time=2, revision=0))
    assert kept(store) == []
