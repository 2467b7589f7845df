"""The heap gives what sorting gives."""

from random import Random

from podyard_service.engine.heap import Heap


def test_random_additions_and_removals():
    rng, heap, items = Random(1), Heap(), {}
    for step in range(5000):
        key = rng.randrange(100)
        if key in items:
            heap.remove(key)
            del items[key]
        else:
            heap.add(key, step)
            items[key] = step
        by_key = [items[each] for each in sorted(items)]
        assert (len(heap), key in heap, list(heap)) == (len(items), key in items, [*items.values()])
        assert list(heap.front(10**6)) == by_key
        if rng.random() < 0.1:
            assert heap.first() == next(iter(by_key), None)


def test_stale_keys_do_not_pile_up():
    heap = Heap()
    heap.add(-1, "stays")
    for key in range(10_000):
        heap.add(key, "goes")
        heap.remove(key)
    assert len(heap._keys) < 100
