"""ServerService. It needs no engine and no database, so every replica answers by itself."""

from podyard._internal.release import FEATURES, version
from podyard.v1.server_service_pb2 import GetServerInfoRequest, GetServerInfoResponse
from podyard_service.api.access.auth import Caller
from podyard_service.loop.leadership import Leadership


class ServerService:
    """The servicer of ServerService."""

    def __init__(self, leadership: Leadership, advertised: str) -> None:
        self._leadership = leadership
        self._advertised = advertised
        # Read now: an upgrade replaces the installed package under a server that still runs.
        self._version = version()

    async def get_server_info(
        self, request: GetServerInfoRequest, caller: Caller
    ) -> GetServerInfoResponse:
        leadership = self._leadership
        return GetServerInfoResponse(
            version=self._version,
            features=sorted(FEATURES),
            leader=self._advertised if leadership.is_leader else leadership.leader,
        )
