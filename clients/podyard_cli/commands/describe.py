"""`podyard describe`."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from podyard import AsyncClient
from podyard.manifests._spelling import enum_names
from podyard.quantity import parse_quantity
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Attempt, Cause, Container, Pod
from podyard_cli import summaries
from podyard_cli.options import AllNamespaces, Namespace, Objects, Selector, Server
from podyard_cli.session import with_client
from podyard_cli.tables import NONE, aligned
from podyard_cli.targets import Targets, parse_targets
from podyard_cli.terminal import note, say

_VALUE_COLUMN = 17


def describe(
    objects: Objects = None,
    selector: Selector = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    server: Server = None,
) -> None:
    """Show pods or nodes in detail.

    For a pod: why it waits, and its attempts. For a node: what it offers, and what it holds.
    """
    targets = parse_targets(objects, namespace, all_namespaces, selector)
    with_client(server, lambda client: _describe(client, targets))


async def _describe(client: AsyncClient, targets: Targets) -> None:
    printed = False
    for kind in targets.names:
        async for item in targets.fetch(client, kind):
            if isinstance(item, Pod):
                lines = _pod(item)
            else:
                pods = client.list_pods(node_name=item.metadata.name, phases=("Pending", "Running"))
                lines = _node(item, [pod async for pod in pods])
            if printed:
                print()
            for line in lines:
                say(line)
            printed = True
    if not printed:
        note(targets.nothing_found())


def _pod(pod: Pod) -> Iterator[str]:
    spec, status = pod.spec, pod.status
    yield from _metadata(pod.metadata)
    yield from _field("Status", summaries.pod_status(pod))
    yield from _field("Reason", status.reason)
    yield from _field(
        "Waiting" if status.phase == "Pending" else "Detail", summaries.pod_detail(pod)
    )
    yield from _field("Queue", summaries.QUEUES.get(status.queue, ""))
    yield from _field("Rejected by", ", ".join(status.rejected_by))
    yield from _field("Next try", _time(status.backoff_until))
    yield from _field("Killed at", _time(pod.metadata.deletion_timestamp))
    yield from _field("Node", status.node_name or NONE)
    yield from _field("Pinned to", spec.node_name)
    yield from _mapping("Node selector", spec.node_selector)
    yield from _field("Priority", str(status.priority))
    yield from _field("Requests", summaries.pod_requests(pod) or NONE)
    yield from _field("Restart policy", spec.restart_policy or "Never")
    yield from _field("Output file", spec.output_path)
    for container in spec.init_containers:
        role = "Sidecar" if container.restart_policy == "Always" else "Init container"
        yield from _container(role, container)
    for container in spec.containers:
        yield from _container("Container", container)
    header = ("#", "NODE", "BOUND", "STARTED", "ENDED", "RESULT", "EXIT", "RESTARTS", "MESSAGE")
    yield from _table("Attempts", header, [_attempt(attempt) for attempt in status.attempts])


def _container(role: str, container: Container) -> Iterator[str]:
    yield f"{role} {container.name}".rstrip() + ":"
    yield from _field("  Image", container.image)
    yield from _field("  Command", shlex.join([*container.command, *container.args]))
    yield from _field("  Folder", container.working_dir)
    yield from _field("  Requests", summaries.joined(container.resources.requests))
    yield from _field("  Limits", summaries.joined(container.resources.limits))
    if container.env:
        # Values are often secrets, and descriptions get pasted into chats.
        yield from _field("  Variables", f"{len(container.env)} (`get -o yaml` shows them)")


def _attempt(attempt: Attempt) -> Sequence[str]:
    return (
        str(attempt.number),
        attempt.node_name,
        _time(attempt.bind_time),
        _time(attempt.start_time),
        _time(attempt.end_time),
        enum_names(Cause.DESCRIPTOR).get(attempt.cause, "Unknown") if attempt.cause else "",
        str(attempt.exit_code) if attempt.HasField("exit_code") else "",
        str(attempt.restart_count),
        "; ".join(dict.fromkeys(filter(None, (attempt.eviction.message, attempt.message)))),
    )


def _node(node: Node, pods: list[Pod]) -> Iterator[str]:
    yield from _metadata(node.metadata)
    yield from _field("Agent", node.status.agent_instance or NONE)
    offered = dict.fromkeys(node.status.requested, "0") | summaries.allocatable(node)
    resources = []
    for name in sorted(offered):
        requested = node.status.requested.get(name, "0")
        if whole := parse_quantity(name, offered[name]):
            requested += f" ({100 * parse_quantity(name, requested) // whole}%)"
        resources.append((name, node.status.capacity.get(name, ""), offered[name], requested))
    yield from _table("Resources", ("RESOURCE", "CAPACITY", "ALLOCATABLE", "REQUESTED"), resources)
    rows = [
        (
            pod.metadata.namespace,
            pod.metadata.name,
            summaries.pod_status(pod),
            str(pod.status.priority),
            summaries.age(pod.metadata.creation_timestamp),
            summaries.pod_requests(pod),
        )
        for pod in pods
    ]
    yield from _table("Pods", ("NAMESPACE", "NAME", "STATUS", "PRIORITY", "AGE", "REQUESTS"), rows)


def _metadata(metadata: ObjectMeta) -> Iterator[str]:
    created = metadata.creation_timestamp
    yield from _field("Name", metadata.name)
    yield from _field("Namespace", metadata.namespace)
    yield from _field("Owner", metadata.owner)
    yield from _field("Created", f"{_time(created)} ({summaries.age(created)} ago)")
    yield from _mapping("Labels", metadata.labels)
    yield from _mapping("Annotations", metadata.annotations)


def _field(name: str, value: str) -> Iterator[str]:
    if value:
        yield f"{name}:".ljust(_VALUE_COLUMN) + value


def _mapping(name: str, mapping: Mapping[str, str]) -> Iterator[str]:
    for index, key in enumerate(sorted(mapping)):
        yield ("" if index else f"{name}:").ljust(_VALUE_COLUMN) + f"{key}={mapping[key]}"


def _table(name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterable[str]:
    if not rows:
        return _field(name, NONE)
    return [f"{name}:", *(f"  {line}" for line in aligned([header, *rows]))]


def _time(stamp: Timestamp) -> str:
    return Timestamp(seconds=stamp.seconds).ToJsonString() if stamp.seconds else ""
