"""Request ids as the worker keeps them."""

import hashlib

from podyard_service.admission import checks
from podyard_service.api.access.auth import Caller
from podyard_service.loop.receipts import IdempotencyKey


def idempotency_key(
    caller: Caller, request_id: str, *fingerprint_fields: object
) -> IdempotencyKey | None:
    """`fingerprint_fields` say what the request does. Its bytes differ between processes."""
    if not request_id:
        return None
    checks.identifier("request_id", request_id)
    fingerprint = hashlib.blake2b(repr(fingerprint_fields).encode(), digest_size=12).hexdigest()
    return IdempotencyKey(f"{caller.name}/{request_id}", fingerprint)
