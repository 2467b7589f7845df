"""The operator's settings that the engine obeys."""

from dataclasses import dataclass

from podyard_service.engine.lifecycle.retention import Retention
from podyard_service.engine.lifecycle.unreachable_nodes import DEFAULT_LEASE_SECONDS

_DAY = 24 * 3600


@dataclass(frozen=True)
class EngineSettings:
    node_lease: float = DEFAULT_LEASE_SECONDS
    finished_pods: Retention = Retention(7 * _DAY, 100_000)  # noqa: RUF009
    events: Retention = Retention(_DAY, 1_000_000)  # noqa: RUF009
    max_waiting_pods: int = 2_000_000
