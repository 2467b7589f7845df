"""A way to make room for a pod, which kube-scheduler calls a preemption candidate."""

from typing import NamedTuple

from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod


class Candidate(NamedTuple):
    """A node, and the pods to evict from it."""

    node: Node
    victims: list[Pod]  # none if pods that are terminating already make the room
    violations: int  # how many of them break a disruption budget
