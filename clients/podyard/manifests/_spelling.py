"""How a manifest spells the protos' fields and enum values."""

import re
from functools import cache

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from podyard.manifests._kubernetes import FIELDS

TIMESTAMP = "google.protobuf.Timestamp"


@cache
def field_names(message: Descriptor) -> dict[str, str]:
    """The manifest's name for each field, by its name in the proto."""
    known = {name.lower(): name for name in FIELDS.get(message.name, ())}
    return {f.name: known.get(f.json_name.lower(), f.json_name) for f in message.fields}


@cache
def enum_names(enum: EnumDescriptor) -> dict[int, str]:
    """CAUSE_NODE_LOST reads "NodeLost"."""
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {v.number: v.name.removeprefix(prefix).title().replace("_", "") for v in enum.values}


def map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    """The field that describes a map's values, or None if this is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None
