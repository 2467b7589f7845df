"""The engine: its parts, and the commands that span them."""

from collections.abc import Callable, Mapping, Sequence
from random import Random

from podyard.v1 import job_pb2
from podyard_service.engine.errors import Exhausted, Invalid, WrongState
from podyard_service.engine.framework.interface import Profile
from podyard_service.engine.framework.ranking_cache import Rankings
from podyard_service.engine.jobs.commands import Jobs, JobSubmission
from podyard_service.engine.jobs.controller import Foreman
from podyard_service.engine.jobs.reservations import Reservations
from podyard_service.engine.lifecycle.node_controller import Nodes
from podyard_service.engine.lifecycle.object_controller import Registry
from podyard_service.engine.lifecycle.pod_index import Pods, Submission
from podyard_service.engine.lifecycle.pod_lifecycle import Lifecycle
from podyard_service.engine.lifecycle.unreachable_nodes import Silence
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Pod, Queue
from podyard_service.engine.model.priorities import standing_of
from podyard_service.engine.model.shape import Family, Standing
from podyard_service.engine.model.template import Frame, Template
from podyard_service.engine.preemption.disruption_budgets import Budgets
from podyard_service.engine.preemption.evaluator import Preemption
from podyard_service.engine.queue.scheduling_queue import Queues
from podyard_service.engine.scheduling.cycle import Cycle
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.settings import EngineSettings
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.queue_rules import admit_to_queue, check_rank

_SWEPT_AT_A_TIME = 32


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
        cluster.workload.profiles = frozenset(
            name for name, each in profiles.items() if any(p.learns for p, _ in each.scorers)
        )
        self.pods = Pods(changes, rng, settings.finished_pods)
        self.queues = queues = Queues(cluster, changes)
        silence = Silence(cluster, settings.node_lease)
        self.lifecycle = lifecycle = Lifecycle(cluster, self.pods, queues, silence, changes)
        self.foreman = foreman = Foreman(
            self.pods, queues, lifecycle, changes, settings.finished_pods
        )
        self.jobs = Jobs(cluster, self.pods, queues, lifecycle, foreman, changes, rng)
        self.registry = Registry(cluster, queues, foreman.unfinished, changes, rng)
        self.nodes = Nodes(cluster, queues, lifecycle, self.registry, changes, rng)
        self.budgets = Budgets(cluster, queues.waiting, self.pods.casualties)
        self.rankings = rankings = Rankings(cluster, profiles)
        self.preemption = Preemption(cluster, self.budgets, queues.reconsider_guarantees)
        self.reservations = Reservations(cluster, rankings, self.preemption.residents, queues)
        choosing = rankings, self.preemption, self.reservations
        self.decider = Decider(cluster, self.pods.catalog, *choosing, queues, rng)
        self.cycle = Cycle(
            cluster,
            *choosing,
            self.decider,
            queues,
            lifecycle,
            foreman,
            self.registry,
            changes,
            rng,
        )

    def admit(self, frame: Frame) -> Standing:
        """The part of admission that depends on the configuration and on objects."""
        self.check_profile(frame.family)
        time_limit = admit_to_queue(frame, self.cluster.shares)
        priority, preempts, *_ = standing_of(frame, self.cluster.objects)
        return frame.standing(priority, preempts, time_limit)

    def rerank(self, frame: Frame) -> Standing:
        """For a pod or a job that is admitted already. Only the first two fields count."""
        check_rank(frame, self.cluster.shares)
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
        self._check_room(len(submissions))
        pods = self.pods.create(submissions, self.admit_all(submissions), now)
        learn = self.cluster.workload.note
        for pod in pods:
            learn(pod.shape.family, pod.shape.demand)
            self.queues.add(pod, Queue.ACTIVE)
        return pods

    def submit_jobs(
        self, submissions: Sequence[JobSubmission], now: float, dry_run: bool = False
    ) -> list[job_pb2.Job]:
        prepared = self.jobs.prepare(submissions, self._admit_task)
        gangs = (each.message.spec for each in prepared if each.message.spec.HasField("gang"))
        members = sum(group.count for spec in gangs for group in spec.tasks)
        self._check_room(self.foreman.unfinished.total() + len(prepared) + members)
        if not dry_run:
            self.jobs.add(prepared, now)
        return [each.message for each in prepared]

    def update(self, pod: Pod, template: Template, rerank: bool) -> None:
        """Give a waiting pod a new template. It keeps its place among pods of its priority."""
        if not pod.queue:
            raise WrongState(f"pod {pod} is {'bound' if pod.node else 'finished'}, not waiting")
        if pod.shape.job:
            raise WrongState(f"pod {pod} is a task of job {pod.shape.job}; update the job")
        frame, standing = template.frame, pod.shape.standing
        admit_to_queue(
            frame._replace(priority=None, priority_class="", time_limit=0), self.cluster.shares
        )
        if rerank:
            new = self.rerank(frame)
            standing = standing._replace(priority=new.priority, preempts=new.preempts)
        # A pause that keeps two attempts apart must run its course.
        pause = pod.backoff_until if pod.template.frame.at_most_once else None
        self.queues.remove(pod)
        self.pods.retemplate(pod, template, standing)
        self.queues.add(pod, Queue.ACTIVE if pause is None else Queue.BACKOFF, pause)

    def restore(self, pod: Pod, nominated: str | None = None) -> None:
        """Take up a stored pod. All else comes first, then pods in order of arrival."""
        pod.template.users += 1
        self.pods.index(pod)
        if job := pod.shape.job:
            job.records[pod] = None
            if pod.finished_at is None:
                job.live[pod] = None
        else:
            self.cluster.workload.note(pod.shape.family, pod.shape.demand)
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
            if pod.shape.span:
                limit = pod.shape.standing.time_limit
                self.lifecycle.time_limits.set(pod, attempt.bound_at + limit)
            if attempt.eviction:
                self.lifecycle.grace_periods.set(pod, attempt.eviction.deadline)
            if node.expelling:
                self.lifecycle.review_taints(pod, node)
        else:
            pod.finished_at = pod.finished_at or pod.created_at
            self.pods.retire(pod, restored=True)

    def schedule(
        self,
        now: float,
        proceed: Callable[[], bool] = lambda: True,
        begin: Callable[[], None] = lambda: None,
    ) -> None:
        """Act on the deadlines that have come, then try pods for as long as `proceed` allows."""
        self.lifecycle.time_out(now)
        self.lifecycle.end_grace_periods(now)
        self.lifecycle.expel(now)
        for pod in self.queues.backoff.due(now):
            self.queues.move(pod, Queue.ACTIVE)
        for pod in self.pods.finished.expired(now):
            self.pods.remove(pod)
        self.queues.wake_for_guarantees(now)
        self.cycle.run(now, proceed, begin)
        self.foreman.tidy(now)

    def sweep(self) -> bool:
        """Give a few more parked shapes a try, in case a plugin left an event undeclared.

        Returns False once all have had theirs.
        """
        return self.queues.sweep(_SWEPT_AT_A_TIME)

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
            self.lifecycle.time_limits.earliest(),
            self.queues.guarantees_due,
            self.foreman.due(),
        )
        return min((each for each in deadlines if each is not None), default=None)

    def _admit_task(self, template: Template, in_gang: bool) -> Standing:
        standing = self.admit(template.frame)
        for each in self.profiles[template.frame.family.profile].extenders if in_gang else ():
            if (
                not each.managed_resources
                or each.managed_resources & template.demand.requests.keys()
            ):
                raise Invalid("spec", "an extender has a say on it, so it cannot be in a gang")
        return standing

    def _check_room(self, more: int) -> None:
        if self.queues.length + more > (most := self.settings.max_waiting_pods):
            raise Exhausted(f"at most {most} pods may wait; submit these later")

    def check_profile(self, family: Family) -> None:
        if (name := family.profile) not in self.profiles:
            known = ", ".join(sorted(self.profiles))
            raise Invalid("spec.scheduler_name", f"no profile is named {name!r}; there are {known}")
