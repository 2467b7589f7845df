from podyard_storage.records import TokenRow


def test_tokens_are_listed_by_name_and_leave_the_position_alone(store):
    position = store.position()
    rows = [TokenRow(name, f"digest-{name}", b"\0\xff") for name in ("b", "a", "B")]
    assert [store.tokens.add(row) for row in rows] == rows
    assert store.tokens.all() == sorted(rows)
    assert store.position() == position


def test_a_name_in_use_keeps_its_token_unless_it_is_replaced(store):
    first, second = TokenRow("ci", "one", b"1"), TokenRow("ci", "two", b"2")
    store.tokens.add(first)
    assert store.tokens.add(second) == first
    assert store.tokens.add(second, replace=True) == second
    assert store.tokens.all() == [second]


def test_removing_says_whether_there_was_a_token(store):
    store.tokens.add(TokenRow("ci", "one", b""))
    assert [store.tokens.remove("ci"), store.tokens.remove("ci")] == [True, False]
    assert store.tokens.all() == []
