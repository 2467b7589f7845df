"""Request ids as the worker keeps them."""

import hashlib

from podyard_service.admission import checks
from podyard_service.api.access.auth import Caller
from podyard_service.loop.receipts import Ticket


def ticket(caller: Caller, request_id: str, *gist: object) -> Ticket | None:
    """`gist` says what the request does. Wire bytes will not do: they differ between processes."""
    if not request_id:
        return None
    checks.identifier("request_id", request_id)
    fingerprint = hashlib.blake2b(repr(gist).encode(), digest_size=12).hexdigest()
    return Ticket(f"{caller.name}/{request_id}", fingerprint)
