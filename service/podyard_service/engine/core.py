"""The engine: its parts, and the commands that span them."""

from collections.abc import Callable, Mapping, Sequence
from random import Random

from podyard_service.engine.budgets import Budgets
from podyard_service.engine.changes import Changes
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.cycle import Cycle
from podyard_service.engine.framework import Event, Profile
from podyard_service.engine.lifecycle import Lifecycle
from podyard_service.engine.nodes import Nodes
from podyard_service.engine.pod import Pod, Queue
from podyard_service.engine.pods import Pods, Submission
from podyard_service.engine.preemption import Preemption
from podyard_service.engine.priorities import Standing, standing_of
from podyard_service.engine.queues import Queues
from podyard_service.engine.rankings import Rankings
from podyard_service.engine.refusals import Exhausted, Invalid, WrongState
from podyard_service.engine.registry import Registry
from podyard_service.engine.settings import EngineSettings
from podyard_service.engine.shape import Family
from podyard_service.engine.silence import Silence
from podyard_service.engine.template import Frame, Template


class Engine:
    """Apply commands, call `schedule`, then take `changes`, commit them and publish them.

    A command that raises a Refusal has changed nothing. After any other exception the engine's
    state is in doubt, and it must be dropped.
    """

    def __init__(
        self, profiles: Mapping[str, Profile], rng: Random, settings: EngineSettings | None = None
    ) -> None:
        self.settings = settings = settings or EngineSettings()
        self.profiles = profiles
        self.rng = rng
        self.changes = changes = Changes()
        self.cluster = cluster = Cluster()
        self.pods = Pods(changes, rng, settings.finished_pods)
        self.queues = queues = Queues(cluster, changes)
        silence = Silence(cluster, settings.node_lease)
        self.lifecycle = lifecycle = Lifecycle(cluster, self.pods, queues, silence, changes)
        self.registry = Registry(cluster, queues, changes, rng)
        self.nodes = Nodes(cluster, queues, lifecycle, self.registry, changes, rng)
        self.budgets = Budgets(cluster, queues.waiting)
        self.rankings = Rankings(cluster, profiles)
        self.preemption = Preemption(cluster, self.budgets)
        self.cycle = Cycle(
            cluster, self.rankings, self.preemption, queues, lifecycle, self.registry, changes, rng
        )

    def admit(self, frame: Frame) -> Standing:
        """The part of admission that depends on the configuration and on objects."""
        self.check_profile(frame.family)
        return standing_of(frame, self.cluster.objects)

    def admit_all(self, submissions: Sequence[Submission]) -> list[Standing]:
        known: dict[Frame, Standing] = {}
        standings = []
        for index, (template, _, _) in enumerate(submissions):
            standing = known.get(template.frame)
            if standing is None:
                try:
                    standing = known[template.frame] = self.admit(template.frame)
                except Invalid as error:
                    raise error.within(f"pods[{index}]") from None
            standings.append(standing)
        return standings

    def submit(self, submissions: Sequence[Submission], now: float) -> list[Pod]:
        if self.queues.length + len(submissions) > self.settings.max_waiting_pods:
            raise Exhausted(
                f"at most {self.settings.max_waiting_pods} pods may wait; submit these later"
            )
        pods = self.pods.create(submissions, self.admit_all(submissions), now)
        for pod in pods:
            self.queues.add(pod, Queue.ACTIVE)
        return pods

    def update(self, pod: Pod, template: Template, rerank: bool) -> None:
        """Give a waiting pod a new template. It keeps its place among pods of its priority."""
        if not pod.queue:
            raise WrongState(f"pod {pod} is {'bound' if pod.node else 'finished'}, not waiting")
        standing = Standing(pod.shape.priority, pod.shape.preempts)
        if rerank:
            standing = standing_of(template.frame, self.cluster.objects)
        catalog, earlier = self.pods.catalog, pod.template
        # A pause that keeps two attempts apart must run its course.
        pause = pod.backoff_until if earlier.at_most_once else None
        self.queues.remove(pod)
        pod.template = catalog.acquire(template)
        catalog.release(earlier)
        pod.shape = catalog.marked(catalog.ranked(pod.template.shape, *standing), pod.attempts)
        self.queues.add(pod, Queue.ACTIVE if pause is None else Queue.BACKOFF, pause)
        self.changes.pods[pod] = None

    def restore(self, pod: Pod, nominated: str | None = None) -> None:
        """Take up a stored pod. Nodes and objects come first, then pods in order of arrival."""
        pod.template.users += 1
        self.pods.index(pod)
        if pod.attempts:
            pod.shape = self.pods.catalog.marked(pod.shape, pod.attempts)
        if pod.queue:
            self.queues.add(pod, pod.queue, pod.backoff_until)
            if nominated:
                self.queues.nominate(pod, self.cluster.nodes[nominated])
                del self.changes.pods[pod]
        elif pod.attempts and (attempt := pod.attempts[-1]).ended_at is None:
            node = self.cluster.nodes[attempt.node_name]
            self.cluster.place(pod, node)
            if attempt.eviction:
                self.lifecycle.grace_periods.set(pod, attempt.eviction.deadline)
            elif node.expelling:
                self.lifecycle.review_taints(pod, node)
        else:
            self.pods.finished.add(pod, restored=True)

    def schedule(self, now: float, proceed: Callable[[], bool] = lambda: True) -> None:
        """Act on the deadlines that have come, then try pods for as long as `proceed` allows."""
        self.lifecycle.end_grace_periods(now)
        self.lifecycle.expel(now)
        for pod in self.queues.backoff.due(now):
            self.queues.move(pod, Queue.ACTIVE)
        for pod in self.pods.finished.expired(now):
            self.pods.remove(pod)
        self.cycle.run(now, proceed)

    def sweep(self) -> None:
        """Give every parked shape another try, in case a plugin left an event undeclared."""
        self.queues.wake(Event.NODE_SET)

    def next_work(self, now: float) -> float | None:
        """When `schedule` next has something to do, if no command comes first."""
        if self.queues.head():
            return now
        deadlines = (
            self.queues.backoff.earliest(),
            self.lifecycle.grace_periods.earliest(),
            self.lifecycle.expulsions.earliest(),
            self.cycle.retelling.due(),
            self.pods.finished.due(),
        )
        return min((each for each in deadlines if each is not None), default=None)

    def check_profile(self, family: Family) -> None:
        if (name := family.profile) not in self.profiles:
            known = ", ".join(sorted(self.profiles))
            raise Invalid("spec.scheduler_name", f"no profile is named {name!r}; there are {known}")
