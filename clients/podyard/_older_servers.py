"""Puts an older server's refusal of an unknown field in terms of the feature that it lacks."""

from google.protobuf.message import Message
from grpc import StatusCode
from grpc.aio import AioRpcError

from podyard._errors import InvalidArgument
from podyard._internal.release import features_used
from podyard.v1.server_service_pb2 import GetServerInfoResponse

# The words of every release's server, which knows no more than that the field is there.
_UNKNOWN_FIELD = "has a field that this server does not know"


def is_about_unknown_field(error: AioRpcError) -> bool:
    return error.code() is StatusCode.INVALID_ARGUMENT and _UNKNOWN_FIELD in (error.details() or "")


def lack_of_features(request: Message, server: GetServerInfoResponse) -> InvalidArgument | None:
    """The error for a request that was refused for an unknown field. None if it uses no feature."""
    first_paths: dict[str, str] = {}
    for feature, path in features_used(request):
        first_paths.setdefault(feature, path)
    lacking = [feature for feature in first_paths if feature not in server.features]
    if lacking:
        problem = f"which the server lacks, as it runs Podyard {server.version}; upgrade the server"
    elif first_paths:
        # This server has them all, so it has passed the request on to an older one.
        lacking = list(first_paths)
        problem = "which the leader lacks, as it runs an older Podyard; finish the upgrade"
    else:
        return None
    noun = "feature" if len(lacking) == 1 else "features"
    path = first_paths[lacking[0]]
    return InvalidArgument(f"{path}: needs the {noun} {', '.join(lacking)}, {problem}")
