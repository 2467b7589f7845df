"""What applying a claim or a volume may change: a manifest never undoes a binding."""

from podyard._internal.kinds import ApiObject
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.volumes.storage import (
    BIND_COMPLETED,
    SELECTED_NODE,
    claimant,
    is_retired,
)
from podyard_service.engine.volumes.volume_pool import mode_of, size_of, stated_size


def reconcile(new: ApiObject, old: ApiObject | None) -> None:
    """Fill in the parts of an applied claim or volume that are the server's. Raises Invalid."""
    if isinstance(new, PersistentVolumeClaim):
        _reconcile_claim(
            new, old if isinstance(old, PersistentVolumeClaim) else PersistentVolumeClaim()
        )
    elif isinstance(new, PersistentVolume):
        _reconcile_volume(new, old if isinstance(old, PersistentVolume) else PersistentVolume())


def _reconcile_claim(new: PersistentVolumeClaim, old: PersistentVolumeClaim) -> None:
    spec, annotations = new.spec, new.metadata.annotations
    new.status.phase = old.status.phase or "Pending"
    annotations.pop(BIND_COMPLETED, None)
    if node := annotations.get(SELECTED_NODE, old.metadata.annotations.get(SELECTED_NODE)):
        annotations[SELECTED_NODE] = node
    else:
        annotations.pop(SELECTED_NODE, None)
    bound = old.status.phase == "Bound"
    defaulted = not spec.HasField("storage_class_name") and (bound or not spec.volume_name)
    if defaulted and old.spec.HasField("storage_class_name"):
        spec.storage_class_name = old.spec.storage_class_name
    if not bound:
        return
    spec.volume_name = spec.volume_name or old.spec.volume_name
    state = f"the claim is bound to volume {old.spec.volume_name}"
    _check_unchanged(_fixed_in_claim(new), _fixed_in_claim(old), state)
    if size_of(new) < size_of(old):
        problem = f"cannot go below {stated_size(old)} while {state}"
        raise Invalid("spec.resources.requests[storage]", problem)


def _reconcile_volume(new: PersistentVolume, old: PersistentVolume) -> None:
    stated = new.status.phase
    named, holder = claimant(new), claimant(old)
    if old.status.phase == "Bound":
        state = f"the volume is bound to claim {'/'.join(holder or ())}"
        _check_unchanged({"claim_ref": named or holder}, {"claim_ref": holder}, state)
        _check_unchanged(_fixed_in_volume(new), _fixed_in_volume(old), state)
        _keep_binding(new, old)
    elif stated == "Failed" or (stated == "Released" and named):
        return
    elif is_retired(old) and stated in ("", "Bound") and named in (None, holder):
        _keep_binding(new, old)
    else:
        new.status.phase = "Available"
        if named:
            # Claims get their uids here, so one from another cluster's dump would match none.
            new.spec.claim_ref.ClearField("uid")


def _keep_binding(new: PersistentVolume, old: PersistentVolume) -> None:
    """Carry over the volume's status and the claim that it refers to."""
    new.status.CopyFrom(old.status)
    if old.spec.HasField("claim_ref"):
        new.spec.claim_ref.CopyFrom(old.spec.claim_ref)


def _check_unchanged(new: dict[str, object], old: dict[str, object], state: str) -> None:
    """Raise Invalid for the first field that differs. `state` says why it is fixed."""
    for field in new | old:
        if new.get(field) != old.get(field):
            raise Invalid(f"spec.{field}", f"cannot change while {state}")


def _fixed_in_claim(claim: PersistentVolumeClaim) -> dict[str, object]:
    """The fields that cannot change while the claim is bound."""
    spec = claim.spec
    return {
        "volume_name": spec.volume_name,
        "storage_class_name": spec.storage_class_name,
        "access_modes": set(spec.access_modes),
        "volume_mode": mode_of(claim),
        "selector": Selector.of(spec.selector),
    }


def _fixed_in_volume(volume: PersistentVolume) -> dict[str, object]:
    """The fields that cannot change while the volume is bound."""
    spec, source = volume.spec, volume.spec.WhichOneof("source")
    fixed: dict[str, object] = {"volume_mode": mode_of(volume), "node_affinity": spec.node_affinity}
    if source:
        fixed[source] = getattr(spec, source)
    return fixed
