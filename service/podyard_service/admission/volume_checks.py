"""Checks of a pod's volumes and of the objects that describe storage, by Kubernetes' rules."""

from collections.abc import Mapping, Sequence

from podyard._internal.kinds import ApiObject
from podyard.quantity import parse_quantity
from podyard.v1 import volumes_pb2 as volumes
from podyard_service.admission import checks
from podyard_service.admission.constraint_checks import each_of, node_selector
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.objects import WAIT_FOR_CONSUMER

_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
_VOLUME_MODES = ("", "Filesystem", "Block")
_VOLUME_PHASES = ("", "Pending", "Available", "Bound", "Released", "Failed")
_CLAIM_PHASES = ("", "Pending", "Bound", "Lost")
_HOST_PATH_TYPES = (
    "",
    "BlockDevice",
    "CharDevice",
    "Directory",
    "DirectoryOrCreate",
    "File",
    "FileOrCreate",
    "Socket",
)
# The fields that each source of a volume must have.
_REQUIRED = {
    "persistent_volume_claim": ("claim_name",),
    "aws_elastic_block_store": ("volume_id",),
    "gce_persistent_disk": ("pd_name",),
    "azure_disk": ("disk_name", "disk_uri"),
    "cinder": ("volume_id",),
    "iscsi": ("target_portal", "iqn"),
    "rbd": ("monitors", "image"),
    "csi": ("driver", "volume_handle"),
    "local": ("path",),
    "host_path": ("path",),
    "empty_dir": (),
}


def pod_volumes(field: str, items: Sequence[volumes.Volume]) -> None:
    names = set()
    for at, volume in each_of(field, items, checks.MAX_LABELS):
        checks.short_name(f"{at}.name", volume.name)
        if volume.name in names:
            raise Invalid(f"{at}.name", f"{volume.name!r} is the name of an earlier volume")
        names.add(volume.name)
        _source(at, volume)
        checks.between(f"{at}.iscsi.lun", volume.iscsi.lun, 0, 255)
        checks.no_nul(f"{at}.host_path.path", volume.host_path.path)
        checks.one_of(f"{at}.host_path.type", volume.host_path.type, _HOST_PATH_TYPES)
        if claim := volume.persistent_volume_claim.claim_name:
            checks.name(f"{at}.persistent_volume_claim.claim_name", claim)


def storage_object(message: ApiObject) -> None:
    """Check a volume, a claim, a storage class or a CSINode. Any other object passes."""
    match message:
        case volumes.PersistentVolume():
            _volume(message.spec)
            checks.one_of("status.phase", message.status.phase, _VOLUME_PHASES)
        case volumes.PersistentVolumeClaim():
            _claim(message.spec)
            checks.one_of("status.phase", message.status.phase, _CLAIM_PHASES)
        case volumes.StorageClass():
            _storage_class(message)
        case volumes.CSINode():
            _drivers(message.spec.drivers)


def _volume(spec: volumes.PersistentVolumeSpec) -> None:
    _modes_and_class(spec)
    _size("spec.capacity", spec.capacity)
    if len(spec.capacity) > 1:
        raise Invalid("spec.capacity", "takes only storage")
    _source("spec", spec)
    if spec.HasField("csi"):
        _driver_name("spec.csi.driver", spec.csi.driver)
    if spec.HasField("node_affinity"):
        node_selector("spec.node_affinity.required", spec.node_affinity.required)
    elif spec.HasField("local"):
        raise Invalid("spec.node_affinity", "is required for a local volume")
    if spec.HasField("claim_ref"):
        checks.namespace("spec.claim_ref.namespace", spec.claim_ref.namespace)
        checks.name("spec.claim_ref.name", spec.claim_ref.name)


def _claim(spec: volumes.PersistentVolumeClaimSpec) -> None:
    _modes_and_class(spec)
    _size("spec.resources.requests", spec.resources.requests)
    checks.selector("spec.selector", spec.selector)
    if spec.volume_name:
        checks.name("spec.volume_name", spec.volume_name)


def _storage_class(message: volumes.StorageClass) -> None:
    if not message.provisioner:
        raise Invalid("provisioner", "is required; kubernetes.io/no-provisioner stands for none")
    checks.key("provisioner", message.provisioner.lower())
    modes = "", "Immediate", WAIT_FOR_CONSUMER
    checks.one_of("volume_binding_mode", message.volume_binding_mode, modes)
    for term_at, term in each_of("allowed_topologies", message.allowed_topologies):
        keys = set()
        for at, each in each_of(f"{term_at}.match_label_expressions", term.match_label_expressions):
            checks.key(f"{at}.key", each.key)
            if each.key in keys:
                raise Invalid(f"{at}.key", "is the key of an earlier expression")
            keys.add(each.key)
            if not each.values:
                raise Invalid(f"{at}.values", "is empty")
            for value in each.values:
                checks.label_value(f"{at}.values", value)


def _drivers(drivers: Sequence[volumes.CSINodeDriver]) -> None:
    names = set()
    for at, driver in each_of("spec.drivers", drivers):
        _driver_name(f"{at}.name", driver.name)
        if driver.name in names:
            raise Invalid(f"{at}.name", f"{driver.name!r} is the name of an earlier driver")
        names.add(driver.name)
        checks.between(f"{at}.allocatable.count", driver.allocatable.count, 0, 2**31 - 1)


def _driver_name(field: str, text: str) -> None:
    checks.name(field, text.lower())
    if len(text) > 63:
        raise Invalid(field, "is longer than 63 characters")


def _source(field: str, message: volumes.Volume | volumes.PersistentVolumeSpec) -> None:
    """Check that a volume's source has the fields that its kind requires."""
    source = message.WhichOneof("source") or ""
    for part in _REQUIRED.get(source, ()):
        if not getattr(getattr(message, source), part):
            raise Invalid(f"{field}.{source}.{part}", "is required")


def _modes_and_class(
    spec: volumes.PersistentVolumeSpec | volumes.PersistentVolumeClaimSpec,
) -> None:
    """Check what volumes and claims share: access modes, volume mode and storage class."""
    if not spec.access_modes:
        raise Invalid("spec.access_modes", f"needs at least one of {', '.join(_ACCESS_MODES)}")
    for mode in spec.access_modes:
        checks.one_of("spec.access_modes", mode, _ACCESS_MODES)
    if "ReadWriteOncePod" in spec.access_modes and len(set(spec.access_modes)) > 1:
        raise Invalid("spec.access_modes", "ReadWriteOncePod goes with no other mode")
    checks.one_of("spec.volume_mode", spec.volume_mode, _VOLUME_MODES)
    if spec.storage_class_name:
        checks.name("spec.storage_class_name", spec.storage_class_name)


def _size(field: str, pairs: Mapping[str, str]) -> None:
    """Check that the quantities include a positive amount of storage."""
    if "storage" not in pairs:
        raise Invalid(f"{field}[storage]", "is required")
    try:
        size = parse_quantity("storage", pairs["storage"])
    except ValueError as error:
        raise Invalid(f"{field}[storage]", str(error)) from None
    if not size:
        raise Invalid(f"{field}[storage]", "must be more than 0")
