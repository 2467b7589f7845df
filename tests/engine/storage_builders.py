"""Volumes, claims and classes that fit on one line. Keywords that are not listed go to the spec."""

from podyard.v1 import volumes_pb2 as volumes
from tests.support.builders import HOST, pod

DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def within(key, *values, operator="In"):
    term = {"match_expressions": [{"key": key, "operator": operator, "values": values}]}
    return {"required": {"node_selector_terms": [term]}}


def storage_class(name="local", provisioner=NO_PROVISIONER, waits=True, default=False, **fields):
    marks = {"storageclass.kubernetes.io/is-default-class": "true"} if default else {}
    return volumes.StorageClass(
        metadata={"name": name, "annotations": marks},
        provisioner=provisioner,
        volume_binding_mode="WaitForFirstConsumer" if waits else "",
        **fields,
    )


def volume(name, gi=1, of="", on=None, mode="ReadWriteOnce", labels=None, phase="", **spec):
    if on:
        spec |= {"local": {"path": "/data"}, "node_affinity": within(HOST, on)}
    spec |= {"capacity": {"storage": f"{gi}Gi"}, "storage_class_name": of, "access_modes": [mode]}
    status = {"phase": phase} if phase else None
    return volumes.PersistentVolume(
        metadata={"name": name, "labels": labels}, spec=spec, status=status
    )


def claim(name, gi=1, of=None, mode="ReadWriteOnce", annotations=None, namespace="", **spec):
    spec |= {"resources": {"requests": {"storage": f"{gi}Gi"}}, "storage_class_name": of}
    return volumes.PersistentVolumeClaim(
        metadata={"name": name, "namespace": namespace, "annotations": annotations},
        spec=spec | {"access_modes": [mode]},
    )


def pair(name, mode="ReadWriteOnce", **fields):
    """A volume and a claim of one name, which bind as they are applied."""
    return volume(name, mode=mode, **fields), claim(name, mode=mode, volume_name=name)


def csi_pair(name, driver=DRIVER):
    return pair(name, csi={"driver": driver, "volume_handle": name})


def csi_node(name, count, driver=DRIVER):
    drivers = [{"name": driver, "allocatable": {"count": count}}]
    return volumes.CSINode(metadata={"name": name}, spec={"drivers": drivers})


def user(name, *sources, **fields):
    """A pod. A source is a claim's name, or the fields of a volume."""
    given = (
        {"persistent_volume_claim": {"claim_name": s}} if isinstance(s, str) else s for s in sources
    )
    return pod(name, volumes=[{"name": f"v{i}"} | s for i, s in enumerate(given)], **fields)


def stored_volume(world, name):
    return world.engine.queries.objects().get(volumes.PersistentVolume, name)


def stored_claim(world, name):
    return world.engine.queries.objects().get(volumes.PersistentVolumeClaim, name, "default")
