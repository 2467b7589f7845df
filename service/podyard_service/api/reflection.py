"""Describes the API to clients that have no proto files."""

from collections.abc import Iterable, Sequence

import grpc
from google.protobuf.descriptor import Descriptor, FileDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

_STANDARD = (
    health_pb2.DESCRIPTOR.services_by_name["Health"],
    reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"],
)


def add_reflection(server: grpc.aio.Server, services: Sequence[ServiceDescriptor]) -> None:
    """Serve gRPC reflection, from copies of the descriptors that state their JSON names.

    Compiled proto files state them, but Python's stubs leave them out, and grpcurl would then print
    snake case.
    """
    described = (*services, *_STANDARD)
    pool = DescriptorPool()
    added: set[str] = set()

    def add(file: FileDescriptor) -> None:
        if file.name not in added:
            added.add(file.name)
            for dependency in file.dependencies:
                add(dependency)
            copy = FileDescriptorProto.FromString(file.serialized_pb)
            _state_json_names(copy.message_type, file.message_types_by_name.values())
            pool.Add(copy)

    for service in described:
        add(service.file)
    reflection.enable_server_reflection([each.full_name for each in described], server, pool)


def _state_json_names(copies: Iterable[DescriptorProto], messages: Iterable[Descriptor]) -> None:
    by_name = {message.name: message for message in messages}
    for copy in copies:
        message = by_name[copy.name]
        for field in copy.field:
            field.json_name = message.fields_by_name[field.name].json_name
        _state_json_names(copy.nested_type, message.nested_types)
