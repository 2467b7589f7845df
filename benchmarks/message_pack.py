"""As much of MessagePack as a call to Nomad's RPC port and its reply need."""

import asyncio
import struct
from typing import Any

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# first byte -> what follows, and the format of its length
_SIZED = {
    0xC4: (bytes, "B"),
    0xC5: (bytes, "H"),
    0xC6: (bytes, "I"),
    0xD9: (bytes, "B"),
    0xDA: (bytes, "H"),
    0xDB: (bytes, "I"),
    0xDC: (list, "H"),
    0xDD: (list, "I"),
    0xDE: (dict, "H"),
    0xDF: (dict, "I"),
}


def pack(value: object) -> bytes:
    match value:
        case bool():
            return b"\xc3" if value else b"\xc2"
        case int():
            return struct.pack(">Bq", 0xD3, value)
        case str():
            return struct.pack(">BI", 0xDB, len(text := value.encode())) + text
        case list():
            return struct.pack(">BI", 0xDD, len(value)) + b"".join(map(pack, value))
        case dict():
            pairs = (pack(key) + pack(each) for key, each in value.items())
            return struct.pack(">BI", 0xDF, len(value)) + b"".join(pairs)
    raise TypeError(f"cannot pack {value!r}")


async def read(reader: asyncio.StreamReader) -> Any:
    """The next value. Strings stay bytes, since Nomad sends binary data as strings too."""
    (first,) = await reader.readexactly(1)
    if first < 0x80 or first >= 0xE0:
        return int.from_bytes([first], signed=True)
    if first in _CONSTANTS:
        return _CONSTANTS[first]
    if first in _NUMBERS:
        return await _number(reader, _NUMBERS[first])
    kind: type
    if first < 0xC0:
        kind, size = (
            (bytes, first & 31) if first >= 0xA0 else ((dict, list)[first >> 4 & 1], first & 15)
        )
    elif first in _SIZED:
        kind, size = _SIZED[first][0], await _number(reader, _SIZED[first][1])
    else:
        raise ValueError(f"MessagePack type {first:#x} is not supported")
    if kind is bytes:
        return await reader.readexactly(size)
    if kind is list:
        return [await read(reader) for _ in range(size)]
    return {await read(reader): await read(reader) for _ in range(size)}


async def _number(reader: asyncio.StreamReader, form: str) -> Any:
    return struct.unpack(f">{form}", await reader.readexactly(struct.calcsize(f">{form}")))[0]
