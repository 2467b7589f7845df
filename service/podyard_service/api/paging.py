"""Page sizes and tokens. A token holds the last key and the first page's position."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from podyard.v1 import meta_pb2
from podyard_service.engine.errors import Invalid
from podyard_service.loop.pacing import pacer
from podyard_storage.records import Position

PAGE_BYTES = 2 * 2**20

_DEFAULT_SIZE = 500
_MAX_SIZE = 5000
_Row = TypeVar("_Row")
_Key = TypeVar("_Key", int, str)


def page_size(asked: int) -> int:
    if asked < 0:
        raise Invalid("page_size", "is negative")
    return min(asked or _DEFAULT_SIZE, _MAX_SIZE)


async def fill(rows: Sequence[_Row], add: Callable[[_Row], int], most: int) -> int:
    """Offer rows to a response until it has `most`, or is full. Returns how many were offered.

    `add` returns the bytes that it has added, or 0 if the row does not belong in the list.
    """

    def offer() -> Iterator[None]:
        used = count = 0
        for row in rows:
            if count == most or used > PAGE_BYTES:
                return
            if size := add(row):
                used += size
                count += 1
            yield

    return len(await pacer().collect(offer()))


def write_token(last: int | str, position: Position) -> str:
    text = json.dumps([last, position.term, position.revision])
    return base64.urlsafe_b64encode(text.encode()).decode()


def read_token(token: str, first: _Key) -> tuple[_Key, Position | None]:
    """The key to go on after, and the first page's position. With no token, `first` and None."""
    if not token:
        return first, None
    try:
        last, term, revision = json.loads(base64.urlsafe_b64decode(token[:1024]))
        sound = (type(last), type(term), type(revision)) == (type(first), str, int)
        numbers = [each for each in (last, revision) if isinstance(each, int)]
        texts = [each for each in (last, term) if isinstance(each, str)]
        if sound and all(0 <= n < 2**63 for n in numbers) and all(map(str.isprintable, texts)):
            return last, Position(term, revision)
    except (ValueError, TypeError):
        pass
    raise Invalid("page_token", "is not a token that this list returned")


def position_message(position: Position) -> meta_pb2.Position:
    return meta_pb2.Position(term=position.term, revision=position.revision)
