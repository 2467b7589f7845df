"""Why the scheduler loop cannot serve a caller, though the request itself is sound."""

from podyard_service.engine.errors import RequestError


class Unavailable(RequestError):
    """The server cannot answer now, so try again. A change may or may not have been committed."""


class Overrun(RequestError):
    """The caller reads too slowly."""


class Replaced(RequestError):
    """The caller has opened a newer stream."""


class UnknownPosition(RequestError):
    """This server's history does not hold the position."""
