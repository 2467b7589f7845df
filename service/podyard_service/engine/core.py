"""The engine: its parts, and the commands that span them."""

from collections.abc import Callable, Sequence
from random import Random

from podyard_service.engine.changes import Changes
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.cycle import Cycle
from podyard_service.engine.framework import Event, Profile
from podyard_service.engine.lifecycle import Lifecycle
from podyard_service.engine.nodes import Nodes
from podyard_service.engine.pod import Pod, Queue
from podyard_service.engine.pods import Pods, Submission
from podyard_service.engine.queues import Queues


class Engine:
    """Apply commands, call `schedule`, then take `changes`, commit them and publish them.

    A command that raises a Refusal has changed nothing. After any other exception the engine's
    state is in doubt, and it must be dropped.
    """

    def __init__(self, profile: Profile, rng: Random) -> None:
        self.changes = changes = Changes()
        self.cluster = cluster = Cluster()
        self.pods = Pods(changes, rng)
        self.queues = queues = Queues(cluster)
        self.lifecycle = lifecycle = Lifecycle(cluster, self.pods, queues, changes)
        self.nodes = Nodes(cluster, queues.parked, lifecycle, changes, rng)
        self.cycle = Cycle(cluster, profile, queues, lifecycle, changes, rng)

    def submit(self, submissions: Sequence[Submission], now: float) -> list[Pod]:
        pods = self.pods.create(submissions, now)
        for pod in pods:
            self.queues.add(pod, Queue.ACTIVE)
        return pods

    def restore(self, pod: Pod) -> None:
        """Take up a stored pod. Nodes come first, then pods in order of arrival."""
        pod.template.users += 1
        self.pods.index(pod)
        if pod.queue:
            self.queues.add(pod, pod.queue, pod.backoff_until)
        elif pod.attempts and (attempt := pod.attempts[-1]).ended_at is None:
            self.cluster.place(pod, self.cluster.nodes[attempt.node_name])
            if attempt.eviction:
                self.lifecycle.grace_periods.set(pod, attempt.eviction.deadline)

    def schedule(self, now: float, proceed: Callable[[], bool] = lambda: True) -> None:
        """Act on the deadlines that have come, then try pods for as long as `proceed` allows."""
        self.lifecycle.end_grace_periods(now)
        for pod in self.queues.backoff.due(now):
            self.queues.add(pod, Queue.ACTIVE)
            self.changes.pods[pod] = None
        self.cycle.run(now, proceed)

    def sweep(self) -> None:
        """Give every parked shape another try, in case a plugin left an event undeclared."""
        self.queues.parked.wake(Event.NODE_SET)

    def next_work(self, now: float) -> float | None:
        """When `schedule` next has something to do, if no command comes first."""
        if self.queues.head():
            return now
        deadlines = self.queues.backoff.earliest(), self.lifecycle.grace_periods.earliest()
        return min((each for each in deadlines if each is not None), default=None)
