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
    for index, pod in enumerate(sorted(node.pods, key=lambda pod: -pod.rank)):
        if not step.has_time():
            yield
            if not node.message.spec.unschedulable:
                raise WrongState(f"node {node.name} was uncordoned while it was being drained")
        if pod.node is not node:
            continue
        blocking_budgets = [
            budget.message.metadata.name
            for budget in budgets.all()
            if budget.healthy(pod.shape) and not budgets.status(budget).disruptions_allowed
        ]
        terminating = pod.attempts[-1].eviction
        if not blocking_budgets and not (terminating and grace is None):
            lifecycle.evict(pod, pod_pb2.CAUSE_DRAINED, message, grace, step.now)
        if index < _LISTED_PODS and blocking_budgets:
            response.blocked[str(pod)] = min(blocking_budgets)
        elif index < _LISTED_PODS and not terminating:
            response.evicted.append(str(pod))
    return response
