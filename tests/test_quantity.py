import pytest
from hypothesis import given
from hypothesis import strategies as st

from podyard.quantity import format_quantity, parse_quantity


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "500m", 500),
        ("cpu", "7.91", 7910),
        ("cpu", "7910e-3", 7910),
        ("cpu", ".5", 500),
        ("cpu", "+2.", 2000),
        ("cpu", "100n", 1),
        ("memory", "129e6", 129_000_000),
        ("memory", "129M", 129_000_000),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1500m", 2),
        ("memory", "50E", 50 * 10**18),
        ("memory", "1E3", 1000),
        ("nvidia.com/gpu", "2000m", 2),
    ],
)
def test_each_spelling_gives_its_amount(resource, text, amount):
    assert parse_quantity(resource, text) == amount


@pytest.mark.parametrize("text", ["", "1 Gi", "1GB", "1K", "1gi", "Gi", "1e", "-1", "1e999", "1\n"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match=r"quantity|negative"):
        parse_quantity("memory", text)


def test_extended_resources_come_whole():
    with pytest.raises(ValueError, match="whole"):
        parse_quantity("nvidia.com/gpu", "0.5")


@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 2**20), st.integers(0, 33))
def test_formatting_loses_nothing(resource, mantissa, shift):
    amount = mantissa << shift
    assert parse_quantity(resource, format_quantity(resource, amount)) == amount
