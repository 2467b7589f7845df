"""The kinds that the reader takes. A new one is a line in KINDS and a name in Manifest."""

from typing import TypeAlias

from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod

Manifest: TypeAlias = Node | Pod

# The message, whose name is the kind, and its apiVersion.
KINDS: dict[type[Manifest], str] = {
    Node: "v1",
    Pod: "v1",
}
