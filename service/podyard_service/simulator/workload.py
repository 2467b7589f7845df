"""What a replay runs: a cluster, and work with its times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from podyard._internal.kinds import ApiObject, Manifest
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod
from podyard_service.engine.model.objects import Key
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.openb import TracePod

ARRIVAL = "podyard/arrival"
RUN_TIME = "podyard/run-time"
FOREVER = math.inf
MOST_PODS = 2_000_000


class Item(NamedTuple):
    """A pod or a job. Pods that are alike may share a message."""

    source: str
    name: str  # empty if it is to be generated
    message: Pod | Job
    arrival: float  # seconds from the start
    run_times: tuple[float | None, ...]  # for each group of tasks, where stated


@dataclass
class Workload:
    """The input of a replay: nodes, other objects, and the work that is present or will arrive."""

    nodes: dict[str, tuple[str, Node]] = field(default_factory=dict)  # each with its source
    objects: dict[Key, tuple[str, ApiObject]] = field(default_factory=dict)
    arriving: list[Item] = field(default_factory=list)
    present: list[Item] = field(default_factory=list)  # as a server had them at the start
    start: float = 0.0  # on the clock of those
    default_run_time: float = 600.0

    def add(self, source: str, message: Manifest, seconds: Callable[[str], float]) -> None:
        """Add a manifest.

        A node or an object replaces an earlier one. `seconds` raises ValueError.
        """
        metadata = message.metadata
        source = f"{source}: {type(message).__name__} {metadata.name or metadata.generate_name}"
        if isinstance(message, Node):
            self.nodes[metadata.name] = source, message
        elif not isinstance(message, Pod | Job):
            self.objects[Key.of(message)] = source, message
        elif isinstance(message, Job) or message.status.phase not in ("Succeeded", "Failed"):
            self._add_work(source, message, seconds)

    def add_trace(self, pods: Sequence[TracePod], copies: int) -> None:
        """Add `copies` of each pod of a trace. Its QoS class becomes its namespace."""
        if len(pods) * copies > MOST_PODS:
            raise SimulationError(f"that makes more than {MOST_PODS:,} pods; lower --copies")
        first = min(row.whole("creation_time") for row, _ in pods)
        messages: dict[object, Pod] = {}
        for number, (row, size) in enumerate(pods):
            created = row.whole("creation_time")
            began = row.whole("scheduled_time") if row.text("scheduled_time") else created
            ended = row.whole("deletion_time") if row.text("deletion_time") else FOREVER
            if ended < began:
                raise row.error(f"deletion_time is {ended}, before the pod began at {began}")
            namespace = "-".join(row.text("qos").lower().split())
            key = size, namespace
            if key not in messages:
                messages[key] = size.message()
                messages[key].metadata.namespace = namespace
            self.arriving += (
                Item(
                    row.place, f"row-{number}-{n}", messages[key], created - first, (ended - began,)
                )
                for n in range(copies)
            )

    def speed_up(self, speed: float) -> None:
        """Divide the times of arrival by `speed`. Run times stay."""
        self.arriving = [each._replace(arrival=each.arrival / speed) for each in self.arriving]

    def _add_work(self, source: str, message: Pod | Job, seconds: Callable[[str], float]) -> None:
        def stated(key: str, *holders: Pod | Job) -> float | None:
            for holder in holders:
                if (text := holder.metadata.annotations.get(key)) is not None:
                    try:
                        return FOREVER if (key, text) == (RUN_TIME, "forever") else seconds(text)
                    except ValueError as error:
                        raise SimulationError(f"{source}: {key}: {error}") from None
            return None

        pods = [message] if isinstance(message, Pod) else [g.template for g in message.spec.tasks]
        run_times = tuple(stated(RUN_TIME, pod, message) for pod in pods)
        item = Item(source, message.metadata.name, message, 0.0, run_times)
        if message.status.arrival or (isinstance(message, Pod) and node_of(message)):
            self.present.append(item)
            self.start = max(self.start, _latest_time(message))
        else:
            self.arriving.append(item._replace(arrival=stated(ARRIVAL, message, *pods) or 0.0))


def node_of(pod: Pod) -> str:
    """The node that a dump shows it bound to, if any."""
    status = pod.status
    return "" if status.queue or not status.phase else status.node_name or pod.spec.node_name


def bind_time(pod: Pod) -> float | None:
    status = pod.status
    stamp = status.attempts[-1].bind_time if status.attempts else status.start_time
    return stamp.ToMicroseconds() / 1e6 or None


def _latest_time(message: Pod | Job) -> float:
    bound = bind_time(message) if isinstance(message, Pod) else None
    return max(message.metadata.creation_timestamp.ToMicroseconds() / 1e6, bound or 0.0)
