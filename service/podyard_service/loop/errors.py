"""Why the scheduler loop cannot serve a caller, though the request itself is sound."""

from podyard_service.engine.errors import RequestError


class Unavailable(RequestError):
    """The server cannot answer now, so try again. A change may or may not have been committed."""


class LeaderChanging(Unavailable):
    """The lead is passing on, and this server will soon answer. Another may be the frozen one."""


class Overrun(RequestError):
    """The caller reads too slowly."""


class Replaced(RequestError):
    """The caller has opened a newer stream."""


class UnknownPosition(RequestError):
    """This server's history does not hold the position."""
