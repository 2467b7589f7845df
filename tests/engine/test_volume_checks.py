"""What admission refuses in volumes, claims, classes and CSINodes."""

import re

import pytest

from podyard.v1 import volumes_pb2
from podyard_service.engine.errors import Invalid
from tests.engine.storage_builders import claim, csi_node, storage_class, user, volume
from tests.support.builders import pod


def with_modes(*modes):
    message = claim("c")
    message.spec.access_modes[:] = modes
    return message


def topology(*expressions):
    return storage_class(allowed_topologies=[{"match_label_expressions": expressions}])


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (volume("v", 0), "spec.capacity[storage]: must be more than 0"),
        (volume("v", "x"), "spec.capacity[storage]: 'xGi' is not a quantity"),
        (volume("v", mode="RWO"), "spec.access_modes: 'RWO' is not one of"),
        (volume("v", of="Fast"), "spec.storage_class_name"),
        (volume("v", volume_mode="block"), "spec.volume_mode"),
        (volume("v", local={"path": "/d"}), "spec.node_affinity: is required"),
        (volume("v", node_affinity={}), "spec.node_affinity.required.node_selector_terms"),
        (volume("v", csi={"driver": "d"}), "spec.csi.volume_handle: is required"),
        (volume("v", claim_ref={}), "spec.claim_ref.name: is required"),
        (volume("v", phase="Free"), "status.phase"),
        (with_modes(), "spec.access_modes: needs at least one"),
        (with_modes("ReadWriteOncePod", "ReadOnlyMany"), "goes with no other mode"),
        (claim("c", selector={"match_expressions": [{"key": "k"}]}), "spec.selector"),
        (
            volumes_pb2.PersistentVolumeClaim(
                metadata={"name": "c"}, spec={"access_modes": ["ReadOnlyMany"]}
            ),
            "spec.resources.requests[storage]: is required",
        ),
        (storage_class(provisioner=""), "provisioner: is required"),
        (storage_class(provisioner="a b"), "provisioner"),
        (topology({"key": "zone"}), "values: is empty"),
        (topology(*[{"key": "zone", "values": ["x"]}] * 2), "an earlier expression"),
        (csi_node("n", -1), "spec.drivers[0].allocatable.count"),
        (csi_node("n", 1, "d" * 64), "spec.drivers[0].name"),
    ],
)
def test_a_bad_object_is_refused_by_its_field(world, message, problem):
    with pytest.raises(Invalid, match=re.escape(problem)):
        world.apply(message)


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (pod("p", volumes=[{"name": "v"}] * 2), "spec.volumes[1].name"),
        (user("p", ""), "claim_name: is required"),
        (user("p", {"gce_persistent_disk": {}}), "gce_persistent_disk.pd_name: is required"),
        (user("p", {"rbd": {"image": "i"}}), "rbd.monitors: is required"),
        (user("p", {"iscsi": {"target_portal": "t", "iqn": "i", "lun": 256}}), "iscsi.lun"),
    ],
)
def test_a_bad_volume_of_a_pod_is_refused_by_its_field(world, message, problem):
    with pytest.raises(Invalid, match=re.escape(problem)):
        world.submit(message)
