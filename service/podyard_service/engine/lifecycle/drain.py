"""Emptying a node without breaking any budget."""

from podyard.v1 import node_pb2, pod_pb2
from podyard.v1.node_service_pb2 import DrainNodeResponse
from podyard_service.engine.core import Engine

_LISTED_PODS = 5000  # keeps the answer under gRPC's message limit


def drain(engine: Engine, name: str, grace: int | None, now: float) -> DrainNodeResponse:
    """Cordon the node, and evict what may go now, the least important first."""
    node = engine.nodes.update(name, node_pb2.NodePatch(unschedulable=True), now)
    response, budgets = DrainNodeResponse(remaining=len(node.pods)), engine.budgets
    message = f"node {name} is being drained"
    for index, pod in enumerate(sorted(node.pods, key=lambda pod: -pod.rank)):
        spent = [
            budget.message.metadata.name
            for budget in budgets.all()
            if budget.healthy(pod.shape) and not budgets.status(budget).disruptions_allowed
        ]
        exiting = pod.attempts[-1].eviction
        if not spent and not (exiting and grace is None):
            engine.lifecycle.evict(pod, pod_pb2.CAUSE_DRAINED, message, grace, now)
        if index < _LISTED_PODS and spent:
            response.blocked[str(pod)] = min(spent)
        elif index < _LISTED_PODS and not exiting:
            response.evicted.append(str(pod))
    return response
