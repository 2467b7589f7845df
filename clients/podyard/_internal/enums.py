"""The protos' enum values as manifests and the command spell them."""

import re
from functools import cache

from google.protobuf.descriptor import EnumDescriptor


@cache
def enum_names(enum: EnumDescriptor) -> dict[int, str]:
    """Each value's name by its number: CAUSE_NODE_LOST reads "NodeLost"."""
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {v.number: v.name.removeprefix(prefix).title().replace("_", "") for v in enum.values}
