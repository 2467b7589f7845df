"""What happens to pods because time has passed."""

from collections.abc import Callable, Iterator

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.taint_eviction import taint_eviction
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.lifecycle.unreachable_nodes import UnreachableNodes
from podyard_service.engine.model.allowance import Allowance
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.taints import UNREACHABLE
from podyard_service.engine.queue.deadlines import Deadlines
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue

_DuePods = Callable[[float], Iterator[Pod]]


class Timeouts:
    """Acts on pods' deadlines: time limits, grace periods, tolerations, backoff and retention.

    It has no state of its own. Deadlines follow from what is stored, so a restart moves none,
    except that the pods of unreachable nodes get a new lease.
    """

    def __init__(
        self,
        pods: PodIndex,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        unreachable: UnreachableNodes,
        new_allowance: Callable[[], Allowance],
    ) -> None:
        self._pods = pods
        self._queue = queue
        self._lifecycle = lifecycle
        self._unreachable = unreachable
        # Each kind has its own allowance, so that a mass of one kind does not delay the others.
        self._kinds: list[tuple[Allowance, _DuePods, Callable[[Pod, float], None]]] = [
            (new_allowance(), lifecycle.time_limits.due, lifecycle.time_out),
            (new_allowance(), lifecycle.grace_periods.due, self._end_grace_period),
            (new_allowance(), lifecycle.taint_evictions.due, self._end_toleration),
            (new_allowance(), queue.backoff.due, lambda pod, now: lifecycle.enqueue(pod)),
            (new_allowance(), pods.finished.expired, lambda pod, now: lifecycle.remove(pod)),
        ]

    def deadlines(self) -> tuple[float | None, ...]:
        """The next deadline of each kind, or None for a kind that has none."""
        return (
            self._lifecycle.time_limits.earliest(),
            self._lifecycle.grace_periods.earliest(),
            self._lifecycle.taint_evictions.earliest(),
            self._queue.backoff.earliest(),
            self._pods.finished.due(),
        )

    def run(self, now: float) -> None:
        """Act on the deadlines that have come, as many as one step allows."""
        for allowance, due, act in self._kinds:
            for pod in allowance.take(due(now)):
                act(pod, now)

    def _end_grace_period(self, pod: Pod, now: float) -> None:
        """Where no agent would ever confirm the exit, the deadline stands in for it."""
        node, eviction = pod.node, pod.attempts[-1].eviction
        assert node and eviction
        if not node.agent_instance:
            self._lifecycle.end_attempt(pod, eviction.cause, now)
        elif node.silent_since is not None:
            self._give_up(pod, node, self._lifecycle.grace_periods, now)

    def _end_toleration(self, pod: Pod, now: float) -> None:
        node = pod.node
        assert node
        if not (due := taint_eviction(pod, node)):
            return
        _, taint = due
        if node.silent_since is not None and taint.key == UNREACHABLE:
            self._give_up(pod, node, self._lifecycle.taint_evictions, now)
        elif not pod.attempts[-1].eviction:
            message = f"node {node.name} has the taint {taint}"
            self._lifecycle.evict(pod, pod_pb2.CAUSE_TAINTED, message, None, now)

    def _give_up(self, pod: Pod, node: Node, deadlines: Deadlines, now: float) -> None:
        """Count the pod of an unreachable node as lost, or put its deadline off."""
        later = self._unreachable.wait_until(node, now)
        if later is None:
            self._lifecycle.lose(pod, f"the agent of node {node.name} has stopped answering", now)
        else:
            deadlines.set(pod, later)
