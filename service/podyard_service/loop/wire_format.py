"""Builds protobuf messages out of parts that are serialised already.

A message's bytes are its fields' bytes, one after another. Joining those spares copying a pod
into each message that holds it, and serialising it again there.

A field that is not repeated must come only once, since protobuf.js keeps just the last one.
"""

from functools import lru_cache

_LENGTH_DELIMITED = 2  # the wire type of a message


def message_field(number: int, data: bytes) -> bytes:
    """The field with this number, which holds a serialised message."""
    return _field_head(number, len(data)) + data


def split_first_field(data: bytes) -> tuple[bytes, bytes]:
    """The serialised message in field number 1, and the fields after it.

    protobuf writes that field first. If `data` lacks it, the first result is empty.
    """
    if not data or data[0] != 1 << 3 | _LENGTH_DELIMITED:
        return b"", data
    start, size = 1, 0
    while True:  # read the varint of its size
        byte = data[start]
        size |= (byte & 0x7F) << 7 * (start - 1)
        start += 1
        if byte < 0x80:
            return data[start : start + size], data[start + size :]


@lru_cache(maxsize=4096)
def _field_head(number: int, size: int) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(size)


def _varint(value: int) -> bytes:
    """Seven bits to a byte, lowest first. A byte's top bit says that another follows."""
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
