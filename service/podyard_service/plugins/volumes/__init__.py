"""The rules about storage: conflicts, attach limits, the binding of claims, and zones."""

from podyard_service.plugins.volumes.binding import CheckVolumeBinding, VolumeBinding
from podyard_service.plugins.volumes.limits import (
    MaxCSIVolumeCountPred,
    MaxPDVolumeCount,
    NodeVolumeLimits,
)
from podyard_service.plugins.volumes.restrictions import NoDiskConflict, VolumeRestrictions
from podyard_service.plugins.volumes.zone import NoVolumeZoneConflict, VolumeZone

__all__ = [
    "CheckVolumeBinding",
    "MaxCSIVolumeCountPred",
    "MaxPDVolumeCount",
    "NoDiskConflict",
    "NoVolumeZoneConflict",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeRestrictions",
    "VolumeZone",
]
