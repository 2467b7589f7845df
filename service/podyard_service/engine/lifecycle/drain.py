"""Emptying a node without breaking any disruption budget."""

from podyard.v1 import pod_pb2
from podyard.v1.node_service_pb2 import DrainNodeResponse
from podyard_service.engine.errors import WrongState
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.node import Node
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.slices import Slice, Sliced

_LISTED_PODS = 5000  # keeps the answer under gRPC's message limit


def drain(
    node: Node, budgets: DisruptionBudgets, lifecycle: PodLifecycle, grace: int | None, step: Slice
) -> Sliced[DrainNodeResponse]:
    """Evict the pods of a cordoned node that may go now, the least important first."""
    response = DrainNodeResponse(remaining=len(node.pods))
    message = f"node {node.name} is being drained"
    allowed: dict[int, int] = {}  # by the budget's place in `budgets.all`, for one slice
    for index, pod in enumerate(sorted(node.pods, key=lambda pod: -pod.rank)):
        if not step.has_time():
            yield
            allowed.clear()
            if not node.message.spec.unschedulable:
                raise WrongState(f"node {node.name} was uncordoned while it was being drained")
        if pod.node is not node:
            continue
        covering = {at: each for at, each in enumerate(budgets.all()) if each.healthy(pod.shape)}
        for at in covering.keys() - allowed.keys():
            allowed[at] = budgets.status(covering[at]).disruptions_allowed
        blocking_budgets = [
            covering[at].message.metadata.name for at in covering if not allowed[at]
        ]
        terminating = pod.attempts[-1].eviction
        if not blocking_budgets and not (terminating and grace is None):
            lifecycle.evict(pod, pod_pb2.CAUSE_DRAINED, message, grace, step.now)
            for at in covering:
                allowed[at] -= 1
        if index < _LISTED_PODS and blocking_budgets:
            response.blocked[str(pod)] = min(blocking_budgets)
        elif index < _LISTED_PODS and not terminating:
            response.evicted.append(str(pod))
    return response
