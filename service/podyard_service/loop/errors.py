"""Why the worker cannot serve a caller, though the request itself is sound."""

from podyard_service.engine.errors import Refusal


class Unavailable(Refusal):
    """Try again. A change may or may not have been committed."""


class Overrun(Refusal):
    """The caller reads too slowly."""


class Replaced(Refusal):
    """The caller has opened a newer stream."""


class UnknownPosition(Refusal):
    """This server's history does not hold the position."""
