"""Messages that are joined from bytes, against what protobuf itself builds and parses."""

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from podyard.v1.pod_pb2 import Pod
from podyard_service.loop.rows import encode_pod, fill_pod, to_row
from podyard_service.loop.wire_format import message_field, split_first_field
from tests.support.builders import node, pod
from tests.support.world import World


def numbers_of_fields(data):
    return [field.field_number for field in UnknownFieldSet(Empty.FromString(data))]


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384, 2**21 - 1, 2**21])
def test_a_field_is_written_and_split_off_at_each_length_of_its_size(size):
    contents = b"x" * size
    field = BytesValue(value=contents).SerializeToString()
    assert message_field(1, contents) == field
    assert split_first_field(field + b"rest") == (contents, b"rest")


def test_a_field_may_be_empty_or_have_a_large_number():
    assert numbers_of_fields(message_field(15, b"") + message_field(2048, b"x")) == [15, 2048]


@pytest.mark.parametrize("message", [Pod(), Pod(spec={"queue": "q"})])
def test_a_message_without_a_first_field_stays_whole(message):
    data = message.SerializeToString()
    assert split_first_field(data) == (b"", data)


def test_an_encoded_pod_equals_a_filled_one_and_has_each_field_once():
    world = World()
    world.add(node("n", cpu=1))
    world.submit(pod("bound", cpu=1, labels={"a": "b" * 60, "c": "d" * 60}), pod("waits", cpu=1))
    for name in ("bound", "waits"):
        record = world[name]
        row, template = to_row(record), record.template.data
        fill_pod(filled := Pod(), row, template)
        data = encode_pod(row, template)
        assert Pod.FromString(data) == filled
        assert numbers_of_fields(data) == [1, 2, 3]
