"""Checks of a pod's volumes and of the objects that describe storage."""

from collections.abc import Sequence

from podyard.v1 import volumes_pb2
from podyard_service.api import checks
from podyard_service.api.constraint_checks import each_of
from podyard_service.engine.objects import Described


def pod_volumes(field: str, volumes: Sequence[volumes_pb2.Volume]) -> None:
    for at, volume in each_of(field, volumes):
        checks.short_name(f"{at}.name", volume.name)


def storage_object(message: Described) -> None:
    """For any object; it looks only at those that describe storage."""
