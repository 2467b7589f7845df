"""`podyard describe`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from podyard import AsyncClient, FailedPrecondition, InvalidArgument, NotFound
from podyard._taints import taint_text, toleration_text
from podyard.manifests import to_dict
from podyard.manifests._spelling import enum_names
from podyard.quantity import parse_quantity
from podyard.v1.explanation_pb2 import Explanation
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Attempt, Cause, Container, Pod
from podyard_cli import summaries
from podyard_cli.dumps import yaml_text
from podyard_cli.explanations import nearest_miss
from podyard_cli.fields import field, listing, mapping, table
from podyard_cli.options import AllNamespaces, Namespace, Objects, Selector, Server
from podyard_cli.session import with_client
from podyard_cli.tables import NONE
from podyard_cli.targets import Object, Targets, parse_targets, pod_ref
from podyard_cli.terminal import note, say

_CONSTRAINTS = ("affinity", "topologySpreadConstraints", "volumes")


def describe(
    objects: Objects = None,
    selector: Selector = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    server: Server = None,
) -> None:
    """Show pods, nodes or other objects in detail.

    For a pod: why it waits, and its attempts. For a node: what it offers, and what it holds.
    """
    targets = parse_targets(objects, namespace, all_namespaces, selector)
    with_client(server, lambda client: _describe(client, targets))


async def _describe(client: AsyncClient, targets: Targets) -> None:
    printed = False
    for kind in targets.names:
        async for item in targets.fetch(client, kind):
            lines = await _lines(client, item)
            if printed:
                print()
            for line in lines:
                say(line)
            printed = True
    if not printed:
        note(targets.nothing_found())


async def _lines(client: AsyncClient, item: Object) -> Iterator[str]:
    if isinstance(item, Pod):
        return _pod(item, await _explanation(client, item))
    if isinstance(item, Node):
        pods = client.list_pods(node_name=item.metadata.name, phases=("Pending", "Running"))
        return _node(item, [pod async for pod in pods])
    return _other(item)


async def _explanation(client: AsyncClient, pod: Pod) -> Explanation:
    """Empty unless the pod waits. A pod that the server cannot explain is still described."""
    if pod.status.queue:
        try:
            return await client.explain(pod_ref(pod), max_nodes=1)
        except (FailedPrecondition, InvalidArgument, NotFound) as error:
            note(f"warning: cannot find the nearest miss: {error}")
    return Explanation()


def _pod(pod: Pod, explanation: Explanation) -> Iterator[str]:
    spec, status = pod.spec, pod.status
    yield from _metadata(pod.metadata)
    yield from field("Status", summaries.pod_status(pod))
    yield from field("Reason", status.reason)
    waits = summaries.pod_status(pod) == "Pending"
    yield from field("Waiting" if waits else "Detail", summaries.pod_detail(pod))
    yield from nearest_miss(explanation)
    yield from field("Nominated for", status.nominated_node_name)
    yield from listing("Has preempted", status.victims)
    yield from field("Queue", summaries.QUEUES.get(status.queue, ""))
    yield from field("Rejected by", ", ".join(status.rejected_by))
    yield from field("Next try", _time(status.backoff_until))
    yield from field("Killed at", _time(pod.metadata.deletion_timestamp))
    yield from field("Node", status.node_name or NONE)
    yield from field("Pinned to", spec.node_name)
    yield from mapping("Node selector", spec.node_selector)
    yield from listing("Tolerations", map(toleration_text, spec.tolerations))
    yield from field("Scheduler", spec.scheduler_name)
    yield from field("Priority", str(status.priority))
    yield from field("Priority class", spec.priority_class_name)
    yield from field("Preemption", status.preemption_policy)
    yield from field("Requests", summaries.pod_requests(pod) or NONE)
    yield from field("Restart policy", spec.restart_policy or "Never")
    yield from field("At most once", "yes" if spec.at_most_once else "")
    yield from field("Output file", spec.output_path)
    stated = to_dict(pod).get("spec", {})
    if constraints := {key: stated[key] for key in _CONSTRAINTS if key in stated}:
        yield from _outline("Constraints", constraints)
    for container in spec.init_containers:
        role = "Sidecar" if container.restart_policy == "Always" else "Init container"
        yield from _container(role, container)
    for container in spec.containers:
        yield from _container("Container", container)
    header = ("#", "NODE", "BOUND", "STARTED", "ENDED", "RESULT", "EXIT", "RESTARTS", "MESSAGE")
    yield from table("Attempts", header, [_attempt(attempt) for attempt in status.attempts])
    if evictions := [_eviction(each) for each in status.attempts if each.eviction.cause]:
        yield from table("Evictions", ("#", "CAUSE", "BY", "DEADLINE", "WHY"), evictions)


def _container(role: str, container: Container) -> Iterator[str]:
    yield f"{role} {container.name}".rstrip() + ":"
    yield from field("  Image", container.image)
    yield from field("  Command", shlex.join([*container.command, *container.args]))
    yield from field("  Folder", container.working_dir)
    yield from field("  Requests", summaries.joined(container.resources.requests))
    yield from field("  Limits", summaries.joined(container.resources.limits))
    if container.env:
        # Values are often secrets, and descriptions get pasted into chats.
        yield from field("  Variables", f"{len(container.env)} (`get -o yaml` shows them)")


def _attempt(attempt: Attempt) -> Sequence[str]:
    return (
        str(attempt.number),
        attempt.node_name,
        _time(attempt.bind_time),
        _time(attempt.start_time),
        _time(attempt.end_time),
        _cause(attempt.cause),
        str(attempt.exit_code) if attempt.HasField("exit_code") else "",
        str(attempt.restart_count),
        attempt.message,
    )


def _eviction(attempt: Attempt) -> Sequence[str]:
    order = attempt.eviction
    cause, deadline = _cause(order.cause), _time(order.deadline)
    return str(attempt.number), cause, order.preemptor, deadline, order.message


def _cause(cause: int) -> str:
    return enum_names(Cause.DESCRIPTOR).get(cause, "Unknown") if cause else ""


def _node(node: Node, pods: list[Pod]) -> Iterator[str]:
    yield from _metadata(node.metadata)
    yield from field("Status", summaries.node_status(node))
    if node.status.HasField("silent_since"):
        since = node.status.silent_since
        yield from field("Unreachable", f"since {_time(since)} ({summaries.age(since)} ago)")
    yield from field("Agent", node.status.agent_instance or NONE)
    yield from listing("Taints", [*map(taint_text, node.spec.taints)] or [NONE])
    yield from listing("Overrides", summaries.overrides(node))
    yield from field("Images", str(len(node.status.images) or ""))
    conditions = [
        (each.type, each.status, _time(each.last_transition_time), each.reason, each.message)
        for each in node.status.conditions
    ]
    yield from table("Conditions", ("TYPE", "STATUS", "SINCE", "REASON", "MESSAGE"), conditions)
    offered = dict.fromkeys(node.status.requested, "0") | summaries.allocatable(node)
    resources = []
    for name in sorted(offered):
        requested = node.status.requested.get(name, "0")
        if whole := parse_quantity(name, offered[name]):
            requested += f" ({100 * parse_quantity(name, requested) // whole}%)"
        resources.append((name, node.status.capacity.get(name, ""), offered[name], requested))
    yield from table("Resources", ("RESOURCE", "CAPACITY", "ALLOCATABLE", "REQUESTED"), resources)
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
    yield from table("Pods", ("NAMESPACE", "NAME", "STATUS", "PRIORITY", "AGE", "REQUESTS"), rows)


def _other(item: Object) -> Iterator[str]:
    yield from _metadata(item.metadata)
    for key, value in to_dict(item).items():
        if key not in ("apiVersion", "kind", "metadata"):
            name = re.sub("[A-Z]", r" \g<0>", key).capitalize()
            nested = isinstance(value, dict | list)
            yield from _outline(name, value) if nested else field(name, str(value))


def _outline(name: str, value: Any) -> Iterator[str]:
    yield f"{name}:"
    yield from (f"  {line}" for line in yaml_text(value).rstrip("\n").split("\n"))


def _metadata(metadata: ObjectMeta) -> Iterator[str]:
    created = metadata.creation_timestamp
    yield from field("Name", metadata.name)
    yield from field("Namespace", metadata.namespace)
    yield from field("Owner", metadata.owner)
    yield from field("Account", metadata.account)
    yield from field("Created", f"{_time(created)} ({summaries.age(created)} ago)")
    yield from mapping("Labels", metadata.labels)
    yield from mapping("Annotations", metadata.annotations)


def _time(stamp: Timestamp) -> str:
    return Timestamp(seconds=stamp.seconds).ToJsonString() if stamp.seconds else ""
