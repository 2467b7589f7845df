"""What a call raises: one class for each gRPC status that a caller may want to tell apart."""

from grpc import StatusCode


class PodyardError(Exception):
    """A call failed. `code` is its gRPC status, and `str()` gives the cause in one line."""

    code: StatusCode = StatusCode.UNKNOWN

    def __init__(self, message: str, code: StatusCode | None = None) -> None:
        super().__init__(" ".join(message.splitlines()))
        if code is not None:
            self.code = code


class InvalidArgument(PodyardError):
    """The input is wrong, and nothing was stored."""

    code = StatusCode.INVALID_ARGUMENT


class NotFound(PodyardError):
    """The pod, node or object does not exist."""

    code = StatusCode.NOT_FOUND


class AlreadyExists(PodyardError):
    """The name is in use."""

    code = StatusCode.ALREADY_EXISTS


class FailedPrecondition(PodyardError):
    """The object is not in a state that allows the call."""

    code = StatusCode.FAILED_PRECONDITION


class Unauthenticated(PodyardError):
    """The token is missing or wrong."""

    code = StatusCode.UNAUTHENTICATED


class PermissionDenied(PodyardError):
    """The token does not allow the call."""

    code = StatusCode.PERMISSION_DENIED


class Unavailable(PodyardError):
    """The server gave no answer in time. A change may or may not have happened."""

    code = StatusCode.UNAVAILABLE


class OutOfRange(PodyardError):
    """The server's history does not hold the position: list again and watch from there."""

    code = StatusCode.OUT_OF_RANGE


class ResourceExhausted(PodyardError):
    """The call exceeds one of the server's limits."""

    code = StatusCode.RESOURCE_EXHAUSTED


_BY_CODE = {kind.code: kind for kind in PodyardError.__subclasses__()}


def error_for(code: StatusCode, message: str) -> PodyardError:
    """The error of the class that stands for a gRPC status, or a plain PodyardError."""
    return _BY_CODE.get(code, PodyardError)(message, code)
