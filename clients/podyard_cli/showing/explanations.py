"""Explanations and dry runs, in words and as data."""

from collections.abc import Iterator, Sequence
from typing import Any

from podyard.v1.explanation_pb2 import Explanation, NodeVerdict, Objection, Placement
from podyard.v1.job_pb2 import Job
from podyard.v1.pod_pb2 import Pod
from podyard_cli.showing.fields import field, listing, table


def placement_text(placement: Placement) -> str:
    """A dry run's result for one pod, as in "would go to a"."""
    if placement.node_name:
        return f"would go to {placement.node_name}"
    if node := placement.nominated_node_name:
        if placement.victims:
            return f"would go to {node} after evicting {', '.join(placement.victims)}"
        return f"would go to {node} once the pods that are stopping there have exited"
    return f"would wait: {placement.message}"


def nearest_miss(answer: Explanation) -> Iterator[str]:
    """The line that names the node that came nearest to fitting and says why it does not."""
    name = answer.nearest_miss
    objections = [each for node in answer.nodes if node.name == name for each in node.objections]
    why = "; ".join(map(_why, objections))
    return field("Nearest miss", f"{name}: {why}" if why else name)


def explanation_lines(subject: Pod | Job, answer: Explanation, shortened: bool) -> Iterator[str]:
    """An explanation as lines of text.

    `shortened` says that nodes may be missing which the user did not leave out.
    """
    fitting = [node for node in answer.nodes if not node.objections]
    rejected = [node for node in answer.nodes if node.objections]
    yield from field(type(subject).__name__, _name(subject))
    yield from field("Scheduler", answer.scheduler_name)
    if isinstance(subject, Pod):
        if node := _bound_node(subject):
            yield from field("Bound to", f"{node}; explained as if it had to be placed again")
        yield from field("Nominated for", subject.status.nominated_node_name)
    elif not subject.status.waiting:
        yield from field("Tasks", "none waits; one is explained as if it had to be placed again")
    yield from field("Held up by", answer.holdup)
    yield from field("Result", answer.message or _fit(answer))
    yield from nearest_miss(answer)
    if node := answer.nominated_node_name:
        room = "would make room" if answer.victims else "waits for pods that are already stopping"
        yield from field("Preemption", f"{room} on {node}")
        yield from listing("Victims", answer.victims)
    elif answer.victims:
        yield from field("Preemption", "would make room for the whole gang")
        yield from listing("Victims", answer.victims)
    elif answer.message and answer.total_nodes:
        yield from field("Preemption", "would evict no pod")
    if fitting:
        yield from _scores(fitting)
    if rejected:
        rows = [
            (node.name, each.plugin, _why(each)) for node in rejected for each in node.objections
        ]
        yield from table("Rejected nodes, nearest first", ("NODE", "RULE", "WHY"), rows)
    if shortened and (rest := answer.total_nodes - len(answer.nodes)) > 0:
        yield from field("Not shown", f"{rest} of the nodes; add --all, or --node NAME")


def explanation_data(subject: Pod | Job, answer: Explanation) -> dict[str, Any]:
    """An explanation as data for -o. Every field is there, even if it is zero or empty."""
    return {
        type(subject).__name__.lower(): _name(subject),
        "schedulerName": answer.scheduler_name,
        "totalNodes": answer.total_nodes,
        "feasibleNodes": answer.feasible_nodes,
        "bestNodes": answer.best_nodes,
        "message": answer.message,
        "holdup": answer.holdup,
        "nearestMiss": answer.nearest_miss,
        "nominatedNodeName": answer.nominated_node_name,
        "victims": list(answer.victims),
        "nodes": [
            {
                "name": node.name,
                "objections": [
                    {"plugin": each.plugin, "reasons": list(each.reasons), "detail": each.detail}
                    for each in node.objections
                ],
                "scores": dict(sorted(node.scores.items())),
                "total": node.total,
            }
            for node in answer.nodes
        ],
    }


def _name(subject: Pod | Job) -> str:
    metadata = subject.metadata
    return f"{metadata.namespace or 'default'}/{metadata.name or metadata.generate_name}"


def _bound_node(pod: Pod) -> str:
    """The node that holds the pod, or "". In a Kubernetes dump, only the spec says where."""
    if pod.status.queue or pod.status.phase in ("Succeeded", "Failed"):
        return ""
    return pod.status.node_name or pod.spec.node_name


def _fit(answer: Explanation) -> str:
    text = f"{answer.feasible_nodes}/{answer.total_nodes} nodes are available"
    if answer.best_nodes > 1:
        return f"{text}; {answer.best_nodes} share the top score, and one is picked at random."
    return f"{text}."


def _scores(nodes: Sequence[NodeVerdict]) -> Iterator[str]:
    plugins = sorted({plugin for node in nodes for plugin in node.scores})
    rows = [
        (node.name, str(node.total), *(str(node.scores.get(plugin, 0)) for plugin in plugins))
        for node in nodes
    ]
    yield from table("Available nodes, best first", ("NODE", "TOTAL", *plugins), rows)


def _why(objection: Objection) -> str:
    return objection.detail or ", ".join(objection.reasons)
