"""Who is calling."""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

from podyard_service.engine.refusals import Refusal


class Unauthenticated(Refusal):
    pass


class Caller(NamedTuple):
    name: str


class Authenticator:
    """With no token, every caller is let in."""

    def __init__(self, token: str | None) -> None:
        self._token = None if token is None else token.encode()

    def identify(self, metadata: Iterable[tuple[str, str | bytes]]) -> Caller:
        if self._token is None:
            return Caller("anonymous")
        for key, value in metadata:
            if key == "authorization" and isinstance(value, str):
                scheme, _, token = value.partition(" ")
                given = token.strip().encode(errors="replace")
                if scheme.lower() == "bearer" and hmac.compare_digest(given, self._token):
                    return Caller("admin")
                raise Unauthenticated("the token is not valid")
        raise Unauthenticated("no token was sent as 'authorization: Bearer TOKEN'")
