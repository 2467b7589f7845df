from podyard_service.engine.cache import Cache


def test_a_full_cache_drops_the_entry_that_was_used_longest_ago():
    cache = Cache(3)
    cache.update(a=1, b=2, c=3)
    assert (cache.use("a"), cache.get_or_build("b", lambda: 0), cache["c"]) == (1, 2, 3)
    assert (cache.get_or_build("d", lambda: 4), cache.use("c")) == (4, None)
    assert list(cache) == ["a", "b", "d"]
