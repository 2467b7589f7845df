"""How a manifest spells the protos' maps, times, lists of names and enum values."""

import re
from functools import cache

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor

TIMESTAMP = "google.protobuf.Timestamp"
NAMES = "podyard.v1.Names"  # written as a plain list


@cache
def enum_names(enum: EnumDescriptor) -> dict[int, str]:
    """CAUSE_NODE_LOST reads "NodeLost"."""
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {v.number: v.name.removeprefix(prefix).title().replace("_", "") for v in enum.values}


def map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    """The field that describes a map's values, or None if this is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None
