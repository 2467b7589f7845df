import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from podyard_service.server import SERVICES
from tests.support.wire import failure

METHODS = [method for service in SERVICES for method in service.methods]


@pytest.mark.parametrize("metadata", [[], [("authorization", "Bearer wrong")]])
@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_every_rpc_needs_the_token(wire, method, metadata):
    call = wire.channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    failure("UNAUTHENTICATED", list, call(iter([b""]), metadata=metadata, timeout=30))


def test_health_and_reflection_need_no_token(wire):
    answer = health_pb2_grpc.HealthStub(wire.channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    reflected = ProtoReflectionDescriptorDatabase(wire.channel)
    for service in SERVICES:
        assert service.full_name in reflected.get_services()
        assert reflected.FindFileContainingSymbol(service.full_name).name == service.file.name
    file = reflected.FindFileContainingSymbol("podyard.v1.Pod")
    names = {field.name: field.json_name for each in file.message_type for field in each.field}
    assert (names["node_name"], names["host_ip"]) == ("nodeName", "hostIP")
