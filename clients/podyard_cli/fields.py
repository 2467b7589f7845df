"""The lines that descriptions and explanations are made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from podyard_cli.tables import NONE, aligned

_VALUE_COLUMN = 17


def field(name: str, value: str) -> Iterator[str]:
    """Nothing if the value is empty."""
    return listing(name, [value] if value else [])


def listing(name: str, values: Iterable[str]) -> Iterator[str]:
    for index, value in enumerate(values):
        yield ("" if index else f"{name}: ").ljust(_VALUE_COLUMN) + value


def mapping(name: str, pairs: Mapping[str, str]) -> Iterator[str]:
    return listing(name, (f"{key}={pairs[key]}" for key in sorted(pairs)))


def table(name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterable[str]:
    if not rows:
        return field(name, NONE)
    return [f"{name}:", *(f"  {line}" for line in aligned([header, *rows]))]
